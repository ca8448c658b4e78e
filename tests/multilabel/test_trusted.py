"""Multi-label problems on trusted scores, against an LP over every valid set of every row."""

import numpy as np
import pytest
from scipy.optimize import linprog

from cpmlc import InfeasibleError, MultilabelProblem, RuleSet
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.multilabel import pricing as oracle
from cpmlc.multilabel.pricing import SetChooser
from tests.logic.oracles import NAMES, all_sets, random_formula, truth_table


def valid_rules(rng):
    """Random rules and the label sets that they allow, which are at least eight."""
    while True:
        rules = RuleSet({f"r{n}": random_formula(rng, depth=2) for n in range(3)})
        if len(sets := all_sets()[truth_table(rules).all(axis=1)]) >= 8:
            return rules, sets


class WholeLp:
    """A variable for the share of each row that gets each valid set. Terms are rows × sets."""

    def __init__(self, scores, sets, weights):
        self.p, self.sets, self.w = scores, sets.astype(float), weights / weights.sum()
        self.size = np.outer(self.w, sets.sum(axis=1))
        self.hits = self.w[:, None] * (scores @ self.sets.T)
        self.present = self.w @ scores.sum(axis=1)
        self.errors = self.size - 2 * self.hits + (self.w * scores.sum(axis=1))[:, None]

    def chosen(self, label, share=1.0):
        return np.outer(self.w * share, self.sets[:, label])

    def given(self, label, share):
        return self.chosen(label, share) / (self.w @ share)

    def least(self, objective, rows, bounds):
        one_each = np.kron(np.eye(len(self.p)), np.ones(len(self.sets)))
        upper = [row.ravel() for row in rows]
        return linprog(objective.ravel(), upper, bounds, one_each, np.ones(len(self.p))).fun


def random_case(seed):
    rng = np.random.default_rng(seed)
    rules, sets = valid_rules(rng)
    scores = rng.random((14, 6)) ** 2
    if seed % 2:  # Ties, and certain labels.
        scores = np.vstack([np.round(scores[2:] * 3) / 3, np.full((2, 6), 0.5)])
    weights, groups = rng.integers(1, 4, 14).astype(float), np.arange(14) % 2
    lp = WholeLp(scores, sets, weights)
    low, high = rng.uniform(0.3, 0.8, 3), rng.uniform(0.2, 0.9, 2)
    size, pooled = rng.uniform(2, 4), rng.uniform(0.2, 0.5)
    constraints = {
        f"recall(a) >= {low[0]}": (-lp.given(0, scores[:, 0]), -low[0]),
        f"recall(b)[1] >= {low[1]}": (-lp.given(1, scores[:, 1] * groups), -low[1]),
        f"recall >= {low[2]}": (-lp.hits / lp.present, -low[2]),
        f"fpr(c) <= {high[0]}": (lp.given(2, 1 - scores[:, 2]), high[0]),
        f"rate(d)[0] <= {high[1]}": (lp.given(3, 1.0 - groups), high[1]),
        f"size <= {size}": (lp.size, size),
        f"precision >= {pooled}": (pooled * lp.size - lp.hits, 0),
        "precision(e) >= 0.4": (lp.chosen(4, 0.4 - scores[:, 4]), 0),
    }
    kept = {text: row for text, row in constraints.items() if rng.random() < 0.6}
    kept = kept or dict([constraints.popitem()])
    return rules, scores, {"groups": groups, "sample_weight": weights}, lp, kept


def test_the_optimum_and_each_conflict_equal_the_whole_lp():
    outcomes = []
    for seed in range(40):
        rules, scores, rows, lp, kept = random_case(seed)
        problem = MultilabelProblem(rules, subject_to=list(kept), labels=NAMES)
        expected = lp.least(lp.errors, *zip(*kept.values(), strict=True))
        outcomes.append(expected is None)
        if expected is None:
            with pytest.raises(InfeasibleError) as refusal:
                problem.solve(scores, **rows)
            conflict = [kept[name] for name in refusal.value.conflict]
            assert lp.least(lp.errors, *zip(*conflict, strict=True)) is None
            for fewer in (conflict[:k] + conflict[k + 1 :] for k in range(len(conflict))):
                assert not fewer or lp.least(lp.errors, *zip(*fewer, strict=True)) is not None
            continue
        solution = problem.solve(scores, **rows)
        assert solution.status == "optimal"
        assert solution.objective == pytest.approx(expected, abs=1e-7)
        chances = solution.rule.distribution(scores, rows["groups"])
        errors = lp.w @ (chances * (1 - scores) + (1 - chances) * scores).sum(axis=1)
        assert errors == pytest.approx(expected, abs=1e-7)
        decided = solution.rule.decide(scores, rows["groups"])
        assert all((lp.sets == row).all(axis=1).any() for row in decided)
    assert 5 < sum(outcomes) < 30


