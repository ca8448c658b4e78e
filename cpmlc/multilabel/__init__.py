"""Label rules and performance constraints at once."""
