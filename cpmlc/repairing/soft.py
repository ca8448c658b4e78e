"""Rules that a row may break at a cost, and how such costs are learned.

This is weighted partial MaxSAT with the soft rules among its soft constraints::

    minimise    Σ cost of each change + Σ cost[k] r[k]
    subject to  the hard rules,  and  soft rule k or r[k]  for each k

where r[k] is the rule's relaxation variable.

References
----------
Li and Manyà (2009). MaxSAT, hard and soft constraints. In Handbook of Satisfiability.
Minoux (1978). Accelerated greedy algorithms for maximizing submodular set functions. Optimization
Techniques.
"""

import heapq
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InfeasibleError, InputError, SolverError
from cpmlc.files.text import FilePath
from cpmlc.logic.columns import aligned
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.formula import Formula, spelled_out
from cpmlc.logic.rule import Rule
from cpmlc.logic.rules import RuleSet, RulesLike, as_rule_set
from cpmlc.ranking import losses
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.arguments import MAX_WEIGHT, SWAPS, PerLabel
from cpmlc.repairing.auto import best_sets
from cpmlc.repairing.repair import task_for
from cpmlc.repairing.swaps.rows import partitioned
from cpmlc.repairing.task import Task
from cpmlc.validation import Matrix, dense, one_of, read_sets

if TYPE_CHECKING:
    from scipy.sparse import csr_array

RankingLoss = Callable[[NDArray[np.bool_], Rankings], np.ndarray]
# The loss of each of some rows, if it is given these sets.
Loss = Callable[[NDArray[np.intp], NDArray[np.bool_]], NDArray[np.float64]]

LOSSES: dict[str, RankingLoss] = {
    "errors": lambda truth, rankings: (truth != rankings.relevant).sum(axis=1),
    "wrong_set": lambda truth, rankings: (truth != rankings.relevant).any(axis=1),
    "error_set_size": losses.error_set_size,
    "margin": losses.margin_loss,
    "average_precision": losses.average_precision_loss,
}

SoftRule = TypeVar("SoftRule", bound=str | Formula | Rule)

_ALL = slice(None)


_DECIMALS = 9  # Differences of value that agree this far are taken as tied.


@dataclass(frozen=True, eq=False)
class SoftRepair:
    """What `SoftRules.repair` returns. Every row's answer is optimal.

    Attributes
    ----------
    relevant
        Rows × labels, boolean, in the container of the scores.
    rankings
        The chosen labels before the others, each side in the order of the scores.
    cost
        For each row, the cost of its changes and of the rules that it still breaks.
    broken
        A sparse boolean matrix, rows × soft rules, of those rules.
    """

    relevant: Any
    rankings: Rankings
    cost: NDArray[np.float64]
    broken: "csr_array"


