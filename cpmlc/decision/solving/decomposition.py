"""Column generation: whole rules come from an oracle, and a small master LP mixes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from cpmlc.decision.mixture import Column, Mixture, Oracle, distance
from cpmlc.decision.programme import Linear, uniform_table
from cpmlc.decision.solving.ascent import Ascent
from cpmlc.decision.solving.linear import FEASIBILITY, LinearProgramme
from cpmlc.decision.solving.master import Blend, Master

GAP = 1e-9
MAX_PASSES = 20_000

_ASCENT_PASSES = 80
_ROUGH_SPREAD = 2e-2
_ASCENT_SPREAD = 1e-3
_INEXACT_PASSES = 300
_INEXACT_PATIENCE = 12
_POOL_BYTES = 100_000_000


class Hint(NamedTuple):
    """Prices that may be optimal, and changes of their costs that may split the ties well."""

    prices: np.ndarray
    leans: Sequence[np.ndarray] = ()


Guide = Callable[[LinearProgramme, np.ndarray, float], Hint | None]
"""Finds a hint from some prices, and how far their costs may be off. It need not be right."""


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
class _Dual:
    """The best prices so far for one programme, and the bound that they give."""

    lp: LinearProgramme
    column_at: Callable[[np.ndarray], Column]
    prices: np.ndarray
    bound: float = -np.inf

    def probe(self, prices: np.ndarray) -> tuple[Column, np.ndarray]:
        column = self.column_at(self.lp.costs(prices))
        values = self.lp.values(column.table)
        if (bound := float(prices @ values)) > self.bound:
            self.prices, self.bound = prices, bound
        return column, values


@dataclass
class Decomposition:
    """Solves linear programmes over the rules of one oracle, and keeps its columns between them.

    Attributes
    ----------
    exact
        Whether the oracle's table is truly the cheapest. If not, nothing is proved.
    guide
        A shortcut to the optimal prices. Its answer is checked like any other.
    estimate
        A quicker, rough oracle for the first steps.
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
    uniform: np.ndarray = field(init=False)
    typical: np.ndarray | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self._seed_count = len(self.columns)

    def prepare(self, shape: tuple[int, ...], margins: np.ndarray | None = None) -> None:
        """Learn the masses of the blocks and classes, which every rule's table shares."""
        if margins is not None:
            self.uniform = np.repeat(margins[:, None] / shape[1], shape[1], axis=1)
        else:
            known = self.columns[0] if self.columns else self.column_at(np.zeros(shape))
            self.uniform = uniform_table(known.table)

    def linear(self, forms: Sequence[Linear], pieces: int) -> LinearProgramme:
        """The programme of some forms, in units that suit these cases."""
        return LinearProgramme.of(
            forms, pieces, self.uniform if self.typical is None else self.typical
        )

    def column_at(self, costs: np.ndarray) -> Column:
        """The cheapest rule under some costs, which joins the pool."""
        self.columns.append(Column(costs, self.oracle(costs)))
        return self.columns[-1]

    def minimise(self, lp: LinearProgramme, start: np.ndarray | None = None) -> Mixture:
        """The best mixture, with its prices and bound. Raises `Unmet` if there is none."""
        self._forget()
        start = start if start is not None and lp.accepts(start) else None
        dual = _Dual(lp, self.column_at, lp.free_prices)
        may_be_free = self.estimate is None or not lp.excess(self.estimate(lp.costs(dual.prices)))
        if may_be_free and (mixture := self._at_prices(dual, Hint(dual.prices), split=False)):
            return mixture
        ascent = self._ascend(dual, start)
        doubt = 2 * distance(lp.costs(ascent.doubt), 0) + lp.lean(ascent.prices)
        hint = self.guide and self.guide(lp, ascent.prices, doubt)
        if hint and (mixture := self._at_prices(dual, hint)):
            return mixture
        if len(lp) > lp.pieces and not ascent.runaway:
            self._surround(lp, ascent.prices, doubt)
        master = Master(lp, self.columns, self.least_excess(lp, dual.prices))
        tolerance = self._tolerance(lp, self.columns[-1].table)
        blend = self._generate(
            dual, master, lambda value: self.exact and value - dual.bound <= tolerance
        )
        if not self.exact:
            return Mixture.of(master.columns, blend.weights, blend.prices, None)
        # The master's duals are a vertex, and so exact, if they give the bound at all.
        if blend.prices @ dual.probe(blend.prices)[1] >= dual.bound - 1e-3 * tolerance:
            dual.prices = blend.prices
        mixture = Mixture.of(master.columns, blend.weights, dual.prices, dual.bound)
        if self.guide is None:
            return mixture
        # The same optimum, with columns that differ on tied cells only.
        hint = hint or self.guide(lp, dual.prices, 30 * lp.lean(dual.prices))
        return self._at_prices(dual, hint or Hint(dual.prices)) or mixture

    def least_excess(self, lp: LinearProgramme, hint: np.ndarray | None = None) -> float:
        """Add columns until some mixture meets the constraints; return what excess is left."""
        if len(lp) == lp.pieces:
            return 0.0
        violation = lp.violation()
        dual = _Dual(violation, self.column_at, violation.free_prices)
        master = Master(violation, self.columns)
        if (blend := master.solve()).value > FEASIBILITY:
            if hint is not None and (blame := (hint * lp.units)[lp.pieces :]).any():
                master.add(*dual.probe(blame / blame.sum()))
            blend = self._generate(dual, master, lambda value: self._decided(value, dual))
        if blend.value > FEASIBILITY:
            proved = self.exact and dual.bound > 0
            raise Unmet(dual.prices if proved else blend.prices, proved)
        return max(blend.value, 0.0)

    def _decided(self, excess: float, dual: _Dual) -> bool:
        return excess <= 0.1 * FEASIBILITY or (self.exact and dual.bound > FEASIBILITY)

    def _tolerance(self, lp: LinearProgramme, table: np.ndarray) -> float:
        size = min(lp.magnitudes(table)[: lp.pieces].max(), lp.sizes[: lp.pieces].max())
        return GAP * max(size, 1e-2 * lp.units[0])

    def _at_prices(self, dual: _Dual, hint: Hint, split: bool = True) -> Mixture | None:
        """The optimum, if these prices are optimal: their rule, with its ties split as needed."""
        lp, prices = dual.lp, hint.prices
        column, values = dual.probe(prices)
        bound = float(prices @ values) if self.exact else None

        def optimal(mixture: Mixture) -> bool:
            gap = lp.values(mixture.table)[: lp.pieces].max() - prices @ values
            tolerance = self._tolerance(lp, mixture.table)
            return gap <= tolerance and lp.excess(mixture.table) <= FEASIBILITY

        # An inexact oracle's rule may be beaten by a seed, and only the master can tell.
        if self.exact and optimal(mixture := Mixture.of([column], np.ones(1), prices, bound)):
            return mixture
        if not split or len(lp) == 1:
            return None
        columns, weights = self._split_ties(lp, hint, float(prices @ values))
        return mixture if optimal(mixture := Mixture.of(columns, weights, prices, bound)) else None

    def _split_ties(
        self, lp: LinearProgramme, hint: Hint, bound: float
    ) -> tuple[list[Column], np.ndarray]:
        """Mix rules that differ only on tied cells, so that each row with a price is tight.

        This is column generation again, with costs that lean a hair away from the optimal ones.
        """
        target = lp.tightened(hint.prices, bound)
        leaning = partial(self._leaning, lp.costs(hint.prices), lp.lean(hint.prices))
        dual = _Dual(target, leaning, target.free_prices)
        master = Master(target, map(leaning, hint.leans or [lp.costs(1 / lp.units)]))
        blend = self._generate(dual, master, lambda value: self._decided(value, dual), share=1)
        return master.columns, blend.weights

    def _surround(self, lp: LinearProgramme, prices: np.ndarray, doubt: float) -> None:
        """Look near some prices for columns that mix to meet the constraints.

        Columns from far away would do, but the master's duals would then start far away too.
        """
        master = Master(violation := lp.violation(), self.columns)
        blend = master.solve()
        for lean in doubt * 4.0 ** np.arange(3):
            for _ in range(2 * len(lp)):
                if blend.value <= 0:
                    return
                column = self._leaning(lp.costs(prices), lean, violation.costs(blend.prices))
                master.add(column, values := violation.values(column.table))
                if blend.prices @ values > 0:
                    break
                blend = master.solve()

    def _leaning(self, centre: np.ndarray, lean: float, towards: np.ndarray) -> Column:
        return self.column_at(centre + towards * (lean / (distance(towards, 0) or 1)))

    def _ascend(self, dual: _Dual, start: np.ndarray | None) -> Ascent:
        lp, passes = dual.lp, min(_ASCENT_PASSES, (self.max_passes or MAX_PASSES) // 2)
        ascent = Ascent(lp, start)
        if (estimate := self.estimate) is not None and start is None:
            ascent.run(lambda prices: lp.values(estimate(lp.costs(prices))), _ROUGH_SPREAD, passes)
            # A sample can miss the rare cells that make a problem feasible.
            ascent = Ascent(lp) if ascent.runaway else ascent
        ascent.run(lambda prices: dual.probe(prices)[1], _ASCENT_SPREAD, passes)
        if not self.exact and not ascent.runaway:
            # Its values are no bounds, so none of them may move the centre from here.
            dual.prices, dual.bound = ascent.prices, np.inf
        return ascent

    def _generate(
        self, dual: _Dual, master: Master, done: Callable[[float], bool], share: float = 0.3
    ) -> Blend:
        """Price between the best prices and the master's duals, which alone would swing wildly."""
        blend, misses = master.solve(), 0
        for _ in range(self.max_passes or (MAX_PASSES if self.exact else _INEXACT_PASSES)):
            if done(blend.value):
                break
            centre = dual.prices if dual.bound > -np.inf else blend.prices
            column, values = dual.probe(centre + share * (blend.prices - centre))
            previous = blend
            if blend.prices @ values < blend.value:
                master.add(column, values)
                blend = master.solve()
            if blend.value < previous.value or not np.array_equal(blend.prices, previous.prices):
                overshot = values @ (previous.prices - centre) < 0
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

    def _forget(self) -> None:
        """Keep the seeds and the newest columns, so that a long series of solves stays quick."""
        room = int(np.clip(_POOL_BYTES // (2 * self.uniform.nbytes), 20, 400))
        del self.columns[self._seed_count : max(len(self.columns) - room, self._seed_count)]
