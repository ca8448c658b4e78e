"""The four ranking losses of Park and Fürnkranz. Each gives one value per row; 0 is perfect.

References
----------
Park and Fürnkranz (2008). Multi-label classification with label constraints. ECML PKDD Workshop on
Preference Learning.
"""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError, suggestion
from cpmlc.ranking.rankings import Rankings
from cpmlc.validation import Matrix, Names, boolean_matrix, column_names, framed


def ranking_error(truth: Rankings, rankings: Rankings) -> NDArray[np.float64]:
    """RankingErr: the squared differences of position, as a share of a full reversal's.

    The calibration label has a position too, so six labels give a divisor of 112.
    """
    if not isinstance(truth, Rankings):
        raise InputError(
            "ranking_error needs the true Rankings. With true label sets, use error_set_size, "
            "margin_loss or average_precision_loss."
        )
    columns = _true_columns(truth.order.shape, truth.labels, rankings)
    moves = truth.positions[:, [*columns, -1]] - rankings.positions
    places = moves.shape[1]
    return 3 * np.square(moves).sum(axis=1) / (places**3 - places)


def error_set_size(truth: Matrix | Rankings, rankings: Rankings) -> NDArray[np.int64]:
    """ErrSetSize: the pairs in which an irrelevant label stands before a relevant one.

    ``truth`` is a boolean matrix, rows × labels, or Rankings. Where both arguments name their
    labels, they are matched by name. The calibration label takes no part.
    """
    hits = _hits(truth, rankings)
    return np.sum(np.cumsum(~hits, axis=1), axis=1, where=hits)


def margin_loss(truth: Matrix | Rankings, rankings: Rankings) -> NDArray[np.int64]:
    """Margin: how many places the worst relevant label stands behind the best irrelevant one.

    The arguments are those of `error_set_size`.
    """
    hits = _hits(truth, rankings)
    places = np.broadcast_to(np.arange(hits.shape[1]), hits.shape)
    last_hit = places.max(axis=1, where=hits, initial=0)
    return np.maximum(last_hit - places.min(axis=1, where=~hits, initial=hits.shape[1]), 0)


def average_precision_loss(truth: Matrix | Rankings, rankings: Rankings) -> NDArray[np.float64]:
    """AvgP: one less the mean precision at the relevant labels; 0 where there are none.

    The arguments are those of `error_set_size`.
    """
    hits = _hits(truth, rankings)
    shortfall = np.cumsum(~hits, axis=1) / np.arange(1, hits.shape[1] + 1)
    return shortfall.sum(axis=1, where=hits) / hits.sum(axis=1).clip(min=1)


def _hits(truth: Matrix | Rankings, rankings: Rankings) -> NDArray[np.bool_]:
    """Rows × places: whether the label that was ranked there is truly relevant."""
    if isinstance(truth, Rankings):
        sets, names = truth.relevant, truth.labels
    else:
        truth = framed(truth, "truth")
        sets, names = boolean_matrix(truth, "truth", "labels"), column_names(truth)
    columns = _true_columns(sets.shape, names, rankings)
    return np.take_along_axis(sets[:, columns], rankings.order, axis=1)


def _true_columns(
    shape: tuple[int, ...], names: Iterable[Hashable] | None, rankings: Rankings
) -> list[int]:
    """For each label of the rankings, its column in the truth."""
    if not isinstance(rankings, Rankings):
        raise InputError(
            f"A loss takes the truth and then Rankings; got {type(rankings).__name__} in second "
            "place. Use Rankings.from_scores(scores) or preferences.rankings."
        )
    if shape != rankings.order.shape:
        raise InputError(
            f"The truth has the shape {shape}, rows × labels, but the rankings have "
            f"{rankings.order.shape}."
        )
    if names is None or rankings.labels is None:
        return list(range(shape[1]))
    columns = Names(names, "label")
    for label in rankings.labels:
        if label not in columns:
            nearest = suggestion(label, columns.known)
            raise InputError(f"The truth lacks the label {label!r}.{nearest}")
    return [columns.index(label) for label in rankings.labels]
