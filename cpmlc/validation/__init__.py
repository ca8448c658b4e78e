"""What callers pass, checked and brought into one form: arrays, frames, names, rows and seeds."""

from cpmlc.validation.containers import ROUNDING_NOISE, dense, is_frame, is_sparse, only_counts
from cpmlc.validation.names import Names, plain
from cpmlc.validation.scores import (
    class_scores,
    coded,
    coded_groups,
    column_names,
    column_order,
    is_first_class,
    normalised,
    numbers,
    per_row,
    positions,
    require_non_negative,
    require_per_row,
    row_weights,
    rule_groups,
    score_matrix,
    shares_of,
    width_error,
)
