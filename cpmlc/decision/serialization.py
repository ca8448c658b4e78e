"""The parts of rules and solutions as plain data."""

from collections.abc import Hashable, Mapping, Sequence
from math import inf, prod
from typing import Any

import numpy as np

from cpmlc.decision.choices import CostTables
from cpmlc.decision.modelling.problem_data import (
    Constraint,
    Linear,
    Objective,
    ProblemData,
    Quantity,
    Row,
)
from cpmlc.errors import InputError
from cpmlc.files.documents import finite, positions
from cpmlc.reporting import json_ready
from cpmlc.validation import FloatArray, one_of

VERSION = 2


def packed_groups(groups: Sequence[Hashable] | None) -> list[Hashable] | None:
    """Names as JSON can hold them. They match by text, so a date or an interval loses nothing."""
    if groups is None:
        return None
    return [name if isinstance(name, str | int | float) else str(name) for name in groups]


def unpacked_groups(data: Mapping[str, Any]) -> tuple[Hashable, ...] | None:
    """The groups of a stored rule."""
    return None if data["groups"] is None else tuple(dict.fromkeys(data["groups"]))


def packed_components(
    weights: FloatArray, costs: CostTables, cuts: FloatArray | None
) -> dict[str, Any]:
    """Thresholds, or cost tables as ``values[entries]``: equal entries share a value."""
    if cuts is not None:
        return {"family": "thresholds", "weights": weights.tolist(), "thresholds": json_ready(cuts)}
    entries, firsts = np.zeros(prod(costs.shape[1:]), np.intp), np.zeros(1, np.intp)
    for table in (costs[at].ravel() for at in range(len(costs))):
        if (table != table[firsts][entries]).any():
            _, firsts, entries, _ = np.unique_all(entries + 1j * table)
    return {
        "family": "costs",
        "weights": weights.tolist(),
        "values": [costs[at].ravel()[firsts].tolist() for at in range(len(costs))],
        "entries": entries.reshape(costs.shape[1:]).tolist(),
    }


def unpacked_weights(data: Mapping[str, Any]) -> FloatArray:
    """The probability of each component of a stored rule."""
    weights = finite(data["weights"], "weights", (len(data["weights"]),))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-9:
        raise InputError("The weights must be probabilities that sum to one.")
    return weights


def unpacked_cuts(data: Mapping[str, Any]) -> FloatArray | None:
    """The thresholds of a stored rule, where null means never; None for a rule of cost tables."""
    if one_of(("costs", "thresholds"), data.get("family", "costs"), "family") == "costs":
        return None
    cuts = np.array(data["thresholds"], float)
    return np.where(np.isnan(cuts), np.inf, cuts)


def unpacked_units(data: Mapping[str, Any]) -> dict[str, float]:
    """The unit of each quantity of a stored rule."""
    entries = data.get("quantities", ())
    units = {str(each["name"]): float(finite(each["unit"], "units", ())) for each in entries}
    if min(units.values(), default=1) <= 0:
        raise InputError("The unit of a quantity must be positive.")
    return units


def unpacked_costs(data: Mapping[str, Any], shape: tuple[int, ...]) -> FloatArray:
    """The cost tables of a stored rule, the first axis of whose shape is the components."""
    values = finite(data["values"], "values", (shape[0], len(data["values"][0])))
    entries = finite(data["entries"], "entries", shape[1:])
    return values[:, positions(entries, "entries", values.shape[1])]


def packed_programme(programme: ProblemData) -> dict[str, Any]:
    """A problem's linear forms and bounds, which are all that its proof needs."""

    def form(linear: Linear | None) -> dict[str, Any] | None:
        if linear is None:
            return None
        indices, values = linear.indices.tolist(), linear.values.tolist()
        return {"indices": indices, "values": values, "constant": linear.constant}

    def quantity(each: Quantity) -> dict[str, Any]:
        ratios = {"ratios": list(map(quantity, each.ratios))} if each.ratios else {}
        return {"numerator": form(each.numerator), "denominator": form(each.denominator), **ratios}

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


def unpacked_programme(data: Mapping[str, Any], shape: tuple[int, int, int]) -> ProblemData:
    """The problem that `packed_programme` described, over a table of a given shape."""

    def form(entry: Mapping[str, Any]) -> Linear:
        indices = positions(entry["indices"], "indices", prod(shape)).ravel()
        values = finite(entry["values"], "coefficients", indices.shape)
        return Linear(indices, values, float(finite(entry["constant"], "constants", ())))

    def quantity(entry: Mapping[str, Any]) -> Quantity:
        below = entry["denominator"]
        ratios = tuple(map(quantity, entry.get("ratios", ())))
        return Quantity(
            form(entry["numerator"]), None if below is None else form(below), ratios=ratios
        )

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
