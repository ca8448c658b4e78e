"""Measuring anyone's decisions or multipliers on some cells, with numpy."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cpmlc import validation
from cpmlc.decision.cells import Cells
from cpmlc.decision.certificate import certify
from cpmlc.decision.modelling.constraint_results import dual_factors, equivalent_costs
from cpmlc.decision.modelling.linearisation import MAX_MAGNITUDE
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.problem_data import ProblemData, uniform_table
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solution import Solution, Verdict, best_found, table_of_shares, table_under
from cpmlc.errors import InputError, listing, within
from cpmlc.validation import FloatArray, IntArray, Names, only_counts

_HALVINGS = 45


def audit(
    goals: Specification,
    options: Options,
    cells: Cells,
    decisions: object,
    multipliers: object,
    solve: Callable[[], Solution],
) -> Verdict:
    """`DecisionProblem.verify`, on arranged cells."""
    if (decisions is None) == (multipliers is None):
        raise InputError("verify needs either decisions or multipliers=, and only one of them.")
    programme, labelled = goals.compile(cells.vocabulary(options)), cells.y is not None
    if multipliers is None:
        table = _table(cells, options, decisions)
        return Verdict.of(programme, table, best_found(solve), labelled)
    given = _multipliers(programme, multipliers)
    best = best_found(solve)
    blind = uniform_table(
        _table(cells, options, np.full(len(cells), (*options.names, options.classes[0])[0]))
    )
    reference = blind if best is None else best.table
    prices = _prices(programme, given, reference, None if best is None else best.prices)
    costs = equivalent_costs(programme, reference, prices)
    rule = DecisionRule.of(
        options, costs[None], np.ones(1), cells.group_names, quantities=cells.units
    )
    verdict = Verdict.of(programme, _table(cells, options, rule), best, labelled)
    if labelled:
        return verdict
    return replace(verdict, dual_bound=_dual_bound(programme, cells, rule, prices, reference))


def _table(cells: Cells, options: Options, decisions: object) -> FloatArray:
    """Groups × options × classes: the joint probabilities under any form of decisions."""
    if isinstance(decisions, DecisionRule):
        _require_same_options(decisions, options)
        return table_under(decisions, cells)
    if isinstance(options, Subsets):
        return table_of_shares(_memberships(decisions, options, len(cells)), cells, options)
    if _is_distribution(decisions):
        return table_of_shares(_distribution(decisions, options, len(cells)), cells, options)
    masses = cells.masses if cells.y is None else cells.true_masses
    entries = _chosen(decisions, options, len(cells))
    entries += 0 if cells.groups is None else cells.groups * len(options)
    count = len(cells.group_names or [None]) * len(options)
    sums = [np.bincount(entries, column, count) for column in masses.T]
    return np.array(sums, float).T.reshape(-1, len(options), masses.shape[1])


def _require_same_options(rule: DecisionRule, options: Options) -> None:
    classes = [list(map(str, each.classes)) for each in (rule.options, options)]
    same = rule.options.names == options.names and rule.options.text == options.text
    if not same or classes[0] != classes[1]:
        raise InputError(
            f"The rule has the options {rule.options.text}, and the problem has "
            f"{options.text}. Classes and options must be the same, in the same order."
        )


def _is_distribution(decisions: object) -> bool:
    """A list of tuples names sets of classes, unless it holds floats; other tables are shares."""
    if isinstance(decisions, list | tuple):
        first = decisions[0] if decisions else None
        if isinstance(first, tuple):
            return all(isinstance(entry, float) for entry in first)
        return all(isinstance(row, list | np.ndarray) for row in decisions) and not any(
            isinstance(entry, str) for entry in (() if first is None else first)
        )
    shape: tuple[int, ...] = getattr(decisions, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def _distribution(decisions: Any, options: Options, count: int) -> np.ndarray:
    shares = validation.numbers(decisions, "decisions")
    if shares.shape != (count, len(options)):
        raise InputError(
            f"A distribution must have the shape {(count, len(options))}: a row for each cell and "
            f"a column for each option ({listing(options.names)}). Its shape is {shares.shape}."
        )
    validation.require_non_negative(np.where(abs(shares) < 1e-7, 0, shares), "decisions")
    totals = shares.sum(axis=1)
    if abs(totals[row := abs(totals - 1).argmax()] - 1) > validation.ROUNDING_NOISE:
        raise InputError(f"Each row of decisions must sum to 1; row {row} sums to {totals[row]:g}.")
    columns = validation.column_names(decisions)
    if columns is not None and not only_counts(decisions.columns):
        with within("the columns of decisions"):
            order = [options.option_index(name) for name in columns]
            if len(set(order)) < len(order):
                raise InputError("An option is named twice.")
        shares = shares[:, np.argsort(order)]
    return np.maximum(shares, 0) / totals[:, None]


def _memberships(decisions: Any, options: Subsets, count: int) -> FloatArray:
    """Cells × classes of the chances of being in the set, from those or from the sets' labels."""
    if _is_distribution(decisions):
        chances = validation.class_scores(decisions, options.classes)
    else:
        codes, distinct = _coded(decisions, count)
        chances = np.zeros((len(distinct), len(options.classes)))
        with within("decisions"):
            for row, label in zip(chances, distinct, strict=True):
                row[options.members_of(label)] = 1
        chances = chances[codes]
    validation.require_per_row(chances.shape[:1], count, "decisions")
    sizes, noise = chances.sum(axis=1), validation.ROUNDING_NOISE
    invalid = (sizes < 1 - noise) | (sizes > options.max_size + noise) | (chances > 1).any(axis=1)
    if invalid.any():
        raise InputError(
            f"Row {invalid.argmax()} of decisions is no option: they are {options.text}, each "
            "class in the set with a probability from 0 to 1."
        )
    return chances


