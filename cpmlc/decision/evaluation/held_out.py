"""How a rule does on labelled rows, with intervals. The rows may come a chunk at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from math import inf, isnan, nan, prod
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from cpmlc.decision.evaluation.estimands import Estimand, require_room
from cpmlc.decision.evaluation.rates import Observations, Sampling, Sums
from cpmlc.decision.modelling.constraint_results import FEASIBLE_WITHIN
from cpmlc.decision.modelling.problem_data import Axes, ProblemData, Quantity, uniform_table
from cpmlc.decision.modelling.terms import provisional_masses
from cpmlc.decision.promise import checked_confidence
from cpmlc.decision.quantities import widened
from cpmlc.errors import InputError, listing
from cpmlc.reporting import MOST_LINES, Page, Reported, Table, json_ready, number
from cpmlc.validation import FloatArray, IntArray, numbers, prior_weights, row_keys, row_weights

if TYPE_CHECKING:
    import pandas as pd

# The objective's key among the names of the constraints.
_OBJECTIVE = None


@dataclass(frozen=True)
class Estimate:
    """A value on the rows, and a confidence interval for the population's.

    Attributes
    ----------
    value
        NaN where there are no rows to measure it on.
    low, high
        The ends of the interval.
    lower, upper
        The constraint's bounds, infinite where there is none.
    unmeasured
        Whether it counts a class or a group of which there are no rows.
    """

    value: float
    low: float
    high: float
    lower: float = -inf
    upper: float = inf
    unmeasured: bool = False

    @property
    def met(self) -> bool:
        """Whether these rows measure the value, and it is not beyond a bound."""
        return not (self.unmeasured or self.missed)

    @property
    def missed(self) -> bool:
        """Whether the value on these rows is beyond a bound."""
        rounding = FEASIBLE_WITHIN * abs(self.value) + 1e-12
        return self.value < self.lower - rounding or self.value > self.upper + rounding

    @property
    def verdict(self) -> str:
        """``"holds"`` or ``"broken"`` where the whole interval says so, else ``"unclear"``."""
        if self.lower <= self.low and self.high <= self.upper:
            return "holds"
        return "broken" if self.high < self.lower or self.low > self.upper else "unclear"


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Reported):
    """A rule's objective and constraints on labelled rows. Print it for a report.

    Values are averaged over the rule's own draws. Each interval holds with probability
    ``confidence`` by itself, if the rows, or their clusters, are independent draws that the rule
    was not fitted to. Where the rule has priors, every figure is for those shares of the classes.

    Attributes
    ----------
    confusion
        Options × classes: the joint probabilities. With groups, one table for each.
    weighted
        Whether the weights were unequal, which makes the intervals approximate.
    quantities
        Those that multiply a term, whose interval is then approximate too.
    """

    rows: int
    confidence: float
    goal: str
    objective: Estimate
    constraints: dict[str, Estimate]
    confusion: FloatArray
    weighted: bool
    quantities: tuple[str, ...] = ()

    @property
    def feasible(self) -> bool:
        """Whether every constraint is met on these rows."""
        return all(estimate.met for estimate in self.constraints.values())

    @property
    def values(self) -> dict[str, float]:
        """The value of each constraint's expression."""
        return {name: estimate.value for name, estimate in self.constraints.items()}

    def to_frame(self) -> "pd.DataFrame":
        """The constraints as a table, with a row for each."""
        import pandas as pd

        rows = [vars(x) | {"met": x.met, "verdict": x.verdict} for x in self.constraints.values()]
        return pd.DataFrame(rows, pd.Index(list(self.constraints), name="constraint"))

    def to_dict(self) -> dict[str, object]:
        """The report as plain data, ready for JSON."""
        return {
            "rows": self.rows,
            "confidence": self.confidence,
            "feasible": self.feasible,
            "objective": {
                key: json_ready(getattr(self.objective, key)) for key in ("value", "low", "high")
            },
            "constraints": {
                name: {key: json_ready(value) for key, value in vars(estimate).items()}
                | {
                    "met": estimate.met,
                    "verdict": estimate.verdict,
                }
                for name, estimate in self.constraints.items()
            },
            "confusion": self.confusion.tolist(),
        }

    def _page(self) -> Page:
        interval = f"{100 * self.confidence:g}% interval"
        page: Page = [
            f"On {self.rows:,} labelled rows: {self.goal} = {number(self.objective.value, 4)} "
            f"({interval} {_span(self.objective)})."
        ]
        by_need = sorted(self.constraints.items(), key=lambda item: item[1].met)
        shown = {name for name, _ in by_need[:MOST_LINES]}
        lines = [
            [name, number(x.value, 4), _span(x), _on_rows(x), x.verdict]
            for name, x in self.constraints.items()
            if name in shown
        ]
        if lines:
            page.append(Table(["constraint", "value", interval, "these rows", "population"], lines))
        if len(by_need) > len(shown):
            page.append(f"{len(by_need) - len(shown):,} more are in .constraints, or under --json.")
        if self.weighted:
            page.append("The weights are unequal, so the intervals are approximate.")
        if self.quantities:
            page.append(
                f"Intervals of terms times {listing(self.quantities)} are normal approximations. "
                "They are too narrow where a few large rows make up much of the sum."
            )
        return page


