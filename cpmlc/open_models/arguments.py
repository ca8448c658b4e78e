"""The constraints and the objective that a user gives an open model, and how a model shows them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from cpmlc.errors import InputError
from cpmlc.expressions import Constraint, Expression
from cpmlc.logic.formula import Formula
from cpmlc.logic.rule import Rule
from cpmlc.reporting import MOST_LINES, Page, Table

# What is written in the metric language, and what in the rule language.
Metric = str | Constraint | Expression
Logical = str | Formula | Rule


class Addition(NamedTuple):
    """One or more constraints under one name. ``named`` is false if their place gave the name."""

    name: str
    parts: list[object]
    named: bool


def additions(constraints: object, taken: Collection[str]) -> Iterator[Addition]:
    """Read one constraint, a list, or a dict from a name to one or to a list.

    Text that is given no name is its own, and adds nothing if the model has it already.
    """
    if isinstance(constraints, Mapping):
        for name, given in constraints.items():
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"The name of a constraint must be a string, not {name!r}.")
            if name in taken:
                raise InputError(f"The model already has a constraint named {name!r}.")
            yield Addition(name, _flat(given), True)
        return
    place = 0
    for given in _flat(() if constraints is None else constraints):
        if not isinstance(given, Metric | Logical):
            while (name := f"constraints[{place}]") in taken:
                place += 1
            yield Addition(name, [given], False)
        elif (name := given.name if isinstance(given, Rule) else str(given)) not in taken:
            yield Addition(name, [given], True)
        place += 1


def _flat(given: object) -> list[object]:
    # cvxpy's expressions can be iterated too, but are no lists of constraints.
    single = isinstance(given, Metric | Logical | Mapping | bytes) or hasattr(given, "is_dcp")
    if single or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0:
        return [given]
    return [part for each in given for part in _flat(each)]


def chosen_objective(minimize: object, maximize: object) -> tuple[object, bool]:
    """The objective that was given, if any, and whether it is to be maximised."""
    if minimize is not None and maximize is not None:
        raise InputError("Give one objective, not both minimize and maximize.")
    return (minimize, False) if maximize is None else (maximize, True)


def goal_text(maximize: bool, text: str = "the objective") -> str:
    """An objective in words."""
    return f"{'maximize' if maximize else 'minimize'} {text}"


def sizes_table(sizes: Mapping[str, int]) -> Page:
    """A model's named constraints, with the number of the solver's rows for each."""
    lines = [[name, f"{size:,}"] for name, size in sizes.items()]
    if rest := list(sizes.values())[MOST_LINES // 2 : -MOST_LINES // 2]:
        # The last are the user's own.
        lines[MOST_LINES // 2 : -MOST_LINES // 2] = [[f"{len(rest):,} more", f"{sum(rest):,}"]]
    return [Table(["constraint", "size"], lines)] if lines else []
