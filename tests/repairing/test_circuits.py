"""Repairs from the rules' circuit: optimal, and the same whatever came before."""

import numpy as np
import pytest
from scipy import sparse

import cpmlc
from benchmarks.rule_sets import random_clauses, tree_with_count
from cpmlc.repairing import auto, fused
from cpmlc.repairing.batch import Status
from cpmlc.repairing.sets import circuits, cpsat
from tests.repairing.problems import random_problem
from tests.repairing.test_exactness import assert_optimal

pytestmark = pytest.mark.filterwarnings("ignore::cpmlc.errors.CpmlcWarning")


def test_the_circuit_alone_equals_brute_force(monkeypatch):
    monkeypatch.setattr(auto, "_budget", lambda *_: 0)
    monkeypatch.delattr(auto, "_solve_hard")
    for seed in range(50):
        problem = random_problem(seed, rows=60)
        result = cpmlc.repair(problem.scores, problem.rules, **problem.options)
        assert_optimal(problem, result, result.relevant)


def test_taking_the_circuit_first_changes_no_answer_even_among_ties(monkeypatch):
    for problem in map(random_problem, range(60)):
        answers = []
        for rows in (np.inf, 0):
            monkeypatch.setattr(circuits, "_MANY_ROWS", rows)
            answers.append(cpmlc.repair(problem.scores, problem.rules, **problem.options).sets)
        np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize("seed", range(12))
def test_the_fused_kernel_changes_no_answer_and_no_bit_of_a_cost(seed, monkeypatch):
    problem = random_problem(seed, rows=200)
    scores, options = problem.scores, problem.options | {"objective": "likelihood", "fixed": None}
    if seed % 2:  # One huge weight makes the units too coarse for the other labels.
        options["weights"] = np.array([1, 1e14, 1, 2, 1e7, 1])
    if seed % 3 == 1:
        scores = scores.astype(np.float32)
    if seed % 3 == 2:
        scores, options["logits"] = 60 * scores - 30, True
    expected = cpmlc.repair(scores, problem.rules, **options)
    monkeypatch.setattr(fused, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(circuits, "small_circuit", lambda rules: circuits.circuit_of(rules, None))
    monkeypatch.setattr(circuits, "faster_circuit", lambda *_: None)
    settled, many_rows = [], fused.many_rows

    def counted(*arguments):
        answers, _ = found = many_rows(*arguments)
        settled.append((answers.status == Status.OPTIMAL).sum())
        return found

    monkeypatch.setattr(fused, "many_rows", counted)
    result = cpmlc.repair(scores, problem.rules, **options)
    assert sum(settled) > 0
    for field in "sets", "cost", "status":
        np.testing.assert_array_equal(getattr(result, field), getattr(expected, field))


@pytest.mark.parametrize("objective", ["likelihood", "flips"])
def test_hard_rows_do_not_depend_on_their_batch(objective):
    def rules():
        return random_clauses(36, 4.0, np.random.default_rng(0))

    scores, alone = np.random.default_rng(1).random((30, 36)).round(1), rules()
    together = cpmlc.repair(scores, rules(), objective).sets
    for row in reversed(range(len(scores))):
        assert (cpmlc.repair(scores[[row]], alone, objective).sets == together[row]).all()


@pytest.mark.parametrize("labels", [200, 1100])
def test_a_tree_with_a_count_needs_no_solver(labels, monkeypatch):
    rules, scores = tree_with_count(labels), np.random.default_rng(0).beta(0.4, 1.2, (3, labels))
    reference = cpmlc.repair(scores, rules, solver="cpsat")
    monkeypatch.delattr(cpsat, "solve")
    for given in (scores, sparse.csr_array(scores)):
        np.testing.assert_allclose(cpmlc.repair(given, rules).cost, reference.cost, rtol=1e-11)
