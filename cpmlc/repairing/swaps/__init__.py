"""The nearest valid ranking, by fewest neighbour swaps (nls) or preference swaps (ps)."""