class SoftRules:
    """Rules that a row may break at a cost, beside hard rules that it may not.

    A row gets the set for which the cost of its changes, as in `repair` by ``"likelihood"`` or
    ``"flips"``, and the costs of the rules that it breaks are least together.

    Parameters
    ----------
    costs
        From each rule, as text or as a formula, to the cost of breaking it.
    hard
        Rules that every row must obey.

    Attributes
    ----------
    rules, costs
        The soft rules as a `RuleSet`, and their costs in the same order.

    Examples
    --------
    >>> soft = SoftRules({"bird -> flies": 1.0})
    >>> soft.repair([[0.9, 0.4], [0.9, 0.1]], labels=["bird", "flies"]).relevant.tolist()
    [[True, True], [True, False]]
    """

    def __init__(
        self,
        costs: Mapping[SoftRule, float],
        hard: RulesLike = (),
    ) -> None:
        if not isinstance(costs, Mapping):
            raise InputError(
                "SoftRules takes a dict from rule to cost, such as {'a -> b': 1.5}; got "
                f"{type(costs).__name__}. SoftRules.learn finds the costs of a RuleSet."
            )
        priced = [(rule, cost) for rules, cost in costs.items() for rule in RuleSet([rules])]
        for rule, cost in priced:
            if not (isinstance(cost, Real) and 0 <= float(cost) <= MAX_WEIGHT):
                raise InputError(
                    f"The cost of {rule.name!r} must be finite and not negative; got {cost!r}. "
                    "A rule that must hold goes under hard=."
                )
        self.rules = RuleSet([rule for rule, _ in priced])
        self.costs = np.array([cost for _, cost in priced], float)
        self.hard = as_rule_set(hard)

    @classmethod
    def read(
        cls,
        path: FilePath,
        labels: Iterable[Hashable] | FilePath | None = None,
        derive: bool = False,
    ) -> "SoftRules":
        """Read weighted MaxSAT, in either form of WCNF. A clause's weight is its cost.

        Parameters
        ----------
        labels
            Names for the numbered variables: a list, or a file with one a line. By default, those
            that ``model.save`` wrote, or else the numbers.
        derive
            Take the variables beyond ``labels`` as having no scores, instead of refusing them.
        """
        from cpmlc.logic.reading import read_weighted_rules

        data, weights = read_weighted_rules(path, labels, derive)
        costs: dict[Rule, float] = {}
        for rule, weight in zip(data.rules, weights, strict=True):
            costs[rule] = costs.get(rule, 0.0) + weight
        soft = {rule: cost for rule, cost in costs.items() if cost < np.inf}
        hard = RuleSet([rule for rule in costs if rule not in soft], data.labels, data.derived)
        return SoftRules(soft, hard)

    @classmethod
    def learn(
        cls,
        scores: Matrix,
        y: Matrix,
        rules: RulesLike,
        hard: RulesLike = (),
        *,
        loss: str | RankingLoss = "errors",
        evidence: float = 2.0,
        labels: Iterable[Hashable] | None = None,
        threshold: PerLabel = 0.5,
        logits: bool = False,
    ) -> "SoftRules":
        """Keep those of the rules that lower a loss on held-out rows, each at its best cost.

        Parameters
        ----------
        scores, y
            Scores for rows that the classifier was not fitted on, and their true label sets.
        rules
            The candidates, for instance from `mine`. They may contradict each other.
        loss
            ``"errors"`` (wrong labels), ``"wrong_set"`` (any wrong label), ``"error_set_size"``,
            ``"margin"``, ``"average_precision"``, or a function of true sets and `Rankings` with a
            value per row.
        evidence
            By how many standard errors a rule must lower the loss. With 0, many rules get in that
            helped by chance.
        labels, threshold, logits
            As in `repair`. Use the same when the rules are applied.
        """
        if not (isinstance(evidence, Real) and float(evidence) >= 0):
            raise InputError(f"evidence must be a number from 0 up; got {evidence!r}.")
        candidates, hard = as_rule_set(rules), as_rule_set(hard)
        task = _posed(scores, hard, candidates, labels, threshold, logits)
        chosen = select(
            [rule.formula for rule in candidates],
            [rule.formula for rule in hard],
            task.bound.labels,
            _gains(task),
            _loss(loss, task, y),
            evidence,
        )
        costs = {}
        for at, cost, saving, rows in chosen:
            effect = f"saves {saving:,.4g} on {rows:,} of {len(task):,} held-out rows"
            costs[replace(candidates[at], comment=effect)] = cost
        soft = cls(costs, hard)
        soft.rules = RuleSet(
            soft.rules, candidates.column_order or (), candidates.derived, candidates.aliases
        )
        return soft

    def repair(
        self,
        scores: Matrix,
        labels: Iterable[Hashable] | None = None,
        *,
        threshold: PerLabel = 0.5,
        logits: bool = False,
        n_jobs: int | None = None,
    ) -> SoftRepair:
        """The cheapest set for each row. The arguments are those of `repair`."""
        task = _posed(scores, self.hard, self.rules, labels, threshold, logits)
        formulas = [rule.formula for rule in task.bound.rules]
        costs = np.concatenate([np.full(len(self.hard), np.inf), self.costs])
        sets, _ = best_relaxed(formulas, costs, task.bound.labels, _gains(task), n_jobs)
        broken = task.bound.broken(sets)
        if broken[:, : len(self.hard)].nnz:
            raise SolverError("A repair broke a hard rule. This is a fault of cpmlc.")
        broken, chosen = broken[:, len(self.hard) :], sets[:, : task.bound.columns]
        return SoftRepair(
            task.predictions.like_source(chosen),
            partitioned(_orders(task), chosen).named(task.predictions.names),
            task.batch(_ALL).cost_of(sets) + broken @ self.costs,
            broken,
        )

    def __len__(self) -> int:
        return len(self.rules)

    def __str__(self) -> str:
        return "\n".join(
            f"{rule}  # cost {cost:.3g}" + (f", {rule.comment}" if rule.comment else "")
            for rule, cost in zip(self.rules, self.costs, strict=True)
        )

    def __repr__(self) -> str:
        return f"<SoftRules: {len(self):,} soft, {len(self.hard):,} hard>"


