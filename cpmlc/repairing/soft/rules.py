"""Rules that a row may break at a cost."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import InputError, SolverError
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.rules import RuleSet, as_rule_set
from cpmlc.ranking import losses
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.arguments import MAX_WEIGHT, SWAPS, aligned
from cpmlc.repairing.soft.selection import Loss, select
from cpmlc.repairing.soft.waivers import best_with_waivers
from cpmlc.repairing.task import Task, pose
from cpmlc.validation import dense, one_of, read_sets

RankingLoss = Callable[[NDArray[np.bool_], Rankings], NDArray[Any]]

LOSSES: dict[str, RankingLoss] = {
    "errors": lambda truth, rankings: (truth != rankings.relevant).sum(axis=1),
    "wrong_set": lambda truth, rankings: (truth != rankings.relevant).any(axis=1),
    "error_set_size": losses.error_set_size,
    "margin": losses.margin_loss,
    "average_precision": losses.average_precision_loss,
}

_ALL = slice(None)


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
    broken: Any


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

    def __init__(self, costs: Mapping[Any, float], hard: Any = ()) -> None:
        if not isinstance(costs, Mapping):
            raise InputError(
                "SoftRules takes a dict from rule to cost, such as {'a -> b': 1.5}; got "
                f"{type(costs).__name__}. SoftRules.learn finds the costs of a RuleSet."
            )
        priced = [(rule, cost) for rules, cost in costs.items() for rule in RuleSet(rules)]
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
    def learn(
        cls,
        scores: Any,
        y: Any,
        rules: Any,
        hard: Any = (),
        *,
        loss: str | RankingLoss = "errors",
        evidence: float = 2.0,
        labels: Iterable[Any] | None = None,
        threshold: Any = 0.5,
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
        scores: Any,
        labels: Iterable[Any] | None = None,
        *,
        threshold: Any = 0.5,
        logits: bool = False,
        n_jobs: int | None = None,
    ) -> SoftRepair:
        """The cheapest set for each row. The arguments are those of `repair`."""
        task = _posed(scores, self.hard, self.rules, labels, threshold, logits)
        formulas = [rule.formula for rule in task.bound.rules]
        costs = np.concatenate([np.full(len(self.hard), np.inf), self.costs])
        sets, _ = best_with_waivers(formulas, costs, task.bound.labels, _gains(task), n_jobs)
        broken = task.bound.broken(sets)
        if broken[:, : len(self.hard)].nnz:
            raise SolverError("A repair broke a hard rule. This is a fault of cpmlc.")
        broken, chosen = broken[:, len(self.hard) :], sets[:, : task.bound.columns]
        return SoftRepair(
            task.predictions.like_source(chosen),
            _split(_orders(task), chosen, task.predictions.names),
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
    scores: Any, hard: RuleSet, soft: RuleSet, labels: Any, threshold: Any, logits: bool
) -> Task:
    task = pose(scores, hard + soft, labels=labels, threshold=threshold, logits=logits)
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


def _split(orders: NDArray[np.intp], sets: NDArray[np.bool_], names: Any = None) -> Rankings:
    moves = np.argsort(~np.take_along_axis(sets, orders, 1), axis=1, stable=True)
    return Rankings(np.take_along_axis(orders, moves, 1), sets.sum(axis=1), names)


def _loss(loss: str | RankingLoss, task: Task, y: Any) -> Loss:
    measure = loss if callable(loss) else LOSSES[one_of(list(LOSSES), loss, "loss")]
    table = read_sets(y, "y")
    if table.values.shape != (shape := task.predictions.values.shape):
        raise InputError(f"y must have the shape of the scores, {shape}; got {table.values.shape}.")
    truth, orders = dense(aligned(table, "y", task.predictions, task.bound)), _orders(task)

    def of_rows(rows: NDArray[np.intp], sets: NDArray[np.bool_]) -> NDArray[np.float64]:
        rankings = _split(orders[rows], sets[:, : shape[1]])
        values = np.asarray(measure(truth[rows], rankings), float)
        if values.shape != rows.shape:
            raise InputError("A loss must return one number for each row, not their mean.")
        return values

    return of_rows
