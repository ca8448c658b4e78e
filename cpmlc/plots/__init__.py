"""Pictures of problems and results."""
