"""Random hierarchies and scores."""

import numpy as np
from scipy.sparse import csr_array

from cpmlc import RuleSet

SHAPES = ("forest", "acyclic", "cyclic")


def random_edges(rng, labels, shape):
    """(child, parent) pairs of numbers, whose order says nothing about their depth."""
    if shape == "forest":
        edges = [(child, rng.integers(child)) for child in range(1, labels) if rng.random() < 0.85]
    else:
        pairs = rng.integers(labels, size=(rng.integers(1, 2 * labels), 2))
        edges = pairs if shape == "cyclic" else np.sort(pairs, axis=1)
    order = rng.permutation(labels).tolist()
    return [(order[child], order[parent]) for child, parent in edges if child != parent]


def rules_of(edges, labels, **options):
    """The hierarchy over labels named by their numbers."""
    return RuleSet.from_edges([*((label, None) for label in range(labels)), *edges], **options)


def scattered_scores(rng, rows, labels, scored):
    """A sparse matrix that stores so many scores a row."""
    columns = [np.sort(rng.choice(labels, scored, replace=False)) for _ in range(rows)]
    parts = rng.random(rows * scored), np.concatenate(columns), np.arange(rows + 1) * scored
    return csr_array(parts, shape=(rows, labels))
