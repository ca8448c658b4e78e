"""Soft rules as hard ones: each gets a waiver, a further label that excuses it at its cost."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cpmlc.logic.formula import And, Count, Excludes, Formula, Label, Not, Or, at_least
from cpmlc.logic.rules import RuleSet
from cpmlc.repairing.auto import best_sets


def best_with_waivers(
    formulas: Sequence[Formula],
    costs: NDArray[np.float64],
    labels: Sequence[str],
    gains: NDArray[np.float64],
    n_jobs: int | None = None,
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """For each row, the set whose gains less the costs of its broken rules are most, and that sum.

    A rule of infinite cost is never broken. ``gains`` is rows × labels.
    """
    soft = np.flatnonzero(np.isfinite(costs))
    waivers = {at: f"\0waiver {at}" for at in soft.tolist()}
    # A * must not come to stand for the waivers too.
    rules = [_spelled_out(formula, labels) for formula in formulas]
    for at, waiver in waivers.items():
        rules[at] |= waiver
    gains = np.hstack([gains, np.broadcast_to(-costs[soft], (len(gains), len(soft)))])
    sets = best_sets(RuleSet(rules).bind([*labels, *waivers.values()]), gains, n_jobs)
    return sets[:, : len(labels)], gains.sum(axis=1, where=sets)


def _spelled_out(formula: Formula, labels: Sequence[str]) -> Formula:
    def each(parts: Sequence[Formula]) -> tuple[Formula, ...]:
        return tuple(_spelled_out(part, labels) for part in parts)

    match formula:
        case Label():
            return formula
        case Count(kind, count):
            return Count(kind, count, each(formula.members(labels)))
        case Excludes():
            named, others = map(each, formula.sides(labels))
            return Excludes(named, others) if others else at_least(0, named[0])
        case And() | Or():
            return type(formula)(each(formula.parts))
        case Not(operand):
            return Not(_spelled_out(operand, labels))
    return type(formula)(*each(formula.parts))
