"""A solution on file: the rule, the programme as numbers, and the prices that prove the bound."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import inf, prod
from typing import Any

import numpy as np

from cpmlc.decision import serialization as storage
from cpmlc.decision.cells import Cells, require_cells
from cpmlc.decision.certificate import cell_sums, certify
from cpmlc.decision.modelling.constraint_results import gap_tolerance
from cpmlc.decision.modelling.problem_data import (
    Axes,
    Constraint,
    Linear,
    Objective,
    ProblemData,
    Quantity,
    Row,
    forms_of,
)
from cpmlc.decision.rule import FORMAT, DecisionRule
from cpmlc.decision.solution import Solution
from cpmlc.decision.verdict import Verdict
from cpmlc.decision.verify import table_of
from cpmlc.errors import InputError
from cpmlc.files.text import FilePath
from cpmlc.reporting import json_ready

_FIGURES = ("bound", "randomized_share", "randomized_objective", "confidence")


def save_solution(solution: Solution, path: FilePath) -> None:
    """Write the rule's document with one more entry."""
    record = {
        "status": solution.status,
        "objective": json_ready(solution.objective),
        **{name: json_ready(getattr(solution, name)) for name in _FIGURES},
        "confidence_bounds": {
            name: json_ready(x) for name, x in solution.confidence_bounds.items()
        },
        "notes": list(solution.notes),
        "prices": solution.prices.tolist(),
        "table": solution.table.tolist(),
        "programme": _programme_data(solution.programme),
    }
    storage.save_document(path, FORMAT, {**_rule_of(solution).to_json(), "solution": record})


def load_solution(path: FilePath) -> Solution:
    """Read what `save_solution` wrote."""
    solution = storage.load_document(path, FORMAT, _solution)
    if solution is None:
        raise InputError(
            f"{path}: this file holds only a rule. Read it with DecisionRule.load, or write it "
            "with solution.save."
        )
    return solution


def rechecked(solution: Solution, cells: Cells) -> Verdict:
    """`Solution.check`: the rule is applied afresh, and the bound is summed afresh."""
    rule, programme = _rule_of(solution), solution.programme
    cells = require_cells(cells).require_local("check").arranged(rule.classes)
    margins, solved = cells.vocabulary(rule.options).marginals, solution.table.sum(axis=1)
    if margins.shape != solved.shape or not np.allclose(margins, solved, 1e-7, 0):
        raise InputError(
            "These are not the cells that were solved: the masses of their classes or groups "
            "differ. To judge the rule on other cells, use problem.verify(cells, solution.rule)."
        )
    if cells.y is not None or rule.calibration is not None:
        note = "With true classes there is no bound to check, only the constraints."
        return Verdict(programme, table_of(cells, rule.options, rule), None, False, notes=(note,))
    sums = partial(cell_sums, cells.masses, cells.groups, rule.costs, rule.weights)
    table, _, bound = certify(programme, solution.prices, solution.bound, sums)
    verdict = Verdict(programme, table, bound, proved=True, dual_bound=bound)
    if (
        verdict.feasible
        and verdict.gap is not None
        and verdict.gap <= gap_tolerance(programme, table)
    ):
        return verdict
    note = "The saved multipliers do not prove this rule optimal."
    return replace(verdict, optimum=None, proved=False, notes=(note,))


def _rule_of(solution: Solution) -> DecisionRule:
    if not isinstance(solution.rule, DecisionRule):
        raise InputError(
            "Only the solution of a DecisionProblem can be saved and checked whole. "
            "Use solution.rule.save."
        )
    return solution.rule


def _solution(document: Mapping[str, Any]) -> Solution | None:
    rule = DecisionRule.from_json(document)
    if (record := document.get("solution")) is None:
        return None
    programme = _programme(record["programme"], rule.costs.shape[1:])
    names = [constraint.name for constraint in programme.constraints]
    bounds = record["confidence_bounds"]
    figures: dict[str, Any] = {
        name: None if record[name] is None else float(storage.finite(record[name], name, ()))
        for name in _FIGURES
    }
    return Solution(
        programme,
        Axes.of(rule.options, rule.groups),
        storage.finite(record["table"], "table", programme.shape),
        storage.finite(record["prices"], "prices", (len(forms_of(programme)),)),
        rule,
        confidence_bounds={
            name: np.array(bounds[name], float).tolist() for name in names if name in bounds
        },
        notes=tuple(map(str, record["notes"])),
        **figures,
    )


def _programme_data(programme: ProblemData) -> dict[str, Any]:
    def form(linear: Linear | None) -> dict[str, Any] | None:
        if linear is None:
            return None
        indices, values = linear.indices.tolist(), linear.values.tolist()
        return {"indices": indices, "values": values, "constant": linear.constant}

    def quantity(each: Quantity) -> dict[str, Any]:
        return {"numerator": form(each.numerator), "denominator": form(each.denominator)}

    def row(each: Row) -> dict[str, Any]:
        return {
            "lower": json_ready(each.lower),
            "upper": json_ready(each.upper),
            **quantity(each.quantity),
        }

    objective = programme.objective
    return {
        "objective": objective.text,
        "maximize": objective.maximize,
        "pieces": list(map(quantity, objective.pieces)),
        "constraints": [
            {"name": each.name, "absolute": each.absolute, "rows": list(map(row, each.rows))}
            for each in programme.constraints
        ],
    }


def _programme(data: Mapping[str, Any], shape: Any) -> ProblemData:
    def form(entry: Mapping[str, Any]) -> Linear:
        indices = storage.positions(entry["indices"], "indices", prod(shape)).ravel()
        values = storage.finite(entry["values"], "coefficients", indices.shape)
        return Linear(indices, values, float(storage.finite(entry["constant"], "constants", ())))

    def quantity(entry: Mapping[str, Any]) -> Quantity:
        below = entry["denominator"]
        return Quantity(form(entry["numerator"]), None if below is None else form(below))

    def row(entry: Mapping[str, Any]) -> Row:
        lower, upper = entry["lower"], entry["upper"]
        limits = (-inf if lower is None else float(lower), inf if upper is None else float(upper))
        if not (limits[0] > -inf or limits[1] < inf):
            raise InputError("A constraint has no bound.")
        return Row(quantity(entry), *limits)

    pieces = tuple(map(quantity, data["pieces"]))
    constraints = tuple(
        Constraint(str(each["name"]), tuple(map(row, each["rows"])), bool(each["absolute"]))
        for each in data["constraints"]
    )
    if not pieces or not all(constraint.rows for constraint in constraints):
        raise InputError("The objective or a constraint is empty.")
    return ProblemData(
        shape, Objective(pieces, bool(data["maximize"]), str(data["objective"])), constraints
    )
