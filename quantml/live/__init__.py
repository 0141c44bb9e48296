"""Today's decision, what drives it, and the track record."""