def _posed(
    scores: Matrix,
    hard: RuleSet,
    soft: RuleSet,
    labels: Iterable[Hashable] | None,
    threshold: PerLabel,
    logits: bool,
) -> Task:
    task = task_for(scores, hard + soft, labels=labels, threshold=threshold, logits=logits)
    if task.objective in SWAPS:
        raise InputError(
            f"Soft rules need scores or label sets, not {task.predictions.kind}. For pairwise "
            "votes, pass each label's votes less the calibration label's, with logits=True."
        )
    if hard:
        require_satisfiable(hard.bind(task.bound.labels))
    return task


def _gains(task: Task) -> NDArray[np.float64]:
    batch = task.batch(_ALL)
    return np.where(batch.start, batch.costs, -batch.costs)


def _orders(task: Task) -> NDArray[np.intp]:
    rankings = task.rankings(_ALL)
    if rankings is None:
        return np.argsort(~task.start(_ALL)[:, : task.bound.columns], axis=1, stable=True)
    return rankings.order


def _loss(loss: str | RankingLoss, task: Task, y: Matrix) -> Loss:
    measure = loss if callable(loss) else LOSSES[one_of(list(LOSSES), loss, "loss")]
    table = read_sets(y, "y")
    if table.values.shape != (shape := task.predictions.values.shape):
        raise InputError(f"y must have the shape of the scores, {shape}; got {table.values.shape}.")
    truth, orders = dense(aligned(table, "y", task.predictions, task.bound)), _orders(task)

    def of_rows(rows: NDArray[np.intp], sets: NDArray[np.bool_]) -> NDArray[np.float64]:
        rankings = partitioned(orders[rows], sets[:, : shape[1]])
        values = np.asarray(measure(truth[rows], rankings), float)
        if values.shape != rows.shape:
            raise InputError("A loss must return one number for each row, not their mean.")
        return values

    return of_rows


class SelectedRule(NamedTuple):
    """A candidate, its cost, and the loss that this saves in all by changing so many rows."""

    candidate: int
    cost: float
    saving: float
    rows: int


def select(
    candidates: Sequence[Formula],
    hard: Sequence[Formula],
    labels: Sequence[str],
    gains: NDArray[np.float64],
    loss: Loss,
    evidence: float,
) -> list[SelectedRule]:
    """Lazy greedy selection of the candidates that help, each priced after the earlier ones.

    With the other costs given, a row that breaks a rule has two possible answers: its present set,
    and the best set that obeys the rule. It changes over where the rule's cost passes the
    difference of their values. So one repair of those rows gives the loss at every cost, and the
    best cost exactly.
    """
    model = _RulesInForce(hard, labels, gains, loss)
    # A saving seldom grows as other rules are added, so only the leader is measured again.
    queue = [(-np.inf, at) for at in range(len(candidates))]
    chosen = []
    while queue:
        _, at = heapq.heappop(queue)
        if (best := best_cost(*model.effects(candidates[at]), evidence)) is None:
            continue
        choice = SelectedRule(at, *best)
        if queue and -queue[0][0] > choice.saving:
            heapq.heappush(queue, (-choice.saving, at))
        else:
            model.add(candidates[at], choice.cost)
            chosen.append(choice)
    return chosen