class Outcomes(NamedTuple):
    """What a rule does with labelled rows. A row has one slot, or one for each label.

    Attributes
    ----------
    chances
        Rows × slots × options: the probability of each option.
    truth
        Rows × slots: the position of the true class.
    groups
        Each row's group as a position, or None.
    weights
        The rows' sample weights, on one scale in all chunks.
    clusters
        The id of each row's cluster, or None.
    amounts
        Rows × the problem's quantities, or None.
    """

    chances: FloatArray
    truth: IntArray
    groups: IntArray | None
    weights: FloatArray
    clusters: Sequence[str] | None = None
    amounts: FloatArray | None = None

    @classmethod
    def of(
        cls,
        chances: FloatArray,
        truth: IntArray,
        groups: IntArray | None,
        sample_weight: object,
        clusters: object = None,
    ) -> Self:
        """The outcomes, with a caller's sample weights and clusters checked."""
        ids = None if clusters is None else row_keys(clusters, len(truth), "clusters")
        if sample_weight is None:
            return cls(chances, truth, groups, np.ones(len(truth)), ids)
        row_weights(sample_weight, len(truth))
        return cls(chances, truth, groups, numbers(sample_weight, "sample_weight").ravel(), ids)


class Tally:
    """Adds up `Outcomes`. The answer does not depend on how they are cut into chunks.

    Parameters
    ----------
    programme_at
        The problem, given the masses of blocks × classes.
    axes
        The names along its table.
    priors
        The shares of the classes under which everything is measured; by default, the rows' own.
    """

    def __init__(
        self,
        programme_at: Callable[[FloatArray], ProblemData],
        axes: Axes,
        confidence: float = 0.95,
        priors: Sequence[float] | None = None,
    ) -> None:
        self._programme_at, self._axes, self._priors = programme_at, axes, priors
        self._confidence = checked_confidence(confidence)
        self._generator = np.random.default_rng(0)
        self._rows, self._lightest, self._heaviest = 0, inf, 0.0
        self._measures: dict[str | None, list[_Measure]] = {}
        # Under priors or in clusters, what a row adds is known only once all rows are.
        self._pending: list[tuple[IntArray, FloatArray, FloatArray, FloatArray | None]] = []
        self._clusters: list[str] = []

    def add(self, outcomes: Outcomes) -> None:
        """Count more rows."""
        chances, truth, groups, weights, clusters, amounts = outcomes
        if not len(truth):
            return
        if not self._rows:
            self._start(truth.shape[1], weights.max())
        weights = weights / self._unit
        self._rows += len(truth)
        self._lightest = min(self._lightest, weights.min())
        self._heaviest = max(self._heaviest, weights.max())
        self._weight += weights.sum()
        count, options, classes = self._table.shape
        blocks = self._layout[0 if groups is None else groups]
        if amounts is not None:
            amounts = amounts / list((self._axes.units or {}).values())
        for position, factors in enumerate(widened(weights[:, None], amounts).T):
            places = (blocks * classes + truth + position * self._sampling.classes).ravel()
            for option in range(options):
                masses = (chances[:, :, option] * factors[:, None]).ravel()
                totals = np.bincount(places, masses, count * classes)
                self._table[:, option] += totals.reshape(count, -1)
        # The exact intervals count whole rows, so they need one draw of the rule for each.
        passed, draws = np.cumsum(chances, axis=2), self._generator.random((len(truth), 1, 1))
        chosen = (passed[:, :, :-1] <= draws * passed[:, :, -1:]).sum(axis=2)
        chosen[:, self._axes.fractional] = 0
        entries, parts = (blocks * options + chosen) * classes + truth, chances[:, :, -1].copy()
        if self._priors is None and clusters is None:
            _observe(self._measures, entries, parts, weights, None, amounts)
        else:
            self._pending.append((entries, parts, weights, amounts))
            self._clusters += clusters or ()

    def result(self) -> Evaluation:
        """The evaluation on all rows so far."""
        if not self._rows:
            raise InputError("There are no rows to evaluate the rule on.")
        table, programme = self._table / self._weight, self._programme
        if self._pending:
            table = self._measure_pending(table)
        quantities: dict[str | None, Sequence[Quantity]] = {}
        if any(each.estimand is None for measures in self._measures.values() for each in measures):
            with suppress(InputError):  # A class or a group has no rows.
                quantities = _quantities(self._programme_at(table.sum(axis=1)))

        def estimate(name: str | None, largest: bool, lower: float, upper: float) -> Estimate:
            delta, measures = (1 - self._confidence) / 2, self._measures[name]
            # The largest of several is above a number if any is, so that end shares the delta.
            deltas = (delta / len(measures), delta)[:: 1 if largest else -1]
            pieces = [measure.interval(table, *deltas) for measure in measures]
            if any(measure.estimand is None for measure in measures) and quantities:
                pieces = [(quantity(table), -inf, inf) for quantity in quantities[name]]
            value, low, high = map(float, (np.fmax if largest else np.fmin).reduce(pieces))
            # A ratio of nothing chosen has a value once every option has a chance.
            spread = uniform_table(table)
            unmeasured = any(
                isnan(each.estimand.value(each.estimand.expected_sums(spread, 1)))
                if each.estimand
                else not quantities
                for each in measures
            )
            return Estimate(value + 0.0, low + 0.0, high + 0.0, lower, upper, unmeasured)

        firsts = {constraint.name: constraint.rows[0] for constraint in programme.constraints}
        return Evaluation(
            self._rows,
            self._confidence,
            programme.objective.goal,
            estimate(_OBJECTIVE, not programme.objective.maximize, -inf, inf),
            {name: estimate(name, x.upper < inf, x.lower, x.upper) for name, x in firsts.items()},
            table[..., : len(self._axes.classes)].reshape(self._axes.shape),
            bool(self._heaviest > self._lightest * (1 + 1e-9)),
            tuple(self._axes.units or ()),
        )

    def _start(self, slots: int, unit: float) -> None:
        """Rates count rows, so they can be set up before the masses of the classes are known."""
        (*outer, options, _), classes = self._axes.shape, len(self._axes.columns)
        blocks = prod(outer)
        shape, self._layout = (blocks, options, classes), np.arange(blocks).reshape(-1, slots)
        marginals = provisional_masses(blocks * classes).reshape(blocks, -1)
        self._programme = self._programme_at(marginals)
        # Weights count in a unit of their own size, so that their squares stay finite.
        self._table, self._weight, self._unit = np.zeros(shape), 0.0, unit
        quantities, fractional = len(self._axes.units or ()), self._axes.fractional
        self._sampling = Sampling(shape, self._layout, quantities=quantities, fractional=fractional)
        self._measures = _measures(self._programme, self._sampling)

    def _measure_pending(self, table: FloatArray) -> FloatArray:
        """Measure all rows at once. Returns their table, under the priors if there are any."""
        *columns, given = zip(*self._pending, strict=True)
        entries, parts, weights = map(np.concatenate, columns)
        amounts = np.concatenate(given) if self._axes.units else None
        class_weights = clusters = sizes = None
        if self._priors is not None:
            shares = table[self._layout[:, 0]].sum(axis=(0, 1))[: len(self._priors)]
            class_weights = prior_weights(self._priors, shares, self._axes.classes)
            table = table * np.resize(class_weights, table.shape[2])
        ids, codes = np.unique(self._clusters, return_inverse=True)
        if len(ids) < len(codes):
            clusters, weights = codes, weights / weights.mean()
            sizes = np.bincount(clusters, weights).astype(float)
        sampling = replace(self._sampling, class_weights=class_weights, cluster_sizes=sizes)
        self._measures = _measures(self._programme, sampling)
        _observe(self._measures, entries, parts, weights, clusters, amounts)
        return table


