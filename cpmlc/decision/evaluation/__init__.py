"""Estimates and confidence bounds for the terms of a problem, from labelled rows."""
