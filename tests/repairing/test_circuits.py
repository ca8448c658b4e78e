"""Repairs from the rules' circuit: optimal, and the same whatever came before."""

import numpy as np
import pytest
from scipy import sparse

import cpmlc
from benchmarks.rule_sets import random_clauses, tree_with_count
from cpmlc.repairing import auto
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