class _Measure:
    """The running sums of one quantity, under the rows' weights and under their squares."""

    def __init__(self, estimand: Estimand | None) -> None:
        self.estimand = estimand
        self._sums = np.zeros((2, len(estimand.rates) if estimand else 0, len(Sums._fields)))

    def add(self, plain: Observations, squared: Observations) -> None:
        if self.estimand is not None:
            self._sums += [self.estimand.sums(plain), self.estimand.sums(squared)]

    def interval(self, table: FloatArray, low_delta: float, high_delta: float) -> tuple[float, ...]:
        """The value under a table, and an interval that holds it."""
        if self.estimand is None:
            return nan, -inf, inf
        value = self.estimand.value(self.estimand.expected_sums(table, 1))
        # Unequal weights count as Kish's effective number of rows, for each rate apart.
        plain_sums, squared = self._sums
        d = Sums._fields.index("d")
        scales = np.divide(
            plain_sums[:, d], squared[:, d], np.ones(len(squared)), where=squared[:, d] > 0
        )
        sums = plain_sums * scales[:, None]
        low, high = self.estimand.lower(sums, low_delta), self.estimand.upper(sums, high_delta)
        return (value, low, high) if isnan(value) else (value, min(low, value), max(high, value))


def _measures(programme: ProblemData, sampling: Sampling) -> dict[str | None, list[_Measure]]:
    quantities = _quantities(programme)
    require_room([each for pieces in quantities.values() for each in pieces], sampling.shape)
    return {
        name: [_Measure(Estimand.of(piece, sampling)) for piece in pieces]
        for name, pieces in quantities.items()
    }


def _observe(
    measures: dict[str | None, list[_Measure]],
    entries: IntArray,
    parts: FloatArray,
    weights: FloatArray,
    clusters: IntArray | None,
    amounts: FloatArray | None,
) -> None:
    plain = Observations.of(entries, weights, clusters, amounts)
    # The sums of a cluster already show how uneven its weights are.
    squared = Observations.of(entries, weights**2, None, amounts) if clusters is None else plain
    plain, squared = plain._replace(parts=parts), squared._replace(parts=parts)
    for measure in chain.from_iterable(measures.values()):
        measure.add(plain, squared)


def _quantities(programme: ProblemData) -> dict[str | None, Sequence[Quantity]]:
    quantities: dict[str | None, Sequence[Quantity]] = {_OBJECTIVE: programme.objective.pieces}
    for constraint in programme.constraints:
        quantities[constraint.name] = [row.quantity for row in constraint.rows]
    return quantities


def _on_rows(estimate: Estimate) -> str:
    return "met" if estimate.met else "missed" if estimate.missed else "no rows"


def _span(estimate: Estimate) -> str:
    return f"{number(estimate.low, 4)} to {number(estimate.high, 4)}"
