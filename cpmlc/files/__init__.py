"""File formats to plain data and back; knows nothing of the solvers."""
