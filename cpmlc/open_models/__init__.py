"""What the open models share: their arguments and result, the CP-SAT model, and the exports."""
