"""From the metric language to a linear programme over a table of masses."""
