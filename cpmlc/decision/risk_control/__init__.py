"""Guarantees for the population, by fixed-sequence testing (Learn then Test)."""
