"""Random problems in the metric language, against the same linear programme built by hand."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import linprog

from cpmlc import Cells, DecisionProblem, InfeasibleError

CLASSES = ["a", "b", "c"]
SETS = [set(members) for size in (1, 2, 3) for members in combinations(range(3), size)]
HOLDS = np.array([[true in members for true in range(3)] for members in SETS], dtype=float)
CELLS, GROUPS = 14, np.arange(14) % 2
STEP = 1e-5


@dataclass
class Statement:
    """``low <= top · z / bottom · z <= high``, where z holds each cell's shares of the options."""

    text: str
    top: np.ndarray
    bottom: np.ndarray
    low: float | None = None
    high: float | None = None

    def rows(self, shift=0.0):
        """With the bound loosened or, where there are two, with both raised."""
        lowered = shift if self.high is not None else -shift
        if self.high is not None:
            yield self.top - (self.high + shift) * self.bottom
        if self.low is not None:
            yield (self.low + lowered) * self.bottom - self.top


class Draw:
    """Masses, and terms as coefficients of z, each written out from its definition."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.masses = self.random.dirichlet(np.full(CELLS * 3, 0.5)).reshape(CELLS, 3)
        self.one = self.masses @ np.ones((3, len(SETS)))
        self.cells = Cells.from_masses(self.masses, GROUPS)
        self.witness = self.random.dirichlet(np.full(len(SETS), 0.3), CELLS)

    def _pick(self):
        suffix, group = [("", None), ("", None), ("[0]", 0), ("[1]", 1)][self.random.integers(4)]
        masses = self.masses if group is None else self.masses * (group == GROUPS)[:, None]
        return suffix, masses / masses.sum(), *self.random.permutation(3)[:2]

    def term(self):
        suffix, w, i, j = self._pick()
        option, everyone = np.eye(len(SETS)), w.sum(axis=1)
        c, d = CLASSES[i], CLASSES[j]
        terms = {
            "error": w @ (1 - HOLDS).T,
            "reject": np.outer(everyone, option[6]),
            "accuracy": w @ option[:3],
            "size": np.outer(everyone, HOLDS.sum(axis=1)),
            f"recall({c})": np.outer(w[:, i], option[i]) / w[:, i].sum(),
            f"miss({c})": np.outer(w[:, i], 1 - HOLDS[:, i]) / w[:, i].sum(),
            f"fpr({c})": np.outer(everyone - w[:, i], option[i]) / (1 - w[:, i].sum()),
            f"rate({{{c}, {d}}})": np.outer(everyone, option[SETS.index({i, j})]),
            f"P(decide={c}, true={d})": np.outer(w[:, j], option[i]),
            f"P(decide=({c}, reject) | true={d})": np.outer(w[:, j], option[i] + option[6])
            / w[:, j].sum(),
        }
        text = self.random.choice(list(terms))
        return text + suffix, terms[text]

    def ratio(self):
        suffix, w, i, j = self._pick()
        option, everyone = np.eye(len(SETS)), w.sum(axis=1)
        c, d = CLASSES[i], CLASSES[j]
        hits, chosen = np.outer(w[:, i], option[i]), np.outer(everyone, option[i])
        ratios = {
            f"precision({c})": (hits, chosen),
            f"f1({c})": (2 * hits, chosen + w[:, [i]]),
            "selective_error": (w @ (1 - HOLDS).T, np.outer(everyone, 1 - option[6])),
            f"(recall({c}) / P(decide=({c}, {d}) | true={c}))": (
                hits,
                np.outer(w[:, i], option[i] + option[j]),
            ),
        }
        text = self.random.choice(list(ratios))
        return text + suffix, *ratios[text]

    def expression(self):
        (first, x), (second, y) = self.term(), self.term()
        factor = round(self.random.uniform(0.1, 2), 2)
        choices = [(first, x), (f"{first} - {factor} * {second}", x - factor * y)]
        return choices[self.random.integers(2)]

    def statement(self, reach):
        """A constraint whose bound lies within ``reach`` of the witness's value."""
        text, top, bottom = (
            self.ratio() if self.random.random() < 0.35 else (*self.expression(), self.one)
        )
        value = (top * self.witness).sum() / (bottom * self.witness).sum()
        at = round(float(value + self.random.uniform(-reach, reach)), 6)
        low, high = round(at - 0.02, 6), round(at + 0.02, 6)
        forms = [
            (f"{text} <= {high}", None, high),
            (f"{low} <= {text}", low, None),
            (f"{text} == {at}", at, at),
            (f"{low} <= {text} <= {high}", low, high),
            (f"abs({text} - {at}) <= 0.02", low, high),
        ]
        text, lower, upper = forms[self.random.integers(len(forms))]
        return Statement(text, top, bottom, lower, upper)


