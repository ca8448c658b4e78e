"""How often a guarantee breaks its promise, and what it costs, on populations that are known.

A population is a finite set of cases, each with the probabilities of its classes. Each draw is a
fresh sample from it, and the rule that it gives is measured on the whole population, in numpy.
Usage: ``python -m benchmarks.guarantees [DRAWS] [JOB ...]``.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from benchmarks.harness import markdown
from cpmlc import Cells, DecisionProblem, InfeasibleError, MultilabelProblem, NoRuleFoundError

CONFIDENCE = 0.9
CASES = 20_000
METHODS = {
    "exact": {"confidence": CONFIDENCE},
    "approximate": {"confidence": CONFIDENCE, "guarantee": "approximate"},
    "mean": {"confidence": "mean"},
    "mean, approximate": {"confidence": "mean", "guarantee": "approximate"},
}


class Classes(NamedTuple):
    """Cases × classes of scores and of masses, and each case's group."""

    scores: np.ndarray
    masses: np.ndarray
    groups: np.ndarray | None = None

    def draw(self, rows, generator, shares=None):
        """The arguments of `Cells.from_scores`. ``shares`` draws the classes in other shares."""
        masses = self.masses if shares is None else self.masses * shares / self.masses.sum(axis=0)
        cases, y = np.divmod(generator.choice(masses.size, rows, p=masses.ravel()), masses.shape[1])
        groups = None if self.groups is None else self.groups[cases]
        return {"scores": self.scores[cases], "y": y, "groups": groups}

    def table(self, rule):
        """Options × classes, or one such table for each group."""
        chances = rule.distribution(self.scores, self.groups)
        if self.groups is None:
            return chances.T @ self.masses
        members = (self.groups == group for group in np.unique(self.groups))
        return np.array([chances[own].T @ self.masses[own] for own in members])


class Labels(NamedTuple):
    """Cases × labels of scores, and of the probabilities that the labels are present."""

    scores: np.ndarray
    present: np.ndarray

    def draw(self, rows, generator):
        cases = generator.integers(len(self.scores), size=rows)
        # One number decides all of a row's labels, so that they depend on one another.
        return {
            "scores": self.scores[cases],
            "y": generator.random((rows, 1)) < self.present[cases],
        }

    def table(self, rule):
        """(off, on) × (absent, present) × labels."""
        on, present = rule.distribution(self.scores), self.present
        return np.einsum("orl,trl->otl", [1 - on, on], [1 - present, present]) / len(on)


@cache
def gaussians(priors, distances, sharpness=1.0, decimals=None):
    """Classes of unit variance, ``distances[group]`` apart. ``sharpness`` scales the logits."""
    generator, classes = np.random.default_rng(1), len(priors)
    groups = generator.integers(len(distances), size=CASES)
    shifts = np.take(distances, groups)[:, None] / np.sqrt(2)
    x = generator.normal(shifts * np.eye(classes)[generator.choice(classes, CASES, p=priors)])
    logits = np.log(priors) + shifts * x
    scores = softmax(sharpness * logits, axis=1)
    scores = scores if decimals is None else scores.round(decimals)
    return Classes(scores, softmax(logits, axis=1) / CASES, groups if len(distances) > 1 else None)


@cache
def labels():
    """Four overconfident labels, of which the first implies the second."""
    generator = np.random.default_rng(1)
    logits = generator.normal([-2.5, -1, -1, -3], 2.5, (CASES, 4))
    logits[:, 1] = np.logaddexp(logits[:, 0], logits[:, 1])
    return Labels(expit(1.5 * logits + generator.normal(0, 0.5, logits.shape)), expit(logits))


