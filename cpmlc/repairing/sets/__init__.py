"""Repair of label sets, which is weighted partial MaxSAT: the reference model and a fast search."""
