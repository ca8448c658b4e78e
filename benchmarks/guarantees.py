"""How often ``confidence=0.95`` breaks its promise, and what it costs, on known densities.

Each draw is a fresh sample. The rule that it gives is measured on the population itself, as a fine
grid with exact masses. Usage: ``python -m benchmarks.guarantees [DRAWS] [JOB ...]``.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, softmax

from benchmarks.harness import markdown
from cpmlc import Cells, DecisionProblem, InfeasibleError, NoRuleFoundError

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Population:
    """Gaussian classes of unit variance. The classifier's log-odds are ``sharpness`` too large.

    ``means`` is groups × classes × coordinates, and ``priors`` groups × classes.
    """

    means: np.ndarray
    priors: np.ndarray
    sharpness: float = 1.0

    def draw(self, rows, generator):
        """Scores, classes and groups."""
        kinds = generator.choice(self.priors.size, rows, p=self.priors.ravel())
        groups, y = np.unravel_index(kinds, self.priors.shape)
        return self.scores(generator.normal(self.means[groups, y]), groups), y, groups

    def scores(self, x, groups):
        distances = ((x[:, None] - self.means[groups]) ** 2).sum(axis=2)
        return softmax(self.sharpness * (np.log(self.priors[groups]) - distances / 2), axis=1)

    @cached_property
    def grid(self):
        """The scores, exact masses and groups of small cells that cover the space."""
        count, _, dimensions = self.means.shape
        centres = np.linspace(-4.5, 6.5, {1: 20_000, 2: 300}[dimensions])
        edges = np.r_[-np.inf, (centres[1:] + centres[:-1]) / 2, np.inf]
        places = np.indices([count] + [len(centres)] * dimensions).reshape(1 + dimensions, -1)
        groups, masses = places[0], self.priors[places[0]]
        for axis, at in enumerate(places[1:]):
            means = self.means[groups, :, axis]
            masses = masses * (ndtr(edges[at + 1, None] - means) - ndtr(edges[at, None] - means))
        return self.scores(centres[places[1:].T], groups), masses, groups

    def table(self, distribution):
        """Groups × options × classes, given each cell's distribution over the options."""
        _, masses, groups = self.grid
        return np.array(
            [distribution[groups == g].T @ masses[groups == g] for g in np.unique(groups)]
        )


@dataclass(frozen=True)
class Job:
    """``judge`` maps the true table to the objective, and to whether every constraint holds."""

    population: Population
    rows: int
    problem: DecisionProblem
    judge: Callable[[np.ndarray], tuple[float, bool]]
    mapie: tuple[str, float] | None = None


def rates(table):
    """The probability of each option, given the class (and group)."""
    return table / table.sum(axis=-2, keepdims=True)


def judge_false_positives(table):
    fpr, recall = rates(table[0])[1]
    return recall, fpr <= 0.05


def judge_precision(table):
    return rates(table[0])[1, 1], table[0, 1, 1] >= 0.9 * table[0, 1].sum()


def judge_rejection(table):
    given, reject = rates(table[0]), table[0, 3].sum()
    misses = 1 - given[3] - given.diagonal()
    return 1 - table[0].trace(), (misses <= 0.05).all() and reject <= 0.35


def judge_groups(table):
    fprs, recalls = rates(table)[:, 1].T
    return table[:, 0, 1].sum() + table[:, 1, 0].sum(), (fprs <= 0.1).all() and np.ptp(
        recalls
    ) <= 0.1


TWO = Population(np.array([[[0.0], [2.0]]]), np.array([[0.8, 0.2]]))
THREE = Population(np.array([[[0, 0], [3.0, 0], [1.5, 2.6]]]), np.array([[0.5, 0.3, 0.2]]), 1.7)
GROUPS = Population(
    np.array([[[0.0], [2.2]], [[0.0], [1.5]]]), np.array([[0.39, 0.21], [0.28, 0.12]]), 1.4
)
JOBS = {
    "false-positives": Job(
        TWO,
        1_000,
        DecisionProblem([0, 1], maximize="recall(1)", subject_to=["fpr(1) <= 0.05"]),
        judge_false_positives,
        ("fpr", 0.05),
    ),
    "precision": Job(
        TWO,
        10_000,
        DecisionProblem([0, 1], maximize="recall(1)", subject_to=["precision(1) >= 0.9"]),
        judge_precision,
        ("precision", 0.9),
    ),
    "rejection": Job(
        THREE,
        5_000,
        DecisionProblem(
            [0, 1, 2], "reject", "error + reject", subject_to=["miss(*) <= 0.05", "reject <= 0.35"]
        ),
        judge_rejection,
    ),
    "groups": Job(
        GROUPS,
        10_000,
        DecisionProblem(
            [0, 1], subject_to=["fpr(1)[*] <= 0.1", "abs(recall(1)[0] - recall(1)[1]) <= 0.1"]
        ),
        judge_groups,
    ),
}


def ours(job, scores, y, groups):
    """The distribution of our rule on the population's grid, or None if there is no rule."""
    grouped = len(job.population.priors) > 1
    cells = Cells.from_scores(scores, y, groups if grouped else None)
    try:
        rule = job.problem.solve(cells, confidence=CONFIDENCE).rule
    except (InfeasibleError, NoRuleFoundError):
        return None
    return rule.distribution(job.population.grid[0], job.population.grid[2])


def mapie(job, scores, y, groups):
    """MAPIE's controller with its defaults, choosing by recall as we do."""
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(np.asarray, *job.mapie, CONFIDENCE, "recall")
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(scores, y)
    if controller.best_predict_param is None:
        return None
    return np.eye(2)[controller.predict(job.population.grid[0])]


def simulate(job, method, draws):
    """The true objective of each draw's rule, and whether that rule keeps every constraint."""
    verdicts = []
    for seed in range(draws):
        distribution = method(job, *job.population.draw(job.rows, np.random.default_rng(seed)))
        if distribution is not None:
            verdicts.append(job.judge(job.population.table(distribution)))
    return np.array(verdicts).reshape(-1, 2).T


def main(draws, names):
    lines = []
    for name in names:
        job = JOBS[name]
        _, masses, groups = job.population.grid
        optimum = job.problem.solve(Cells.from_masses(masses, groups)).objective
        methods = {"cpmlc": ours, "MAPIE": mapie} if job.mapie else {"cpmlc": ours}
        for title, method in methods.items():
            values, kept = simulate(job, method, draws)
            # A draw with no rule has a recall of 0. It has no cost, so costs are means over rules.
            mean = values.sum() / (draws if job.mapie else len(values))
            broken = int(len(kept) - kept.sum())
            figures = [len(values), broken, f"{mean:.3f}", f"{optimum:.3f}"]
            lines.append([name, f"{job.rows:,}", title, *figures])
    header = ["Job", "Rows", "Method", "Rules", "Broken", "Mean objective", "Known densities"]
    print(f"{draws:,} draws for each job.\n\n{markdown(header, lines)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2:] or JOBS)
