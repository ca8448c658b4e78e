"""Calibrated rankings, pairwise preferences, their losses, and synthetic data."""

from cpmlc.ranking.losses import (
    average_precision_loss,
    error_set_size,
    margin_loss,
    ranking_error,
)
from cpmlc.ranking.preferences import Preferences
from cpmlc.ranking.rankings import Rankings
from cpmlc.ranking.synthetic import make_preferences, make_rankings

__all__ = [
    "Preferences",
    "Rankings",
    "average_precision_loss",
    "error_set_size",
    "make_preferences",
    "make_rankings",
    "margin_loss",
    "ranking_error",
]
