"""Linear programmes over the rules of an oracle: approach the duals, then mix rules."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from cpmlc.decision.modelling.mixture import Column, Mixture, Oracle
from cpmlc.decision.modelling.problem_data import Linear, uniform_table
from cpmlc.decision.solvers.dual_ascent import Ascent
from cpmlc.decision.solvers.equivalent_options import without_twins
from cpmlc.decision.solvers.generation import MAX_PASSES, Dual, Guide, Hint, split_ties, surround
from cpmlc.decision.solvers.linear import FEASIBILITY, LinearProgramme
from cpmlc.decision.solvers.master import Master

GAP = 1e-9

_ASCENT_PASSES, _GUIDED_PASSES = 80, 30
# The ascent stops when its steps are this share of the duals: on a sample, and on all cells.
_ROUGH_SPREAD, _FINE_SPREAD = 2e-2, 1e-3
_POOL_BYTES = 100_000_000


class Unmet(Exception):
    """No mixture was found that meets the constraints.

    ``blame`` weighs the constraints' rows so that their sum, in units, was positive for every
    rule tried. With an exact oracle and ``proved``, it is positive for every rule.
    """

    def __init__(self, blame: np.ndarray, proved: bool) -> None:
        super().__init__("no mixture of rules meets the constraints")
        self.blame = blame
        self.proved = proved


@dataclass
class ColumnGeneration:
    """Solves linear programmes over the rules of one oracle, and keeps its columns between them.

    Attributes
    ----------
    exact
        Whether the oracle's table is truly the cheapest. If not, nothing is proved.
    guide
        A shortcut to the optimal duals. Its answer is checked like any other.
    estimate
        A quicker, rough oracle for the first steps.
    free_choice
        Whether every case may take every option, so that one of several twins will do.
    uniform
        The table of the rule that gives all options the same chance, from `prepare` on.
    typical
        A table that sets the units of the rows, where ``uniform`` has proved too coarse.
    """

    oracle: Oracle
    exact: bool = True
    columns: list[Column] = field(default_factory=list)
    max_passes: int | None = None
    guide: Guide | None = None
    estimate: Oracle | None = None
    marginals: np.ndarray | None = None
    free_choice: bool = False
    last_duals: np.ndarray | None = field(init=False, default=None)
    uniform: np.ndarray = field(init=False)
    typical: np.ndarray | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.columns = list(self.columns)
        self._seed_count = len(self.columns)

    def prepare(self, shape: tuple[int, ...]) -> None:
        """Learn the masses of the blocks and classes, which every rule's table shares."""
        if self.marginals is not None:
            self.uniform = np.repeat(self.marginals[:, None] / shape[1], shape[1], axis=1)
        else:
            known = self.columns[0] if self.columns else self.column_at(np.zeros(shape))
            self.uniform = uniform_table(known.table)

    def linear(self, forms: Sequence[Linear], pieces: int) -> LinearProgramme:
        """The programme of some forms, in units that suit these cases."""
        typical = self.uniform if self.typical is None else self.typical
        if self.free_choice:
            forms = without_twins(forms, pieces, typical.shape)
        return LinearProgramme.of(forms, pieces, typical)

    def column_at(self, costs: np.ndarray) -> Column:
        """The cheapest rule under some costs, which joins the pool."""
        self.columns.append(Column(costs, self.oracle(costs)))
        return self.columns[-1]

    def minimise(self, lp: LinearProgramme, start: np.ndarray | None = None) -> Mixture:
        """The best mixture, with its duals and bound. Raises `Unmet` if there is none."""
        self.forget(len(lp))
        dual = self._dual(lp)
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
        if len(lp) > lp.pieces and not ascent.runaway:
            surround(dual, self.columns, ascent.duals, ascent.doubt)
        mixture = self._by_generation(dual)
        if self.guide is None:
            return mixture
        # The same optimum, with columns that differ on tied cells only.
        hint = None if hint else self.guide(lp, mixture.duals, 0.0)
        return self._at_duals(dual, hint or Hint(mixture.duals)) or mixture

    def least_excess(self, lp: LinearProgramme, guess: np.ndarray | None = None) -> float:
        """Add columns until some mixture meets the constraints; return what excess is left.

        Raises `Unmet` if none does. ``guess`` holds duals that may prove as much.
        """
        if len(lp) == lp.pieces:
            return 0.0
        dual = self._dual(violation := self._violation(lp))
        excess = Master(violation, self.columns).solve().value if self.columns else np.inf
        if excess > FEASIBILITY and self.exact:
            excess = self._close_in(dual)
        elif excess > FEASIBILITY and guess is not None and guess[lp.pieces :].any():
            blame = (guess * lp.units)[lp.pieces :]
            dual.probe(blame / blame.sum())
        duals = dual.duals
        if excess > FEASIBILITY and not dual.decides(excess):
            excess, _, duals = dual.generate(Master(violation, self.columns), dual.decides)
        if excess > FEASIBILITY:
            proved = self.exact and dual.bound > 0
            raise Unmet(dual.duals if proved else duals, proved)
        return max(excess, 0.0)

    def _violation(self, lp: LinearProgramme) -> LinearProgramme:
        violation = lp.violation()
        if not self.free_choice:
            return violation
        return replace(self.linear(violation.forms(), len(violation)), units=violation.units)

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

    def _approach(self, dual: Dual, start: np.ndarray | None) -> Ascent:
        lp = dual.lp
        start = start if start is not None and lp.accepts(start) else None
        ascent = Ascent(lp, start, lp.ceiling(self.uniform) if self.exact else np.inf)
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

    def _tolerance(self, lp: LinearProgramme, table: np.ndarray) -> float:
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
        columns, weights = split_ties(dual, hint, float(duals @ values))
        return mixture if optimal(mixture := Mixture.of(columns, weights, duals, bound)) else None

    def forget(self, rows: int) -> None:
        """Keep the seeds and the newest columns, so that a long series of solves stays quick."""
        room = int(np.clip(_POOL_BYTES // (2 * self.uniform.nbytes), 20, 40 + 4 * rows))
        del self.columns[self._seed_count : max(len(self.columns) - room, self._seed_count)]
