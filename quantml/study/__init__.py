"""The study as users meet it: as an object, as a file and as a sweep."""
