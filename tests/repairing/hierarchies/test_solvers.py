"""Every way through the hierarchy solvers, against all label sets."""

import numpy as np
import pytest
from scipy.sparse import csr_array

from cpmlc.repairing import auto
from cpmlc.repairing.batch import Batch, SparseBatch, Status
from cpmlc.repairing.hierarchies import implications, lazy_constraints
from cpmlc.repairing.sparse import with_data
from tests.logic.oracles import all_sets, random_formula
from tests.repairing.hierarchies.graphs import SHAPES, random_edges, rules_of

LABELS, ROWS = 8, 10
NAMES = tuple(map(str, range(LABELS)))
SETS = all_sets(LABELS)


def random_batches(rng):
    """The same rows, dense and sparse. Sums of their costs are exact, and tie often."""
    prices = [[0, 0, 1, 2], [0, 1, 1.5, 2, 3, 7], [0, 2.0**-10, 1, 2.0**20]][rng.integers(3)]
    absent = rng.choice(prices, LABELS) * rng.integers(2)
    stored = rng.random((ROWS, LABELS)) < rng.uniform(0.2, 1)
    start = stored & (rng.random(stored.shape) < 0.6)
    costs = np.where(stored, rng.choice(prices, stored.shape), absent).astype(float)
    fixed = rng.random(stored.shape) < 0.2 if rng.random() < 0.3 else None
    cells = csr_array(stored)
    sparse = SparseBatch(
        with_data(cells, start[stored]),
        with_data(cells, costs[stored]),
        absent.astype(float),
        None if fixed is None else csr_array(fixed),
    )
    return Batch(start, costs, fixed), sparse


def assert_cheapest(rules, rng, cuts=True):
    """Both forms get a valid set of the least cost and then of the fewest changes."""
    bound = rules.bind(NAMES)
    valid = SETS[bound.valid(SETS)]
    dense, sparse = random_batches(rng)
    for batch in dense, sparse:
        sets, status = lazy_constraints.solve(bound.encoding, batch, auto.solve, cuts)
        sets = sets.toarray() if batch is sparse else sets
        for row, made in enumerate(sets != dense.start):
            changes = valid != dense.start[row]
            if dense.fixed is not None:
                changes = changes[~(changes & dense.fixed[row]).any(axis=1)]
            if not len(changes):
                assert status[row] == Status.INFEASIBLE and not made.any()
                continue
            assert status[row] <= Status.OPTIMAL and (changes == made).all(axis=1).any()
            best = min(zip(changes @ dense.costs[row], changes.sum(axis=1), strict=True))
            assert (made @ dense.costs[row], made.sum()) == best


@pytest.mark.parametrize("shape", SHAPES)
def test_implications_alone(shape):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        assert_cheapest(rules_of(random_edges(rng, LABELS, shape), LABELS), rng)


def test_what_a_short_walk_leaves_open_goes_to_the_cut():
    labels = 3 * implications._LONGEST_WALK
    chain = rules_of([(label, label + 1) for label in range(labels - 1)], labels)
    start = csr_array(([True], [0], [0, 1]), shape=(1, labels))
    batch = SparseBatch(start, with_data(start, np.ones(start.nnz)), np.zeros(labels))
    assert implications.solve(chain.bind().encoding, batch).sets.sum() == labels


@pytest.mark.parametrize("extra", ["", "at least 1 of (*)"])
@pytest.mark.parametrize("needs_child", [False, True])
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_forest_with_family_rules_takes_one_pass(exclusive, needs_child, extra):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        edges = random_edges(rng, LABELS, "forest")
        options = {"exclusive_siblings": exclusive, "parent_needs_child": needs_child}
        rules = rules_of(edges, LABELS, **options) + extra
        assert implications.applies(rules.bind(NAMES).encoding)
        assert_cheapest(rules, rng)


@pytest.mark.parametrize(("few", "cuts"), [(0, True), (0, False), (1_000, True)])
def test_any_rules_beside_a_hierarchy(few, cuts, monkeypatch):
    monkeypatch.setattr(lazy_constraints, "MOST_SHARED_LABELS", few)
    for seed in range(24):
        rng = np.random.default_rng(seed)
        others = [random_formula(rng, NAMES, rng.integers(1, 3)) for _ in range(rng.integers(1, 3))]
        rules = rules_of(random_edges(rng, LABELS, SHAPES[seed % 3]), LABELS) + others
        assert_cheapest(rules, rng, cuts)
