"""The answer of an open model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cpmlc.errors import InfeasibleError, NoRuleFoundError, parameter
from cpmlc.reporting import (
    MOST_LINES,
    ConstraintResult,
    Page,
    Reported,
    Table,
    constraint_page,
    number,
)
from cpmlc.validation import FloatArray, Matrix


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelResult(Reported):
    """The answer of an open model. Print it for a report.

    Attributes
    ----------
    status
        ``"optimal"``, or ``"feasible"`` where the proof is missing. The model of a repair may also
        say ``"infeasible"`` or ``"unknown"``, and has no figures then.
    objective, bound
        The value reached, and the solver's bound on the best one, or None.
    constraints
        Each constraint's value, bounds and slack. Of one with many entries, those of the tightest.
    multipliers
        What the objective gains per unit by which a bound is loosened or, for ``==``, rises. A
        constraint with many entries has an array. Integer models have none.
    distribution
        The share of each cell that gets each option, or rows × labels of 0 and 1.
    decisions
        Each cell's option, which is None where the cell is split; or rows × labels, boolean.
    conflict
        If infeasible, the names of constraints that cannot hold together, with none to spare.
    """

    status: str
    goal: str
    objective: float | None = None
    bound: float | None = None
    constraints: dict[str, ConstraintResult] = field(default_factory=dict)
    multipliers: dict[str, float | FloatArray] = field(default_factory=dict)
    distribution: FloatArray | None = None
    decisions: Matrix | None = None
    conflict: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def gap(self) -> float | None:
        """The most by which any answer could be better; None where there is no bound."""
        if self.objective is None or self.bound is None:
            return None
        return abs(self.objective - self.bound)

    @property
    def values(self) -> dict[str, float]:
        """The value of each constraint's expression."""
        return {name: result.value for name, result in self.constraints.items()}

    def _page(self) -> Page:
        if self.status == "infeasible":
            opening, *names = _conflict_lines(self.conflict)
            return [opening, Table(["conflict"], [[name] for name in names]), *self.notes]
        if self.objective is None:
            return [_OUT_OF_TIME]
        proof = f"Bound {number(self.bound)}, gap {number(self.gap, 2)}."
        outcome = f"{self.status.capitalize()}: {self.goal} = {number(self.objective)}. "
        outcome += "No bound is proved." if self.bound is None else proof
        return [outcome, *constraint_page(self.constraints), *self.notes]


class Unpacked(Sequence[Any]):
    """Lets a result stand for the named tuple of its ``_fields``, as in the first release."""

    _fields: ClassVar[tuple[str, ...]]

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def __iter__(self) -> Iterator[Any]:
        return iter(self._asdict().values())

    def __getitem__(self, at: int | slice) -> Any:
        return tuple(self)[at]

    def __len__(self) -> int:
        return len(self._fields)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple | Unpacked) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))


NOT_MINIMAL = "The search ended early, so some of these may have no part in the conflict."
_OUT_OF_TIME = (
    "The time ran out before any answer was found. Raise " + parameter("time_limit") + "."
)


def _conflict_lines(names: Sequence[str]) -> list[str]:
    """A sentence, and the members of a conflict on a line each."""
    subject = "this constraint" if len(names) == 1 else "these constraints together"
    rest = [f"and {len(names) - MOST_LINES:,} more"] * (len(names) > MOST_LINES)
    opening = f"The model is infeasible: nothing can meet {subject}."
    return [opening, *names[:MOST_LINES], *rest]


def infeasible(conflict: Sequence[str], notes: Sequence[str]) -> InfeasibleError:
    """The error for a problem's model that has no answer."""
    return InfeasibleError("\n".join(["\n  ".join(_conflict_lines(conflict)), *notes]), conflict)


def out_of_time() -> NoRuleFoundError:
    """The error for a problem's model whose time ran out with no answer."""
    return NoRuleFoundError(_OUT_OF_TIME, "time limit")
