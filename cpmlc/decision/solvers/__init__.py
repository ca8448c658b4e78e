"""Solvers of the linear programme: the whole LP, and Dantzig–Wolfe column generation."""