@pytest.mark.parametrize("seed", range(6))
def test_no_mixture_of_valid_sets_has_a_higher_micro_f1(seed):
    rules, scores, rows, lp, _ = random_case(seed)
    problem = MultilabelProblem(rules, maximize="f1", subject_to="size <= 4.5", labels=NAMES)
    solution = problem.solve(scores, **rows)
    f1 = solution.objective
    shortfall = lp.least(f1 * lp.size - 2 * lp.hits, [lp.size], [4.5]) + f1 * lp.present
    assert (solution.status, shortfall) == ("optimal", pytest.approx(0, abs=1e-7))


def test_each_label_may_have_its_own_costs():
    rules, scores, _, lp, _ = random_case(0)
    costs = np.ones((6, 2))
    costs[0], costs[2] = (1, 9), (4, 4)
    wrong = ((1 - scores) * costs[:, 0]) @ lp.sets.T + (scores * costs[:, 1]) @ (1 - lp.sets.T)
    for cost in (costs, {"c": 4, "a": [1, 9]}):
        solution = MultilabelProblem(rules, cost=cost, labels=NAMES).solve(scores)
        assert solution.objective == pytest.approx(wrong.min(axis=1).mean())


def test_a_multiplier_is_the_slope_of_the_optimum():
    scores = np.random.default_rng(0).random((60, 3)) ** 2
    problem = MultilabelProblem("a -> b", subject_to="recall(a) >= 0.8", labels=["a", "b", "c"])
    curve = problem.tradeoff(scores, bounds=[0.79, 0.8, 0.81])
    left, right = np.diff(curve.objectives) / 0.01
    assert 0 < left <= curve.multipliers[1] + 1e-6 <= right + 2e-6


@pytest.mark.parametrize("steps", [1000, 4], ids=["distinct scores", "tied scores"])
def test_settling_rows_gives_the_table_of_repairing_all(steps, monkeypatch):
    rng = np.random.default_rng(steps)
    rules, _ = valid_rules(rng)
    scores = rng.integers(steps + 1, size=(2000, 6)) / steps
    chooser = SetChooser.of(rules.bind(NAMES), scores, rng.integers(2, size=2000))
    masses, centre = rng.random((2000, 6, 2)), np.tile(1 - np.eye(2), (12, 1, 1))
    repaired, best = [], SetChooser.best
    monkeypatch.setattr(SetChooser, "best", lambda *x: repaired.append(len(x[2])) or best(*x))
    settling, counts = oracle.RepairOracle(chooser, masses), []
    for call in range(60):
        costs = centre + rng.normal(size=centre.shape) * 0.7 ** (call % 40) * (call % 7 > 0)
        table = settling(costs)
        counts.append(repaired[-1])
        np.testing.assert_allclose(table, oracle.RepairOracle(chooser, masses)(costs), rtol=1e-12)
    assert min(counts) < 2000


@pytest.mark.parametrize("seed", range(4))
def test_the_boxstep_over_parts_of_rows_reaches_the_optimum_by_itself(seed, monkeypatch):
    """Two of the labels have no column, and so tie the rules that name them together."""
    rng = np.random.default_rng(seed)
    rules, sets = valid_rules(rng)
    columns = 6 - 2 * (seed % 2)
    scores, sets = rng.random((150, columns)) ** 2, np.unique(sets[:, :columns], axis=0)
    lp = WholeLp(scores, sets, np.ones(150))
    recalls = [lp.given(at, scores[:, at]) for at in range(columns)]
    floors = [0.95 * own.mean(axis=1).sum() for own in recalls]
    bounds = [f"recall({name}) >= {floor}" for name, floor in zip(NAMES, floors, strict=False)]
    rules = RuleSet(rules) + [f"{name} or not {name}" for name in NAMES[columns:6]]  # For patterns.
    problem = MultilabelProblem(rules, subject_to=bounds, labels=NAMES[:columns], derive=True)
    monkeypatch.delattr(ColumnGeneration, "_by_generation")
    solution = problem.solve(scores)
    expected = lp.least(lp.errors, np.negative(recalls), np.negative(floors))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(expected, abs=1e-7))
