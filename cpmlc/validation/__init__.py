"""What callers pass, checked and brought into one form: arrays, frames, names, rows and seeds."""

from cpmlc.validation.arguments import Seed, count, one_of, seconds, seed
from cpmlc.validation.arrays import (
    ROUNDING_NOISE,
    complete_array,
    complete_matrix,
    numbers,
    real_array,
    require_non_negative,
    shares_of,
    whole_numbers,
)
from cpmlc.validation.containers import (
    BoolArray,
    FloatArray,
    IntArray,
    Matrix,
    dense,
    framed,
    is_frame,
    is_series,
    is_sparse,
    only_counts,
    without_tensors,
)
from cpmlc.validation.labels import (
    MAX_DENSE_CELLS,
    Kind,
    LabelMatrix,
    as_label_matrix,
    boolean_matrix,
    label_columns,
    label_sets,
    read_predictions,
    read_sets,
    read_table,
)
from cpmlc.validation.names import (
    NEGATION,
    Names,
    are_positions,
    column_names,
    column_order,
    distinct_names,
    folded,
    frame_columns,
    label_names,
    mentions,
    plain,
)
from cpmlc.validation.rows import (
    JOINER,
    Priors,
    class_priors,
    coded,
    coded_clusters,
    coded_groups,
    per_row,
    positions,
    prior_weights,
    require_per_row,
    row_groups,
    row_keys,
    row_weights,
    rows_by_index,
    warn_if_reordered,
)
from cpmlc.validation.scores import (
    class_scores,
    is_first_class,
    normalised,
    score_matrix,
    width_error,
)
from cpmlc.validation.selection import RowSelection, is_one_row, position, row_index