def best_cost(
    prices: NDArray[np.float64], savings: NDArray[np.float64], evidence: float
) -> tuple[float, float, int] | None:
    """The cost that saves most, with that saving and the rows changed; None if no cost helps.

    A row obeys the rule, and makes its saving, at any cost above its price. A cost counts only if
    the savings' sum is ``evidence`` standard errors above zero.
    """
    steps, step_of = np.unique(prices.round(_DECIMALS), return_inverse=True)
    totals, squares, rows = (
        np.bincount(step_of, terms).cumsum() for terms in (savings, savings**2, None)
    )
    helps = (totals.round(_DECIMALS) > 0) & (totals >= evidence * np.sqrt(squares))
    if not helps.any():
        return None
    best = np.where(helps, totals, 0).argmax()
    following = steps[best + 1] if best + 1 < len(steps) else steps[best] + 1
    return float(steps[best] + following) / 2, float(totals[best]), int(rows[best])


class _RulesInForce:
    """The rules in force, with each row's best set under them and its value."""

    def __init__(
        self, hard: Sequence[Formula], labels: Sequence[str], gains: NDArray[np.float64], loss: Loss
    ) -> None:
        self.formulas, self.costs = list(hard), np.full(len(hard), np.inf)
        self.labels, self.gains, self.loss = labels, gains, loss
        self.sets, self.values = best_relaxed(self.formulas, self.costs, labels, gains)

    def effects(self, rule: Formula) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For each row that breaks a rule: the value that obeying gives up, and the loss saved."""
        nothing = np.empty(0), np.empty(0)
        if not (rows := self._breaking(rule)).size:
            return nothing
        try:
            sets, values = self._with(rule, np.inf, rows)
        except InfeasibleError:
            return nothing
        return self.values[rows] - values, self.loss(rows, self.sets[rows]) - self.loss(rows, sets)

    def add(self, rule: Formula, cost: float) -> None:
        rows = self._breaking(rule)
        self.sets[rows], self.values[rows] = self._with(rule, cost, rows)
        self.formulas.append(rule)
        self.costs = np.append(self.costs, cost)

    def _breaking(self, rule: Formula) -> NDArray[np.intp]:
        return np.flatnonzero(~RuleSet([rule]).bind(self.labels).valid(self.sets))

    def _with(
        self, rule: Formula, cost: float, rows: NDArray[np.intp]
    ) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
        formulas, costs = [*self.formulas, rule], np.append(self.costs, cost)
        return best_relaxed(formulas, costs, self.labels, self.gains[rows], n_jobs=1)


def best_relaxed(
    formulas: Sequence[Formula],
    costs: NDArray[np.float64],
    labels: Sequence[str],
    gains: NDArray[np.float64],
    n_jobs: int | None = None,
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """For each row, the set whose gains less the costs of its broken rules are most, and that sum.

    A rule of infinite cost is never broken. Each other one gets a relaxation variable: a further
    label that excuses it, at its cost. ``gains`` is rows × labels.
    """
    soft = np.flatnonzero(np.isfinite(costs))
    relaxers = {at: f"\0relaxes {at}" for at in soft.tolist()}
    # A pattern must not come to stand for the relaxation variables too.
    rules = [spelled_out(formula, labels) for formula in formulas]
    for at, relaxer in relaxers.items():
        rules[at] |= relaxer
    gains = np.hstack([gains, np.broadcast_to(-costs[soft], (len(gains), len(soft)))])
    bound = RuleSet(rules).bind([*labels, *relaxers.values()])
    sets = best_sets(bound, gains, n_jobs, compiles=False)
    return sets[:, : len(labels)], gains.sum(axis=1, where=sets)
