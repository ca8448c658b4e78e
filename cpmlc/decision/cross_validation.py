"""What new rows will show: each fold is judged by the rule that the other folds give."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.evaluation.held_out import Evaluation, Outcomes
from cpmlc.decision.solution import RuleType
from cpmlc.errors import CpmlcError, InputError, Message, parameter
from cpmlc.validation import IntArray


@runtime_checkable
class Splitter(Protocol):
    """A cross-validator of scikit-learn."""

    def split(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None
    ) -> Iterable[tuple[ArrayLike, ArrayLike]]:
        """Pairs of fitting and held-out rows."""


Folds: TypeAlias = int | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]


def cross_validated(
    rows: LabelledRows,
    cv: Folds,
    seed: int,
    fit: Callable[[IntArray], RuleType],
    judge: Callable[[RuleType, IntArray], Outcomes],
) -> Evaluation:
    """One evaluation of the held-out rows of all folds.

    ``fit`` solves the problem on some rows, and ``judge`` applies its rule to others.
    """
    splits, tally = _splits(rows, cv, seed), None
    for number, (fitting, held_out) in enumerate(splits, 1):
        try:
            rule = fit(fitting)
            if len(rule.groups or [None]) != rows.group_count:
                raise InputError("A group has no fitting rows. Merge it with another.")
            tally = tally or rule.tally(grouped=rows.groups is not None)
            if rows.shares[held_out].any():
                tally.add(judge(rule, held_out))
        except CpmlcError as error:
            place = f"In fold {number} of {len(splits)}, with {len(fitting):,} fitting rows: "
            error.args = (place + Message.of(error),)
            raise
    assert tally is not None
    return tally.result()


def _splits(rows: LabelledRows, cv: Folds, seed: int) -> list[tuple[IntArray, IntArray]]:
    positions, strata = np.arange(len(rows)), _strata(rows)
    if isinstance(cv, Integral):
        folds = _dealt(rows, strata, int(cv), seed)
        return [(positions[folds != fold], positions[folds == fold]) for fold in range(cv)]
    if isinstance(cv, str) or not isinstance(cv, Splitter | Iterable):
        raise InputError(
            parameter("cv") + " must be a number of folds, a splitter of scikit-learn, or pairs of "
            f"fitting and held-out rows; got {cv!r}."
        )
    try:
        pairs = cv.split(rows.scores, strata, rows.clusters) if isinstance(cv, Splitter) else cv
        splits = [(positions[np.asarray(own)], positions[np.asarray(rest)]) for own, rest in pairs]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(parameter("cv") + f" gives no splits of these rows: {error}") from None
    seen = np.concatenate([held_out for _, held_out in splits] or [[]])
    leaks = any(np.isin(rows.units[own], rows.units[rest]).any() for own, rest in splits)
    if leaks or not 0 < len(np.unique(seen)) == len(seen):
        raise InputError(
            parameter("cv") + " must hold out some rows, none of them twice, and no row or cluster "
            "that the same split fits on. Otherwise the intervals would be wrong."
        )
    return splits


def _strata(rows: LabelledRows) -> IntArray:
    """Each row's class or, of a set of labels, the rarest that it has."""
    assert rows.truth is not None
    if rows.truth.shape[1] == 1:
        return rows.truth[:, 0]
    present = rows.truth == 1
    rarest = np.where(present, present.sum(axis=0), len(rows) + 1).argmin(axis=1)
    return np.where(present.any(axis=1), rarest + 1, 0)


def _dealt(rows: LabelledRows, strata: IntArray, count: int, seed: int) -> IntArray:
    """Each row's fold. Clusters stay whole; single rows are dealt out by group and stratum."""
    places = rows.shuffled(np.random.default_rng([seed, int.from_bytes(b"folds")]))
    if not 2 <= count <= places.max() + 1:
        units = "rows" if rows.clusters is None else "clusters"
        raise InputError(
            parameter("cv") + f" must be from 2 to the number of {units}, {places.max() + 1:,}; "
            f"got {count}."
        )
    if rows.clusters is None:
        places = np.argsort(np.lexsort([places, strata, rows.codes]))
    return places % count