def _chosen(decisions: object, options: Options, count: int) -> np.ndarray:
    """The position of each cell's option."""
    codes, distinct = _coded(decisions, count)
    with within("decisions"):
        return np.array([options.option_index(name) for name in distinct], np.intp)[codes]


def _coded(decisions: object, count: int) -> tuple[IntArray, Sequence[Hashable]]:
    """Each cell's decision as a position among the distinct ones, and those."""
    if isinstance(decisions, list | tuple):
        sets = list | set | frozenset
        named = (tuple(entry) if isinstance(entry, sets) else entry for entry in decisions)
        decisions = np.fromiter(named, dtype=object)
    return validation.coded(validation.per_row(decisions, count, "decisions"), "decisions")


def _multipliers(programme: ProblemData, multipliers: Any) -> np.ndarray:
    names = [constraint.name for constraint in programme.constraints]
    if _is_by_name(multipliers):
        known = Names(names, "constraint")
        by_position = {known.index(name): value for name, value in multipliers.items()}
        multipliers = [by_position.get(position, 0.0) for position in range(len(names))]
    given = np.atleast_1d(validation.numbers(multipliers, "multipliers"))
    if given.shape != (len(names),) or not (abs(given) <= MAX_MAGNITUDE).all():
        raise InputError(
            f"multipliers must hold a finite number, up to {MAX_MAGNITUDE:g}, for each of the "
            f"{len(names)} constraints, in order or by name; got {listing(given.ravel())}."
        )
    for constraint, value in zip(programme.constraints, given, strict=True):
        if value < 0 and not constraint.rows[0].two_sided:
            raise InputError(
                f"The multiplier of {constraint.name!r} is {value:g}, but that of an inequality is "
                "never negative: it is the gain from loosening the bound."
            )
    return given


def _is_by_name(multipliers: Any) -> bool:
    """Whether this is a mapping, or a Series with names such as `Solution.to_frame` gives."""
    if hasattr(multipliers, "keys") and getattr(multipliers, "ndim", 0) == 1:
        return all(isinstance(key, str) for key in multipliers.index)
    return isinstance(multipliers, Mapping)


def _prices(
    programme: ProblemData, multipliers: np.ndarray, table: np.ndarray, optimal: np.ndarray | None
) -> np.ndarray:
    """The prices that give these multipliers.

    A multiplier does not say how its price splits over the pieces of a ``max``, nor what the
    denominator of a ratio is. Both are taken from the optimum.
    """
    pieces = programme.objective.pieces
    factors = [np.array([piece.base(table) for piece in pieces])]
    factors += [dual_factors(constraint, table) for constraint in programme.constraints]
    prices: list[float] = []
    for own, total in zip(factors, [1.0, *multipliers], strict=True):
        usable = own * total > 0
        hint = usable * (1 if optimal is None else optimal[len(prices) :][: len(own)])
        split = hint if hint.any() else usable
        prices += list(split * (total / (split @ own)) if split.any() else split * 0.0)
    return np.array(prices)


def _dual_bound(
    programme: ProblemData, cells: Cells, rule: DecisionRule, prices: np.ndarray, table: np.ndarray
) -> float | None:
    """The bound that some prices prove. For a ratio it is the best level that they confirm."""
    sums = partial(rule.pass_sums, cells.masses, cells.groups)
    objective = programme.objective
    unproved = objective(table)
    if (bound := certify(programme, prices, unproved, sums).bound) is not None:
        return bound
    for step in 4.0 ** np.arange(-5, 10):
        claim = unproved - objective.sign * step * (abs(unproved) or 1)
        if (bound := certify(programme, prices, claim, sums).bound) is not None:
            break
    else:
        return None
    for _ in range(_HALVINGS):
        middle = (bound + unproved) / 2
        confirmed = certify(programme, prices, middle, sums).bound is not None
        bound, unproved = (middle, unproved) if confirmed else (bound, middle)
    return float(bound)
