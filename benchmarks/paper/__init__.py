"""The tables of Park and Fürnkranz, "Multi-Label Classification with Label Constraints"."""
