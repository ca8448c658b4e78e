"""The nearest valid label set or ranking: objectives and their exact solvers."""
