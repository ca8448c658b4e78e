"""Seeded repair problems, and their answers by brute force from the definitions."""

from typing import NamedTuple

import numpy as np

import cpmlc
from tests.logic.oracles import NAMES, all_sets, random_formula, truth_table

SETS = all_sets()


class Problem(NamedTuple):
    """Rows over six labels. ``costs`` and ``allowed`` are rows × all 64 label sets."""

    scores: np.ndarray
    rules: cpmlc.RuleSet
    options: dict
    start: np.ndarray
    costs: np.ndarray
    allowed: np.ndarray

    @property
    def least(self):
        return np.where(self.allowed, self.costs, np.inf).min(axis=1)

    @property
    def optimal(self):
        return self.allowed & np.isclose(self.costs, self.least[:, None], rtol=1e-11, atol=0)


def numbers(sets):
    """The position of each label set in SETS."""
    return np.asarray(sets) @ (1 << np.arange(len(NAMES))[::-1])


def satisfiable_rules(rng):
    """Rules of every form that allow some label sets, but at most half of them."""
    while True:
        rules = cpmlc.RuleSet([random_formula(rng, depth=2) for _ in range(rng.integers(1, 5))])
        if 0 < (valid := truth_table(rules).all(axis=1)).sum() <= len(SETS) // 2:
            return rules, valid


def random_problem(seed, rows=12):
    """A problem with ties, certain scores, gaps and a random choice of the options."""
    rng = np.random.default_rng(seed)
    rules, valid = satisfiable_rules(rng)
    shape = rows, len(NAMES)
    scores = rng.random(shape).round(rng.choice([1, 9]))
    scores[rng.random(shape) < rng.choice([0, 0.2])] = np.nan
    threshold = rng.choice([0.2, 0.5, 0.7], len(NAMES)) if rng.random() < 0.5 else 0.5
    on, off = rng.choice([0, 1, 1, 2, 3.5], (2, len(NAMES))) if rng.random() < 0.5 else (1, 1)
    fixed = rng.random(shape) < rng.choice([0, 0.25])
    objective, missing = str(rng.choice(["likelihood", "flips"])), str(rng.choice(["free", "zero"]))

    start = scores > threshold
    clipped = np.nan_to_num(scores).clip(1e-9, 1 - 1e-9)
    margins = np.log(clipped / (1 - clipped)) - np.log(threshold / (1 - threshold))
    prices = np.where(start, off, on) * (np.abs(margins) if objective == "likelihood" else 1.0)
    prices[np.isnan(scores) & (missing == "free")] = 0
    changed = start[:, None] != SETS
    options = {
        "labels": NAMES,
        "objective": objective,
        "threshold": threshold,
        "weights": (on, off),
        "fixed": fixed if fixed.any() else None,
        "missing": missing,
    }
    allowed = valid & ~(changed & fixed[:, None]).any(axis=2)
    return Problem(scores, rules, options, start, (changed * prices[:, None]).sum(axis=2), allowed)
