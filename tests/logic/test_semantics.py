"""The evaluator, the encoding and CP-SAT all give rules the meaning that plain Python does."""

import numpy as np
import pytest
from ortools.sat.python import cp_model
from scipy import sparse

from cpmlc import RuleSet
from cpmlc.logic import evaluation, excludes, sat
from cpmlc.logic.encoding import encode
from tests.logic.oracles import NAMES, all_sets, random_formula, truth_table


def random_rules(seed, count):
    rng = np.random.default_rng(seed)
    return RuleSet([random_formula(rng) for _ in range(count)])


def statement_holds(statements, index, values):
    literals = statements.literals_of(index)
    assert len(set(np.abs(literals))) == len(literals)
    weights, need = statements.weights_of(index), statements.need[index]
    assert ((weights >= 1) & (weights <= need)).all()
    return (values[:, np.abs(literals) - 1] == (literals > 0)) @ weights >= need


@pytest.mark.parametrize("container", [np.asarray, np.asfortranarray, sparse.csr_array])
def test_the_evaluator_agrees_across_chunks(container, monkeypatch):
    monkeypatch.setattr(evaluation, "_BITS_PER_CHUNK", 1)
    rows = np.random.default_rng(0).integers(64, size=203)
    for count in (0, 2, 150):
        rules = random_rules(count, count)
        expected, sets = truth_table(rules)[rows], container(all_sets()[rows])
        assert (rules.bind(NAMES).broken(sets).toarray() == ~expected).all()
        assert (rules.bind(NAMES).valid(sets) == expected.all(axis=1)).all()


def test_unknown_cells_never_break_a_rule_that_they_could_satisfy():
    rules = random_rules(1, 100)
    table, sets = truth_table(rules), all_sets()
    unknown = np.random.default_rng(1).random(sets.shape) < 0.3
    broken = rules.bind(NAMES).broken(sets, unknown).toarray()
    assert broken.any()
    for row, blank, flagged in zip(sets, unknown, broken, strict=True):
        assert not table[((sets == row) | blank).all(axis=1)][:, flagged].any()


@pytest.mark.parametrize("clauses_only", [False, True])
def test_the_encoding_agrees(clauses_only):
    rules = random_rules(2, 400)
    encoding = encode([rule.formula for rule in rules], NAMES, clauses_only)
    values = np.zeros((64, encoding.variables), bool)
    values[:, :6] = all_sets()
    for gate in range(len(encoding.gates)):
        values[:, 6 + gate] = statement_holds(encoding.gates, gate, values)
    found = np.ones((64, len(rules)), bool)
    for index, rule in enumerate(encoding.origin):
        found[:, rule] &= statement_holds(encoding.constraints, index, values)
    assert (found == truth_table(rules)).all()
    assert (encoding.constraints.need == 1).all() == clauses_only


def test_cp_sat_finds_exactly_the_valid_sets():
    class Collector(cp_model.CpSolverSolutionCallback):
        def on_solution_callback(self):
            found.append(tuple(self.boolean_value(label) for label in labels))

    for seed in range(25):
        rules, model, found = random_rules(seed, 2), cp_model.CpModel(), []
        labels = sat.add_rules(model, rules.bind(NAMES).encoding)
        sat.solve(model, callback=Collector(), enumerate_all_solutions=True)
        assert sorted(found) == list(map(tuple, all_sets()[truth_table(rules).all(axis=1)]))


def test_an_exclusion_between_groups_is_linear_in_size():
    left, right = ([f"{side}{n}" for n in range(2000)] for side in "lr")
    encoding = RuleSet([excludes(left, right)]).bind().encoding
    assert len(encoding.gates.literals) + len(encoding.constraints.literals) == 6000
