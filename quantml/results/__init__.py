"""A result: its views, its evidence and its saved form."""
