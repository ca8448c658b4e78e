"""The linear programme behind a decision problem, and the methods that solve it."""
