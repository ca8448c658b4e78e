"""Random hierarchies."""

import numpy as np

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
