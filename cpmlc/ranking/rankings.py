"""Calibrated rankings: labels in order, split into the relevant ones and the rest.

References
----------
Fürnkranz, Hüllermeier, Loza Mencía and Brinker (2008). Multilabel classification via calibrated
label ranking. Machine Learning 73(2).
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cpmlc.errors import InputError, parameter, suggestion
from cpmlc.ranking import notation
from cpmlc.ranking.notation import given_names
from cpmlc.ranking.tables import RANKING, ranking_column
from cpmlc.validation import (
    LabelMatrix,
    Matrix,
    as_label_matrix,
    column_names,
    complete_array,
    complete_matrix,
    frame_columns,
    framed,
    whole_numbers,
)

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 10


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Rankings:
    """One calibrated ranking per row.

    Parameters
    ----------
    order
        Rows × labels. Each row lists the label indices, best first.
    split
        How many labels at the front are relevant: one number, or one per row.
    labels
        The labels' names, by index.

    Examples
    --------
    >>> print(Rankings([[1, 0, 2, 3]], split=2))
    BA|CD
    >>> Rankings.parse("dog animal | cat").relevant.tolist()  # animal, cat, dog
    [[True, False, True]]
    """

    order: NDArray[np.intp]
    split: NDArray[np.intp]
    labels: tuple[Any, ...] | None

    def __init__(
        self, order: ArrayLike, split: ArrayLike, labels: Iterable[Hashable] | None = None
    ) -> None:
        orders = complete_matrix(order, "order", "labels")
        rows, count = orders.shape
        orders = whole_numbers(orders, "order", count - 1)
        listed = np.zeros(orders.shape, bool)
        np.put_along_axis(listed, orders, True, axis=1)
        if not listed.all():
            row, absent = np.argwhere(~listed)[0]
            raise InputError(
                f"Each row of order must list every label index once; row {row} lacks {absent}."
            )
        splits = complete_array(split, "split")
        if splits.shape not in ((), (rows,)):
            raise InputError(
                f"split must be one number, or one for each of the {rows} rows; "
                f"got the shape {splits.shape}."
            )
        self._keep(orders, whole_numbers(np.broadcast_to(splits, rows), "split", count), labels)

    def _keep(
        self, order: np.ndarray, split: np.ndarray, labels: Iterable[Hashable] | None
    ) -> None:
        order.flags.writeable = split.flags.writeable = False
        vars(self).update(
            order=order,
            split=split,
            labels=given_names(labels, order.shape[1]),
        )

    @classmethod
    def _unchecked(
        cls, order: np.ndarray, split: np.ndarray, labels: Iterable[Hashable] | None
    ) -> "Rankings":
        """Wrap arrays that are right by construction, with no check and no copy."""
        rankings = object.__new__(cls)
        rankings._keep(order, split, labels)
        return rankings

    @classmethod
    def from_scores(
        cls,
        scores: Matrix,
        threshold: ArrayLike | Mapping[Any, float] = 0.5,
        labels: Iterable[Hashable] | None = None,
    ) -> "Rankings":
        """Sort labels by score. Those strictly above the threshold are relevant.

        Equal scores keep column order. With one threshold, scores may be any real numbers. With
        one per label they are probabilities, and rank by logit(score) − logit(threshold).
        A DataFrame's columns name the labels, and a mapping or a Series of thresholds goes by name.
        """
        values = complete_matrix(scores := framed(scores), "scores", "labels")
        own = column_names(scores)
        names = given_names(own if labels is None else labels, values.shape[1])
        cuts = _one_or_each(
            complete_array(_in_order(threshold, names), "threshold"), values.shape[1]
        )
        if values.dtype.kind == "f":
            cuts = cuts.astype(values.dtype)  # As ``scores > 0.3`` would compare them.
        values, cuts = values.astype(float, copy=False), cuts.astype(float)
        split = np.count_nonzero(values > cuts, axis=1)
        if cuts.ndim:
            values = _logit_margins(values, cuts)
        return cls._unchecked(np.argsort(-values, axis=1, kind="stable"), split, names)

    @classmethod
    def from_votes(cls, votes: ArrayLike, labels: Iterable[Hashable] | None = None) -> "Rankings":
        """Sort labels by votes, hard or soft. The last column is the calibration label's.

        A label is relevant with strictly more votes than that. Other ties keep column order.
        """
        counts = complete_matrix(votes, "votes", "(labels + 1)").astype(float, copy=False)
        if counts.shape[1] < 2:
            raise InputError("votes needs a column per label, and one for the calibration label.")
        order = np.argsort(-counts[:, :-1], axis=1, kind="stable")
        return cls._unchecked(order, np.sum(counts[:, :-1] > counts[:, -1:], axis=1), labels)

    @classmethod
    def parse(
        cls, text: str | Iterable[str], labels: Iterable[Hashable] | None = None
    ) -> "Rankings":
        """Read ``AB|CD`` or ``dog animal | cat``: one ranking a line, or a list of them.

        Without ``labels``, text with no spaces is read letter by letter, and the labels are
        indexed in sorted order. A name with a space or any of ``,|">()`` goes in double quotes.
        """
        if isinstance(text, str):
            text = [line for line in text.splitlines() if line.strip()]
        elif not isinstance(text, Iterable):
            raise InputError(f"A ranking must be text such as 'AB|CD'; got {text!r}.")
        given = given_names(labels)
        order, split, names = notation.read(
            list(text), None if given is None else list(map(str, given))
        )
        return cls(np.reshape(order, (len(order), len(names))), split, given or names)

    @classmethod
    def from_frame(
        cls, frame: "pd.DataFrame", labels: Iterable[Hashable] | None = None
    ) -> "Rankings":
        """Read the table form: a column ``ranking`` of text. Other columns are ignored."""
        if (place := ranking_column(frame_columns(frame))) is None:
            raise InputError(
                f"A table of rankings needs a column {RANKING!r} with text such as 'AB|CD'."
                + suggestion(RANKING, frame.columns)
            )
        return cls.parse(frame.iloc[:, place].tolist(), labels)

    def to_frame(self) -> "pd.DataFrame":
        """The table form: one column, ``ranking``, of text."""
        import pandas as pd

        return pd.DataFrame({RANKING: self.notation()})

    def notation(self) -> list[str]:
        """Each row as text, which `parse` reads back."""
        names = notation.shown_names(self.labels, self.order.shape[1])
        return notation.write(np.argsort(self.positions, axis=1).tolist(), names)

    def named(self, labels: Iterable[Hashable] | None) -> "Rankings":
        """The same rankings with other names for the labels."""
        return self._unchecked(self.order, self.split, labels)

    @property
    def relevant(self) -> NDArray[np.bool_]:
        """Rows × labels: whether the label stands before the split."""
        sets = np.zeros(self.order.shape, bool)
        rows, places = np.nonzero(np.arange(self.order.shape[1]) < self.split[:, None])
        sets[rows, self.order[rows, places]] = True
        return sets

    @property
    def positions(self) -> NDArray[np.intp]:
        """Rows × (labels + 1): each label's place from 0, and last the calibration label's."""
        rows, count = self.order.shape
        places = np.arange(count)
        positions = np.empty((rows, count + 1), np.intp)
        np.put_along_axis(positions, self.order, places + (places >= self.split[:, None]), axis=1)
        positions[:, count] = self.split
        return positions

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, rows: int | slice | Sequence[int] | np.ndarray) -> "Rankings":
        """Some of the rows, by position, slice or mask."""
        return self._unchecked(
            np.atleast_2d(self.order[rows, :]), np.atleast_1d(self.split[rows]), self.labels
        )

    def __iter__(self) -> Iterator["Rankings"]:
        return (self[row] for row in range(len(self)))

    def __eq__(self, other: object) -> bool:
        """Whether both show the same labels in the same places, in every row."""
        if not isinstance(other, Rankings):
            return NotImplemented
        if self.labels != other.labels:
            return self.notation() == other.notation()
        return np.array_equal(self.order, other.order) and np.array_equal(self.split, other.split)

    def __str__(self) -> str:
        rest = [f"... and {len(self) - _ROWS_SHOWN:,} more rows"] * (len(self) > _ROWS_SHOWN)
        return "\n".join(self[:_ROWS_SHOWN].notation() + rest)

    def __repr__(self) -> str:
        rest = [f"... {len(self):,} rows in all"] * (len(self) > _ROWS_SHOWN)
        return f"Rankings({', '.join([*map(repr, self[:_ROWS_SHOWN].notation()), *rest])})"


def _in_order(threshold: Any, labels: tuple[Hashable, ...] | None) -> Any:
    """Thresholds by name, as a list. A Series that names no label goes by position."""
    if labels is None or not hasattr(threshold, "items"):
        return threshold
    given = {str(name): value for name, value in threshold.items()}
    if hasattr(threshold, "iloc") and given.keys().isdisjoint(map(str, labels)):
        return threshold
    known = list(map(str, labels))
    if unknown := sorted(given.keys() - set(known)):
        raise InputError(
            parameter("threshold")
            + f" names the unknown label {unknown[0]!r}.{suggestion(unknown[0], known)}"
        )
    return [given.get(name, 0.5) for name in known]


def _one_or_each(cuts: np.ndarray, count: int) -> np.ndarray:
    if cuts.shape not in ((), (count,)):
        raise InputError(
            parameter("threshold") + f" must be one number, or one for each of the {count} labels; "
            f"got the shape {cuts.shape}."
        )
    return cuts


def _logit_margins(scores: np.ndarray, cuts: np.ndarray) -> NDArray[np.float64]:
    if ((scores < 0) | (scores > 1)).any() or ((cuts <= 0) | (cuts >= 1)).any():
        raise InputError(
            "With a threshold per label, scores must be probabilities and thresholds must lie "
            "strictly between 0 and 1. Subtract the thresholds from other scores, and use 0."
        )
    with np.errstate(divide="ignore"):
        margins = np.log(scores / (1 - scores)) - np.log(cuts / (1 - cuts))
    # Rounding must not move a label to the wrong side of the split.
    return np.where(scores > cuts, np.maximum(margins, np.finfo(float).tiny), margins.clip(max=0))


@as_label_matrix.register
def _(given: Rankings, name: str) -> LabelMatrix:
    return LabelMatrix("rankings", given.relevant, given.labels, given)
