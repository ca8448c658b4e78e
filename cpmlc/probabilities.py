"""What counts as a probability, wherever scores are read."""

# Real probabilities may lie this far outside [0, 1] through rounding.
ROUNDING_NOISE = 1e-3
