"""The reference model for label sets: weighted partial MaxSAT, solved by CP-SAT."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from ortools.sat.python import cp_model

from cpmlc.logic import sat
from cpmlc.logic.encoding import Encoding
from cpmlc.repairing.batch import Answers, Batch, Status
from cpmlc.repairing.sets.integer_costs import capped, equal_costs, in_units, solve_in_units

# See `_is_tight`. Random clauses of three literals reach this at 3.5 clauses a label, where the
# linear relaxation stops paying for its time.
_TIGHT = 1 / 3


def build(encoding: Encoding, row: Batch) -> tuple[cp_model.CpModel, list[cp_model.IntVar]]:
    """The model of a batch of one row, and the variables of its labels."""
    model = cp_model.CpModel()
    chosen = sat.add_rules(model, encoding)
    _add_row(model, chosen, row, in_units(row.costs)[0])
    return model, chosen


def _add_row(
    model: cp_model.CpModel, chosen: Sequence[cp_model.IntVar], row: Batch, units: NDArray[np.int64]
) -> None:
    changed = [~label if on else label for label, on in zip(chosen, row.start[0], strict=True)]
    model.minimize(cp_model.LinearExpr.weighted_sum(changed, units.tolist()))
    if row.fixed is not None:
        model.add_bool_and([~changed[label] for label in np.flatnonzero(row.fixed[0])])


def _is_tight(encoding: Encoding) -> bool:
    """Whether the rules are just clauses, whose long ones of mixed sign leave few valid sets.

    Then clause learning alone is up to ten times faster. On other rules, putting the clauses into
    the linear relaxation is up to a hundred times faster.
    """
    clauses = encoding.constraints
    if len(encoding.gates) or (clauses.need > 1).any():
        return False
    sizes = np.diff(clauses.starts)
    positive = clauses.weight_of(clauses.literals > 0)
    mixed = (sizes > 2) & (positive > 0) & (positive < sizes)
    return float(np.sum(0.5 ** sizes[mixed])) > _TIGHT * len(np.unique(np.abs(clauses.literals)))


def solve_model(
    model: cp_model.CpModel,
    chosen: Sequence[cp_model.IntVar],
    time_limit: float | None,
    tight: bool = False,
) -> tuple[Status, NDArray[np.bool_] | None]:
    """How far CP-SAT gets with a model, and its label set if it finds one."""
    code, solver = sat.solve(model, time_limit, linearization_level=1 if tight else 2)
    if (status := Status[solver.status_name(code)]) > Status.FEASIBLE:
        return status, None
    return status, np.array([solver.boolean_value(label) for label in chosen], bool)


def solve(encoding: Encoding, batch: Batch) -> Answers:
    """Repair each row with a model of its own."""
    rules = cp_model.CpModel()
    chosen, tight = sat.add_rules(rules, encoding), _is_tight(encoding)

    def solve_rows(rows: Batch, units: NDArray[np.int64]) -> Answers:
        sets, status = rows.start.copy(), np.empty(len(rows), np.int8)
        for row in range(len(rows)):
            model = rules.clone()
            _add_row(model, chosen, rows.take([row]), units[row])
            status[row], found = solve_model(model, chosen, rows.time_limit, tight)
            if found is not None:
                sets[row] = found
        status[(status <= Status.FEASIBLE) & (sets == rows.start).all(axis=1)] = Status.VALID
        return Answers(sets, status)

    return solve_in_units(solve_rows, batch)


def optimal_sets(encoding: Encoding, row: Batch, least: float) -> Iterator[NDArray[np.bool_]]:
    """Every repair of one row at its least cost, those with fewest changes first.

    A repair that only adds free changes to another is left out.
    """
    row = capped(row, np.array([least])) if least else replace(row, costs=np.sign(row.costs))
    model, chosen = build(encoding, row)
    while (found := solve_model(model, chosen, None)[1]) is not None:
        if not equal_costs(row.cost_of(found[None])[0], least):
            return
        yield found
        changes = np.flatnonzero(found != row.start[0])
        model.add_bool_or([~chosen[label] if found[label] else chosen[label] for label in changes])
