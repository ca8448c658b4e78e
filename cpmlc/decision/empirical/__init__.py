"""Rules that meet the constraints on the true classes of labelled rows."""
