"""Calibrated rankings, pairwise preferences, their losses, and synthetic data."""

from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings

__all__ = ["Preferences", "Rankings"]