def least(pieces, rows, per=None):
    """The least of the largest piece, over shares z with ``row · z <= 0``; None if there are none.

    With ``per``, the pieces are divided by ``per · z``: z is scaled so that this is 1.
    """
    count = CELLS * len(SETS)
    # The variables are z, its scale, and the value.
    above = [[*row.ravel(), 0, 0] for row in rows] + [[*x.ravel(), 0, -1] for x in pieces]
    sums = np.c_[np.kron(np.eye(CELLS), np.ones(len(SETS))), -np.ones(CELLS), np.zeros(CELLS)]
    unit = [*np.zeros(count), 1, 0] if per is None else [*per.ravel(), 0, 0]
    return linprog(
        [*np.zeros(count + 1), 1],
        1e3 * np.array(above),
        np.zeros(len(above)),
        [*sums, unit],
        [*np.zeros(CELLS), 1],
        [(0, None)] * (count + 1) + [(None, None)],
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    ).fun


def random_problem(seed, reach=0.0):
    """A problem, its cells, its constraints, and its least cost by hand as bounds shift."""
    draw = Draw(seed)
    statements = [draw.statement(reach) for _ in range(draw.random.integers(1, 5))]
    (first, x), (second, y) = draw.expression(), draw.expression()
    error, per = draw.masses @ (1 - HOLDS).T, None
    if seed % 4 == 0:
        objective, pieces = {"minimize": f"error + 0.3 * ({first})"}, [error + 0.3 * x]
    elif seed % 4 == 1:
        objective, pieces = {"maximize": f"{first} - 2 * error"}, [2 * error - x]
    elif seed % 4 == 2:
        objective, pieces = {"minimize": f"max({first}, {second})"}, [x, y]
    else:
        text, top, per = draw.ratio()
        objective, pieces = {"maximize": text}, [-top]

    def by_hand(shifts=()):
        moved = dict(shifts)
        rows = [row for k, s in enumerate(statements) for row in s.rows(moved.get(k, 0.0))]
        return least(pieces, rows, per)

    subject_to = {str(k): statement.text for k, statement in enumerate(statements)}
    problem = DecisionProblem(CLASSES, "subsets", subject_to=subject_to, **objective)
    return problem, draw, statements, by_hand


def cost_of(problem, solution):
    return solution.objective * (-1 if problem.goals.sense == "maximize" else 1)


@pytest.mark.parametrize("seed", range(48))
def test_the_optimum_is_that_of_the_programme_built_by_hand(seed):
    problem, draw, statements, by_hand = random_problem(seed, reach=0.15 * (seed % 4 != 3))
    solver = "lp" if seed % 5 == 0 else "decomposition"
    if (expected := by_hand()) is None:
        with pytest.raises(InfeasibleError):
            problem.solve(draw.cells, solver)
        return
    solution = problem.solve(draw.cells, solver)
    assert solution.status == "optimal"
    assert cost_of(problem, solution) == pytest.approx(expected, abs=1e-7)
    shares = solution.rule.distribution(draw.masses, GROUPS)
    assert max((row * shares).sum() for s in statements for row in s.rows()) < 1e-8


@pytest.mark.parametrize("seed", range(100, 140))
def test_each_multiplier_lies_between_the_slopes_of_the_optimum(seed):
    problem, draw, statements, by_hand = random_problem(seed)
    multipliers = problem.solve(draw.cells).multipliers
    here = by_hand()
    for k in range(len(statements)):
        before, after = by_hand({k: -STEP}), by_hand({k: STEP})
        left = np.inf if before is None else (before - here) / STEP
        right = -np.inf if after is None else (here - after) / STEP
        # With ratios the optimum is curved, so a finite step is a little off.
        margin = 1e-4 + 2e-3 * abs(multipliers[str(k)])
        assert min(left, right) - margin <= multipliers[str(k)] <= max(left, right) + margin


@pytest.mark.parametrize("seed", range(200, 224))
def test_the_equivalent_costs_give_the_same_partition_without_constraints(seed):
    problem, draw, _, _ = random_problem(seed)
    solution = problem.solve(draw.cells)
    shares = solution.rule.distribution(draw.masses, GROUPS)
    for group, costs in enumerate(solution.equivalent_costs):
        masses, own = draw.masses[group == GROUPS], shares[group == GROUPS]
        free = DecisionProblem(CLASSES, "subsets", cost=costs).solve(Cells.from_masses(masses))
        prices = masses @ costs.T
        assert (own * prices).sum() == pytest.approx(free.objective * masses.sum(), abs=1e-7)
        cheapest, second = np.sort(prices)[:, :2].T
        untied = second - cheapest > 1e-6
        assert own[untied] == pytest.approx(free.rule.distribution(masses)[untied], abs=1e-6)