def patients(population, rows, generator):
    """Clusters of 2 to 8 rows of one class. Most rows repeat their patient's first."""
    sizes = generator.integers(2, 9, rows // 5)
    first, ids = population.draw(len(sizes), generator), np.repeat(np.arange(len(sizes)), sizes)
    scores, y = first["scores"][ids], first["y"][ids]
    for label, share in enumerate(np.eye(population.masses.shape[1])):
        fresh = (y == label) & (generator.random(len(y)) < 0.3)
        scores[fresh] = population.draw(fresh.sum(), generator, share)["scores"]
    return {"scores": scores, "y": y, "clusters": ids}


def balanced(population, rows, generator):
    """As many rows of each class, whatever the population has."""
    priors = population.masses.sum(axis=0)
    return population.draw(rows, generator, 1 / len(priors)) | {"priors": priors}


@dataclass(frozen=True)
class Job:
    """``judge`` maps the true table to the objective, and to each loss as a share of its bound.

    ``told`` names an argument about the rows, to show what happens without it.
    """

    population: Callable
    rows: int
    problem: DecisionProblem | MultilabelProblem
    judge: Callable
    methods: tuple[str, ...] = ("exact", "approximate")
    sampler: Callable = field(default=lambda population, *rest: population.draw(*rest))
    told: str | None = None
    mapie: tuple[str, float] | None = None


def given_class(table):
    return table / table.sum(axis=-2, keepdims=True)


def false_positives(table, bound=0.05):
    fpr, recall = given_class(table)[1]
    return recall, [fpr / bound]


def precision(table, bound):
    return given_class(table)[1, 1], [table[1, 0] / max(table[1].sum(), 1e-300) / (1 - bound)]


def misses(table, bound):
    given = given_class(table)
    return 1 - table.trace(), (1 - given[-1] - given.diagonal()) / bound


def misses_and_rejections(table):
    cost, losses = misses(table, 0.08)
    return cost, [*losses, table[-1].sum() / 0.45]


def selective_error(table):
    return table[-1].sum(), [(1 - table.trace() / max(table[:-1].sum(), 1e-300)) / 0.08]


def set_misses(table):
    holds = SETS.options.holds
    return holds.sum(axis=1) @ table.sum(axis=1), (given_class(table) * ~holds).sum(axis=0) / 0.1


def gaps(table):
    fprs, recalls = given_class(table)[:, 1].T
    return 1 - table.sum(axis=0).trace(), [*fprs / 0.15, np.ptp(recalls) / 0.12]


def impact_ratio(table):
    rates = table[:, 1].sum(axis=1) / table.sum(axis=(1, 2))
    return 1 - table.sum(axis=0).trace(), [rates[0] / max(rates[1], 1e-300)]


def label_recalls(table, labels=np.s_[:]):
    return table[1].sum(), given_class(table.transpose(2, 0, 1))[labels, 0, 1] / 0.15


def label_precisions(table):
    wrong = table[1, 0] / np.maximum(table[1].sum(axis=0), 1e-300)
    return table[1, 1].sum() / table[:, 1].sum(), wrong / 0.25


def pooled_recall(table):
    return table[1].sum(), [table[0, 1].sum() / table[:, 1].sum() / 0.1]


def screening(constraint):
    return DecisionProblem([0, 1], maximize="recall(1)", subject_to=[constraint])


def triage(classes, *constraints, minimize="error + reject"):
    return DecisionProblem(range(classes), "reject", minimize, subject_to=constraints)


def tagging(*constraints, rules=(), **objective):
    objective = objective or {"minimize": "size"}
    return MultilabelProblem(rules, subject_to=constraints, labels=list("abcd"), **objective)


TWO = partial(gaussians, (0.8, 0.2), (2.0,))
TIED = partial(TWO, decimals=1)
THREE = partial(gaussians, (0.5, 0.3, 0.2), (2.8,), 1.7)
RARE = partial(gaussians, (0.55, 0.25, 0.1, 0.06, 0.04), (3.0,), 1.5)
GROUPS = partial(gaussians, (0.65, 0.35), (2.2, 1.5), 1.4)
SETS = DecisionProblem(range(5), "subsets", "size", subject_to=["miss(*) <= 0.1"])
FALSE_POSITIVES, EXACT = screening("fpr(1) <= 0.05"), ("exact", "mean")
PRECISION = screening("precision(1) >= 0.8"), partial(precision, bound=0.8)
JOBS = {
    "false-positives": Job(TWO, 1000, FALSE_POSITIVES, false_positives, EXACT, mapie=("fpr", 0.05)),
    "precision": Job(TWO, 5000, *PRECISION, mapie=("precision", 0.8)),
    "tied-false-positives": Job(TIED, 1000, FALSE_POSITIVES, false_positives, ("exact",)),
    "tied-precision": Job(TIED, 3000, *PRECISION, ("exact",)),
    "selective-error": Job(
        THREE, 1500, triage(3, "selective_error <= 0.08", minimize="reject"), selective_error
    ),
    "misses": Job(
        THREE, 4000, triage(3, "miss(*) <= 0.08"), partial(misses, bound=0.08), (*METHODS,)[:3]
    ),
    "rare-classes": Job(
        RARE, 2000, triage(5, "miss(*) <= 0.15"), partial(misses, bound=0.15), (*METHODS,)
    ),
    "rejections": Job(
        THREE, 2000, triage(3, "miss(*) <= 0.08", "reject <= 0.45"), misses_and_rejections
    ),
    "sets": Job(RARE, 2000, SETS, set_misses, EXACT),
    "gaps": Job(
        GROUPS,
        3000,
        DecisionProblem(
            [0, 1], subject_to=["fpr(1)[*] <= 0.15", "abs(recall(1)[0] - recall(1)[1]) <= 0.12"]
        ),
        gaps,
    ),
    "impact-ratio": Job(
        GROUPS,
        3000,
        DecisionProblem([0, 1], subject_to="rate(1)[1] / rate(1)[0] >= 1"),
        impact_ratio,
    ),
    "label-recalls": Job(labels, 1000, tagging("recall(*) >= 0.85"), label_recalls, EXACT),
    "label-precisions": Job(
        labels, 2000, tagging("precision(*) >= 0.75", maximize="recall"), label_precisions
    ),
    "pooled-recall": Job(labels, 1000, tagging("recall >= 0.9"), pooled_recall, (*METHODS,)),
    "label-rules": Job(
        labels,
        1000,
        tagging("recall(a) >= 0.85", "recall(b) >= 0.85", rules="a -> b"),
        partial(label_recalls, labels=np.s_[:2]),
    ),
    "priors": Job(TWO, 3000, *PRECISION, sampler=balanced, told="priors"),
    "clusters": Job(
        TWO,
        3000,
        FALSE_POSITIVES,
        false_positives,
        (*METHODS,)[:3],
        sampler=patients,
        told="clusters",
    ),
}


def ours(job, rows, seed, untold=False, **promise):
    """Our rule, or None if there is none."""
    rows = {name: given for name, given in rows.items() if not (untold and name == job.told)}
    try:
        if isinstance(job.problem, MultilabelProblem):
            return job.problem.solve(**rows, **promise, random_state=seed).rule
        return job.problem.solve(Cells.from_scores(**rows), **promise, random_state=seed).rule
    except (InfeasibleError, NoRuleFoundError):
        return None


class Mapie:
    """MAPIE's controller with its defaults, choosing by recall as we do."""

    def __init__(self, job, rows, seed):
        from mapie.risk_control import BinaryClassificationController

        self.control = BinaryClassificationController(np.asarray, *job.mapie, CONFIDENCE, "recall")
        with warnings.catch_warnings(action="ignore"):
            self.control.calibrate(rows["scores"], rows["y"])

    def distribution(self, scores, groups):
        found = self.control.best_predict_param is not None
        return np.eye(2)[self.control.predict(scores) if found else np.zeros(len(scores), int)]


def simulate(job, method, draws, first=0):
    """The true objective of each draw's rule, and rules × bounds of losses over their bounds."""
    population, verdicts = job.population(), []
    for seed in range(first, first + draws):
        rule = method(job, job.sampler(population, job.rows, np.random.default_rng(seed)), seed)
        if rule is not None:
            verdicts.append(job.judge(population.table(rule)))
    return np.array([cost for cost, _ in verdicts]), np.array([losses for _, losses in verdicts])


def broken(losses):
    """How many rules break any bound."""
    return int((losses > 1 + 1e-9).any(axis=1).sum()) if len(losses) else 0


def lines(name, draws):
    job = JOBS[name]
    methods = {title: partial(ours, **METHODS[title]) for title in job.methods}
    if job.told:
        methods[f"exact, without `{job.told}`"] = partial(ours, untold=True, **METHODS["exact"])
    if job.mapie:
        methods["MAPIE"] = Mapie
    for title, method in methods.items():
        values, losses = simulate(job, method, draws)
        figures = [len(values), "" if title.startswith("mean") else f"{broken(losses) / draws:.1%}"]
        means = (f"{losses.mean(axis=0).max():.3f}", f"{values.mean():.3f}")
        yield [name, f"{job.rows:,}", title, *figures, *means]


def main(draws, names):
    header = ["Job", "Rows", "Guarantee", "Rules", "Broken", "Mean loss / bound", "Mean objective"]
    print(f"{draws:,} draws for each job, at a confidence of {CONFIDENCE}.\n")
    print(markdown(header, []))
    for name in names:
        for line in lines(name, draws):
            print("|", " | ".join(map(str, line)), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000, sys.argv[2:] or JOBS)
