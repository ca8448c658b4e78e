"""Probabilities of label sets under rules, from a circuit that is compiled once."""
