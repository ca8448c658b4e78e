"""Dantzig-Wolfe decomposition: linear programmes over the rules of an oracle.

Only the few rows of the constraints couple the cells. Without them each cell takes its cheapest
option, which is one pass of the oracle, and every table is a mixture of the tables of such rules.
A solve takes these steps, and ends at the first that proves an optimum:

1. The rule that ignores the constraints.
2. `Ascent` approaches the optimal duals. If they run away, phase one looks for Farkas weights.
3. A guide, such as `boxstep`, finds them exactly, and the tied cells are split.
4. Columns enter the `Master` until its value meets the Lagrangian bound.

References
----------
G. B. Dantzig and P. Wolfe (1960). Decomposition principle for linear programs. Operations
Research 8(1).
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from cpmlc.decision import progress
from cpmlc.decision.modelling.lagrangian import MaxSum
from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.problem_data import uniform_table
from cpmlc.decision.solvers.dual_ascent import Ascent
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.decision.solvers.master import MAX_PASSES, Dual, Hint, Master, OutOfTime
from cpmlc.validation import BoolArray, FloatArray

GAP = 1e-9

_ASCENT_PASSES, _GUIDED_PASSES = 80, 30
# The ascent stops when its steps are this share of the duals: on a sample, and on all cells.
_ROUGH_SPREAD, _FINE_SPREAD = 2e-2, 1e-3
_POOL_BYTES = 100_000_000

Guide = Callable[[LinearProgramme, FloatArray, float], Hint | None]
"""Finds a hint from some duals, and the share by which they may be off. It need not be right."""


class Unmet(Exception):
    """No mixture was found that meets the constraints.

    Under the Farkas ``weights``, the sum of the constraints' rows, in units, was positive for every
    rule tried. With an exact oracle and ``proved``, it is positive for every rule.
    """

    def __init__(self, weights: FloatArray, proved: bool) -> None:
        super().__init__("no mixture of rules meets the constraints")
        self.weights = weights
        self.proved = proved


class ColumnGeneration:
    """Solves linear programmes over the rules of one oracle, and keeps its columns between them.

    Parameters
    ----------
    oracle
        Maps equivalent costs to the table of the rule that is cheapest under them.
    exact
        False if the oracle prices options on one thing and measures the table on another.
        Nothing is proved then, but the answer is never worse than the best mixture of seeds.
    seeds
        Rules to start from.
    max_passes
        The most calls of the oracle in each phase of a solve.
    guide
        A shortcut to the optimal duals. Its answer is checked like any other.
    estimate
        A quicker, rough oracle for the first steps, such as one on a sample of the rows.
    marginals
        Blocks × classes: the sum of any table over its options. Knowing it saves a pass.
    redundant
        Finds the blocks × options that a programme can do without, since another is equivalent.

    Attributes
    ----------
    columns
        The seeds, and the newest of the rules generated so far.
    uniform
        The table of the rule that gives all options the same chance, from `prepare` on.
    typical
        A table that sets the units of the rows, where ``uniform`` has proved too coarse.
    last_duals
        Those of the last problem, from which the next starts.
    unguided
        Whether the guide has failed, so that an optimum came from the master.
    """

    def __init__(
        self,
        oracle: Oracle,
        exact: bool = True,
        seeds: Iterable[Column] = (),
        max_passes: int | None = None,
        *,
        guide: Guide | None = None,
        estimate: Oracle | None = None,
        marginals: FloatArray | None = None,
        redundant: Callable[[LinearProgramme], BoolArray] | None = None,
    ) -> None:
        self.oracle, self.exact, self.max_passes = oracle, exact, max_passes
        self.guide, self.estimate = guide, estimate
        self.marginals, self.redundant = marginals, redundant
        self.columns = list(seeds)
        self.typical: FloatArray | None = None
        self.last_duals: FloatArray | None = None
        self.unguided = False
        self._seed_count, self._passes = len(self.columns), 0

    def prepare(self, shape: tuple[int, ...]) -> None:
        """Learn the masses of the blocks and classes, which every rule's table shares."""
        if self.marginals is not None:
            self.uniform = np.repeat(self.marginals[:, None] / shape[1], shape[1], axis=1)
        else:
            known = self.columns[0] if self.columns else self.column_at(np.zeros(shape))
            self.uniform = uniform_table(known.table)

    def linear(self, functions: Sequence[MaxSum]) -> LinearProgramme:
        """Minimise the first function with no other positive, in units that suit these cases."""
        typical = self.uniform if self.typical is None else self.typical
        lp = LinearProgramme.of(functions, typical)
        return self._presolved(lp.with_ceiling(self.uniform) if self.exact else lp)

    def column_at(self, costs: FloatArray) -> Column:
        """The cheapest rule under some costs, which joins the pool."""
        self._passes += 1
        progress.report(f"pass {self._passes:,} over the cases")
        self.columns.append(column := Column(costs, self.oracle(costs)))
        if len(self.columns) * costs.nbytes > 2 * _POOL_BYTES:
            self.forget(len(self.columns))
        return column

    def constant_rules(self, most: int) -> Iterator[Column]:
        """Rules that ignore the scores, from the last option to the first."""
        options = self.uniform.shape[1]
        for option in np.linspace(options - 1, 0, min(options, most), dtype=int):
            costs = np.ones(self.uniform.shape)
            costs[:, option] = 0
            yield Column(costs, self.oracle(costs))

    def minimise(self, lp: LinearProgramme, start: FloatArray | None = None) -> Mixture:
        """The best mixture, with its duals and bound; at the time limit, the best so far.

        Raises `Unmet` if there is none.
        """
        self.forget(len(lp))
        dual = self._dual(lp)
        with suppress(OutOfTime):
            return self._optimum(dual, start)
        with progress.overtime():
            return self._best_so_far(dual)

    def least_excess(self, lp: LinearProgramme, guess: FloatArray | None = None) -> float:
        """Phase one: add columns until a mixture meets the constraints; return the excess left.

        Raises `Unmet` if none does. ``guess`` holds duals that may prove as much.
        """
        if len(lp) == lp.first_constraint:
            return 0.0
        dual = self._dual(violation := self._presolved(lp.violation()))
        excess = Master(violation, self.columns).solve().value if self.columns else np.inf
        if excess > FEASIBILITY and guess is not None and guess[lp.first_constraint :].any():
            weights = violation.balanced((guess * lp.units)[lp.first_constraint :])
            dual.probe(weights / weights.sum())
        if excess > FEASIBILITY and self.exact and not dual.decides(excess):
            excess = self._close_in(dual)
        duals = dual.duals
        if excess > FEASIBILITY and not dual.decides(excess):
            excess, _, duals = dual.generate(Master(violation, self.columns), dual.decides)
        if excess > FEASIBILITY:
            proved = self.exact and dual.bound > 0
            raise Unmet(dual.duals if proved else duals, proved)
        return max(excess, 0.0)

    def forget(self, rows: int) -> None:
        """Keep the seeds and the newest columns, so that a long series of solves stays quick."""
        room = int(np.clip(_POOL_BYTES // (2 * self.uniform.nbytes), 20, 40 + 4 * rows))
        del self.columns[self._seed_count : max(len(self.columns) - room, self._seed_count)]

    def _optimum(self, dual: Dual, start: FloatArray | None) -> Mixture:
        lp = dual.lp
        may_be_free = self.estimate is None or not lp.excess(self.estimate(lp.costs(dual.duals)))
        if may_be_free and (mixture := self._at_duals(dual, Hint(dual.duals), split=False)):
            return mixture
        ascent, hint = self._approach(dual, start), None
        if ascent.runaway:
            self.least_excess(lp, ascent.duals)
            if self.exact:
                ascent = self._ascend(dual, Ascent(lp), _FINE_SPREAD)
        if self.guide is not None:
            hint = self.guide(lp, ascent.duals, ascent.spread)
        if hint and (mixture := self._at_duals(dual, hint)):
            return mixture
        if len(lp) > lp.first_constraint and not ascent.runaway:
            dual.surround(self.columns, ascent.duals, ascent.doubt)
        mixture = self._by_generation(dual)
        if self.guide is not None:
            self.unguided = True
            # The same optimum, with columns that differ on tied cells only.
            with suppress(OutOfTime):
                hint = None if hint else self.guide(lp, mixture.duals, 0.0)
                return self._at_duals(dual, hint or Hint(mixture.duals)) or mixture
        return mixture

    def _best_so_far(self, dual: Dual) -> Mixture:
        """The best mixture of the pool. If none meets the constraints, safer rules join it."""
        lp, bounding = dual.lp, np.arange(len(dual.lp)) >= dual.lp.first_constraint
        leeway = 0.0
        if bounding.any():
            phase_one = Master(violation := lp.violation(), self.columns)
            stricter = (dual.duals * np.where(bounding, factor, 1) for factor in (1.1, 2, 10))
            safer = chain(map(self.column_at, map(lp.costs, stricter)), self.constant_rules(3))
            while (leeway := phase_one.solve().value) > FEASIBILITY:
                if (column := next(safer, None)) is None:
                    raise progress.out_of_time()
                phase_one.add(column, violation.values(column.table))
            self.columns[:] = phase_one.columns
        blend = Master(lp, self.columns, max(leeway, 0)).solve()
        if not self.exact:
            return Mixture.of(self.columns, blend.weights, blend.duals, None)
        return Mixture.of(self.columns, blend.weights, dual.duals, dual.bound)

    def _presolved(self, lp: LinearProgramme) -> LinearProgramme:
        if self.redundant is None or not (redundant := self.redundant(lp)).any():
            return lp
        surcharge = redundant[:, :, None] * lp.steepness[: lp.pieces].max()
        return replace(lp, surcharge=surcharge)

    def _close_in(self, dual: Dual) -> float:
        """Try ever dearer ways to decide a programme of violations; return the least excess."""
        lp = dual.lp
        ascent = Ascent(lp)
        if self.estimate is not None:
            dual.probe(self._on_sample(lp, ascent, self.estimate).duals)
        for spread in (0.1, _FINE_SPREAD, None):
            if dual.decides(np.inf):
                return np.inf
            if spread is not None:
                self._ascend(dual, ascent, spread)
            elif hint := self.guide and self.guide(lp, ascent.duals, ascent.spread):
                self._at_duals(dual, hint)
            excess = np.inf if dual.decides(np.inf) else Master(lp, self.columns).solve().value
            if dual.decides(excess):
                break
        return excess

    def _dual(self, lp: LinearProgramme) -> Dual:
        return Dual(lp, self.column_at, self.exact, self.max_passes)

    def _approach(self, dual: Dual, start: FloatArray | None) -> Ascent:
        lp = dual.lp
        start = start if start is not None and lp.accepts(start) else None
        ascent = Ascent(lp, start)
        if self.estimate is not None and start is None:
            self._on_sample(lp, ascent, self.estimate)
        return ascent if ascent.runaway else self._ascend(dual, ascent, _FINE_SPREAD)

    def _on_sample(self, lp: LinearProgramme, ascent: Ascent, estimate: Oracle) -> Ascent:
        ascent.run(lambda at: lp.values(estimate(lp.costs(at))), _ROUGH_SPREAD, _ASCENT_PASSES)
        return ascent

    def _ascend(self, dual: Dual, ascent: Ascent, spread: float) -> Ascent:
        passes = min(
            _ASCENT_PASSES if self.guide is None else _GUIDED_PASSES,
            (self.max_passes or MAX_PASSES) // 2,
        )
        ascent.run(lambda duals: dual.probe(duals)[1], spread, passes)
        if not self.exact and not ascent.runaway:
            # Its values are no bounds, so none of them may move the centre from here.
            dual.duals, dual.bound = ascent.duals, np.inf
        return ascent

    def _by_generation(self, dual: Dual) -> Mixture:
        leeway = self.least_excess(dual.lp, dual.duals)
        master = Master(dual.lp, self.columns, leeway)
        tolerance = self._tolerance(dual.lp, self.columns[-1].table)
        blend = dual.generate(master, lambda value: self.exact and value - dual.bound <= tolerance)
        if not self.exact:
            return Mixture.of(master.columns, blend.weights, blend.duals, None)
        # The master's duals are a vertex, and so exact, if they give the bound at all.
        vertex = blend.duals @ dual.probe(blend.duals)[1] >= dual.bound - 1e-3 * tolerance
        duals = blend.duals if vertex else dual.duals
        return Mixture.of(master.columns, blend.weights, duals, dual.bound)

    def _tolerance(self, lp: LinearProgramme, table: FloatArray) -> float:
        size = min(lp.magnitudes(table)[: lp.pieces].max(), lp.sizes[: lp.pieces].max())
        return GAP * max(size, 1e-2 * lp.units[0])

    def _at_duals(self, dual: Dual, hint: Hint, split: bool = True) -> Mixture | None:
        """The optimum, if these duals are optimal: their rule, with its ties split as needed."""
        lp, duals = dual.lp, hint.duals
        column, values = dual.probe(duals)
        bound = float(duals @ values) if self.exact else None

        def optimal(mixture: Mixture) -> bool:
            gap = lp.values(mixture.table)[: lp.pieces].max() - duals @ values
            tolerance = self._tolerance(lp, mixture.table)
            return gap <= tolerance and lp.excess(mixture.table) <= FEASIBILITY

        # An inexact oracle's rule may be beaten by a seed, and only the master can tell.
        if self.exact and optimal(mixture := Mixture.of([column], np.ones(1), duals, bound)):
            return mixture
        if not split or len(lp) == 1:
            return None
        columns = list(map(dual.perturbed(duals, hint.size), hint.perturbations))
        weights = hint.weights
        if weights is not None and optimal(mixture := Mixture.of(columns, weights, duals, bound)):
            return mixture
        columns, weights = dual.split_ties(duals, float(duals @ values), columns)
        return mixture if optimal(mixture := Mixture.of(columns, weights, duals, bound)) else None
