"""Rule sets for benchmarks and tests: the ROAD-R requirements, and hard random ones."""

from collections.abc import Callable

import numpy as np

from benchmarks.harness import shared
from cpmlc import RuleSet

ROAD_R = "data/road_r/requirements_dimacs.txt"


def names(labels: int) -> list[str]:
    """Names for numbered labels."""
    return [f"y{label}" for label in range(labels)]


def road_clauses() -> list[list[int]]:
    """The 243 ROAD-R clauses over 41 labels, read without the package's own reader."""
    lines = shared(ROAD_R).read_text().splitlines()[1:]
    return [[int(word) for word in line.split()[:-1]] for line in lines if line.strip()]


def road_rules() -> RuleSet:
    """Those clauses as rules."""
    return RuleSet.from_clauses(road_clauses(), names(41))


def random_clauses(labels: int, per_label: float, rng: np.random.Generator) -> RuleSet:
    """Clauses of three literals that a hidden set obeys. They are hardest near 4.2 a label."""
    hidden, clauses = rng.random(labels) < 0.5, []
    while len(clauses) < per_label * labels:
        chosen, signs = rng.choice(labels, 3, replace=False), rng.random(3) < 0.5
        if (hidden[chosen] == signs).any():
            clauses.append(np.where(signs, chosen + 1, -chosen - 1).tolist())
    return RuleSet.from_clauses(clauses, names(labels))


def counting_rules(labels: int, rules: int, size: int, rng: np.random.Generator) -> RuleSet:
    """Overlapping rules "exactly k of these labels" that a hidden set obeys."""
    hidden, known = rng.random(labels) < 0.3, np.array(names(labels))
    groups = [rng.choice(labels, size, replace=False) for _ in range(rules)]
    lines = [f"exactly {hidden[group].sum()} of ({', '.join(known[group])})" for group in groups]
    return RuleSet(lines, labels=names(labels))


def one_path(edges: np.ndarray) -> RuleSet:
    """Exactly one path of a taxonomy is on, from a top label to a leaf."""
    rules = RuleSet.from_edges(edges.tolist(), exclusive_siblings=True, parent_needs_child=True)
    return rules + "at least 1 of (*)"


def tree_with_count(labels: int, most: int = 5) -> RuleSet:
    """A tree with four children to a parent, in which only so many labels may be on."""
    edges = [f"y{child} -> y{(child - 1) // 4}" for child in range(1, labels)]
    return RuleSet([*edges, f"at most {most} of (*)"], labels=names(labels))


# Real rule sets that compile into circuits.
PUBLIC: dict[str, Callable[[], RuleSet]] = {
    "ROAD-R": road_rules,
    "ImCLEF07A, one path": lambda: one_path(
        np.load(shared("cases/multilabel/imclef07a.npz"))["edges"]
    ),
    "FunCat": lambda: RuleSet.read(shared("data/clus/cellcycle_FUN.test.arff.gz")),
    "AudioSet": lambda: RuleSet.read(shared("data/audioset/ontology.json")),
}
