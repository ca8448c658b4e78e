"""Rules that a row may break at a cost, and how such costs are learned."""
