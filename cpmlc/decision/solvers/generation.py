"""Column generation: an oracle's rules enter a master LP until none improves it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cpmlc.decision.modelling.mixture import Column, distance
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.decision.solvers.master import Blend, Master

MAX_PASSES = 20_000

_INEXACT_PASSES = 300
_INEXACT_PATIENCE = 12

Pricer = Callable[[np.ndarray], Column]
"""Maps costs to the cheapest rule under them."""


class Hint(NamedTuple):
    """Duals that may be optimal, and changes of their costs that may split the ties well."""

    duals: np.ndarray
    leans: Sequence[np.ndarray] = ()


Guide = Callable[[LinearProgramme, np.ndarray, float], Hint | None]
"""Finds a hint from some duals, and the share by which they may be off. It need not be right."""


@dataclass
class Dual:
    """The best duals so far for one programme, and the bound that they give if ``exact``."""

    lp: LinearProgramme
    column_at: Pricer
    exact: bool
    max_passes: int | None = None

    def __post_init__(self) -> None:
        self.duals, self.bound = self.lp.free_duals, -np.inf

    def probe(self, duals: np.ndarray) -> tuple[Column, np.ndarray]:
        """The cheapest rule at some duals, and the values of the rows under it."""
        column = self.column_at(self.lp.costs(duals))
        values = self.lp.values(column.table)
        if (bound := float(duals @ values)) > self.bound:
            self.duals, self.bound = duals, bound
        return column, values

    def decides(self, excess: float) -> bool:
        """For a programme of violations: whether it is known if the least excess is positive."""
        return excess <= 0.1 * FEASIBILITY or (self.exact and self.bound > FEASIBILITY)

    def generate(self, master: Master, done: Callable[[float], bool], share: float = 0.3) -> Blend:
        """Price between the best duals and the master's duals, which alone would swing wildly."""
        blend, misses = master.solve(), 0
        for _ in range(self.max_passes or (MAX_PASSES if self.exact else _INEXACT_PASSES)):
            if done(blend.value):
                break
            centre = self.duals if self.bound > -np.inf else blend.duals
            column, values = self.probe(centre + share * (blend.duals - centre))
            previous = blend
            if blend.duals @ values < blend.value:
                master.add(column, values)
                blend = master.solve()
            if blend.value < previous.value or not np.array_equal(blend.duals, previous.duals):
                overshot = values @ (previous.duals - centre) < 0
                share, misses = (0.7 * share if overshot else min(1.5 * share, 1)), 0
            elif self.exact:
                if share == 1:
                    break
                share = min(3 * share, 1)
            else:
                if (misses := misses + 1) > _INEXACT_PATIENCE:
                    break
                share = 0.6 ** (misses - 1)
        return blend


def split_ties(dual: Dual, hint: Hint, bound: float) -> tuple[list[Column], np.ndarray]:
    """Mix rules that differ only on tied cells, so that each row with a dual is tight.

    This is column generation again, with costs that lean a hair away from the optimal ones.
    """
    lp = dual.lp
    target = lp.tightened(hint.duals, bound)
    leaning = partial(_leaning, dual.column_at, lp.costs(hint.duals), lp.lean(hint.duals))
    master = Master(target, map(leaning, hint.leans or [lp.costs(1 / lp.units)]))
    nearby = Dual(target, leaning, dual.exact, dual.max_passes)
    return master.columns, nearby.generate(master, nearby.decides, share=1).weights


def surround(dual: Dual, columns: Sequence[Column], duals: np.ndarray, doubt: np.ndarray) -> None:
    """Look near some duals for rules that mix with the known ones to meet the constraints.

    Rules from far away would do, but the master's duals would then start far away too.
    """
    lp = dual.lp
    master = Master(violation := lp.violation(), columns)
    blend = master.solve()
    for lean in (2 * lp.drifts(doubt).max() + lp.lean(duals)) * 4.0 ** np.arange(3):
        for _ in range(2 * len(lp)):
            if blend.value <= 0:
                return
            column = _leaning(dual.column_at, lp.costs(duals), lean, violation.costs(blend.duals))
            master.add(column, values := violation.values(column.table))
            if blend.duals @ values > 0:
                break
            blend = master.solve()


def _leaning(column_at: Pricer, centre: np.ndarray, lean: float, towards: np.ndarray) -> Column:
    return column_at(centre + towards * (lean / (distance(towards, 0) or 1)))
