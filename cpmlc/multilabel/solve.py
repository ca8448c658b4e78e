"""Solving on scores that are taken as they stand, with a proof."""

from dataclasses import replace

import numpy as np

from cpmlc.decision.certificate import Sums, certify
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.solution import Solution
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.logic.rules import RuleSet
from cpmlc.multilabel.cases import Cases
from cpmlc.multilabel.choosing import SetChooser, worth_of
from cpmlc.multilabel.pricing import RepairOracle
from cpmlc.multilabel.rule import MultilabelRule
from cpmlc.multilabel.terms import label_axes


def solve(goals: Specification, rules: RuleSet, cases: Cases, randomize: bool) -> Solution:
    """The optimum. What it reports is measured afresh, by applying the rule to every row."""
    programme = goals.compile(cases.vocabulary())
    chooser = SetChooser.of(rules.bind(cases.labels, derive=True), cases.scores, cases.groups)
    mixture = optimise(
        programme, ColumnGeneration(RepairOracle(chooser, cases.masses())), randomize=randomize
    )
    parts = (mixture.costs, mixture.weights, goals, cases.group_names)
    rule = MultilabelRule(rules, cases.labels, *parts)

    def sums_under(lagrangian: np.ndarray) -> Sums:
        cheapest = chooser.best(worth_of(lagrangian, len(cases.labels)), chooser.rows)
        least = float(np.vdot(lagrangian, cases.table_of(cheapest)))
        chances = rule.chances(cases.scores, cases.groups)
        at_random = ((chances > 0) & (chances < 1)).any(axis=1)
        return Sums(cases.table_of(chances), float(cases.shares @ at_random), least)

    proof = certify(programme, mixture.duals, mixture.bound, sums_under)
    return Solution.of(
        programme,
        replace(mixture, table=proof.table, bound=proof.bound),
        rule,
        label_axes(cases.labels, cases.group_names),
        randomized_share=proof.randomized,
    )
