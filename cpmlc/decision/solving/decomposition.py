"""Column generation: whole rules come from an oracle, and a small master LP mixes them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cpmlc.decision.mixture import Column, Mixture, Oracle, distance
from cpmlc.decision.programme import uniform_table
from cpmlc.decision.solving.ascent import Ascent
from cpmlc.decision.solving.linear import FEASIBILITY, LinearProgramme
from cpmlc.decision.solving.master import Blend, Master

GAP = 1e-9
MAX_PASSES = 20_000

_ASCENT_PASSES = 80
_ASCENT_SPREAD = 1e-3
_INEXACT_PASSES = 300
_INEXACT_PATIENCE = 12
_TIE_BREAK = 1e-6
_POOL_BYTES = 100_000_000

Guide = Callable[[LinearProgramme, np.ndarray | None], np.ndarray | None]
"""Maps a programme and a guess to its optimal prices, or to None. It need not be right."""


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
    gap
        The relative gap between value and bound at which to stop.
    uniform
        The table of the rule that gives all options the same chance, from `prepare` on.
    """

    oracle: Oracle
    exact: bool = True
    columns: list[Column] = field(default_factory=list)
    max_passes: int | None = None
    guide: Guide | None = None
    gap: float = GAP
    uniform: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self._seed_count = len(self.columns)

    def prepare(self, shape: tuple[int, ...]) -> None:
        """Learn the masses of the blocks and classes, which every rule's table shares."""
        if not self.columns:
            self.column_at(np.zeros(shape))
        self.uniform = uniform_table(self.columns[0].table)

    def column_at(self, costs: np.ndarray) -> Column:
        """The cheapest rule under some costs, which joins the pool."""
        self.columns.append(Column(costs, self.oracle(costs)))
        return self.columns[-1]

    def minimise(self, lp: LinearProgramme, start: np.ndarray | None = None) -> Mixture:
        """The best mixture, with its prices and bound. Raises `Unmet` if there is none."""
        self._forget()
        start = start if start is not None and lp.accepts(start) else None
        dual = _Dual(lp, self.column_at, lp.free_prices)
        if (mixture := self._at_prices(dual, lp.free_prices, split=False)) is not None:
            return mixture
        prices = None if self.guide is None else self.guide(lp, start)
        if prices is not None and (mixture := self._at_prices(dual, prices)) is not None:
            return mixture
        if prices is None:
            self._ascend(dual, start)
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
        tidy = None if self.guide is None else self._at_prices(dual, dual.prices)
        return tidy or Mixture.of(master.columns, blend.weights, dual.prices, dual.bound)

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
        return self.gap * max(size, 1e-2 * lp.units[0])

    def _at_prices(self, dual: _Dual, prices: np.ndarray, split: bool = True) -> Mixture | None:
        """The optimum, if these prices are optimal: their rule, with its ties split as needed."""
        lp = dual.lp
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
        columns, weights = self._split_ties(lp, prices, column, float(prices @ values))
        return mixture if optimal(mixture := Mixture.of(columns, weights, prices, bound)) else None

    def _split_ties(
        self, lp: LinearProgramme, prices: np.ndarray, first: Column, bound: float
    ) -> tuple[list[Column], np.ndarray]:
        """Mix rules that differ only on tied cells, so that each row with a price is tight.

        This is column generation again, with costs that lean a hair away from the optimal ones.
        """
        target = lp.tightened(prices, bound)
        lean = _TIE_BREAK * min(distance(first.costs, 0 * first.costs) or np.inf, lp.steepness[0])

        def leaning(costs: np.ndarray) -> Column:
            return self.column_at(first.costs + costs * (lean / (distance(costs, 0 * costs) or 1)))

        dual = _Dual(target, leaning, target.free_prices)
        master = Master(target, [first])
        blend = self._generate(dual, master, lambda value: self._decided(value, dual), share=1)
        return master.columns, blend.weights

    def _ascend(self, dual: _Dual, start: np.ndarray | None) -> None:
        ascent = Ascent(dual.lp, start)
        for _ in range(min(_ASCENT_PASSES, (self.max_passes or MAX_PASSES) // 2)):
            ascent.advance(dual.probe(ascent.prices)[1])
            if ascent.spread < _ASCENT_SPREAD or ascent.runaway:
                break
        if not self.exact and not ascent.runaway:
            # Its values are no bounds, so none of them may move the centre from here.
            dual.prices, dual.bound = ascent.prices, np.inf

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
