"""Preferences, votes, calibrated rankings and their losses."""
