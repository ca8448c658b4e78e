"""Label rules and performance targets at once: the decomposition, with repair as its inner step."""
