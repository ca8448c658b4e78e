"""Why the labels of a repaired row changed."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from html import escape
from time import monotonic

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import listing
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.conflicts import (
    Conflict,
    Forcing,
    conflict_among,
    forcing_chains,
    shrinking_deadline,
)
from cpmlc.logic.encoding import Encoding
from cpmlc.logic.prover import prover_for
from cpmlc.logic.rule import Rule
from cpmlc.parallel import deadline_after
from cpmlc.repairing.batch import Status
from cpmlc.repairing.running import Outcome
from cpmlc.repairing.task import Task
from cpmlc.validation import BoolArray, IntArray, dense

_HEADLINES = {
    "valid": "needed no repair",
    "optimal": "was repaired at the least cost, {cost:.6g}",
    "feasible": "was repaired at a cost of {cost:.6g}, which is not proved to be the least",
    "unknown": "was left as it came: the search reached its limit before it found a valid answer",
    "infeasible": "was left as it came: its fixed cells break the rules",
}


@dataclass(frozen=True)
class Change:
    """One changed label and its reason.

    Attributes
    ----------
    on
        Whether it was turned on, or else off.
    missing
        Whether it had no score.
    given, rules
        Values of other labels in the repaired row, and a chain of rules that forces the change
        from them. None of either can be left out. Both are empty if nothing forces the change, as
        when swaps carry a label across the split on the way to another.
    """

    label: str
    on: bool
    missing: bool
    given: dict[str, bool]
    rules: tuple[Rule, ...]

    @property
    def event(self) -> str:
        """What happened, without the reason."""
        return f"{self.label}{' (no score)' * self.missing} was turned {_state(self.on)}"

    def __str__(self) -> str:
        if not self.rules:
            return f"{self.event} along the way; no rule forces that."
        premises = [
            f"{listing(names, 20)} {'is' if len(names) == 1 else 'are'} {_state(value)}"
            for value in (True, False)
            if (names := [label for label, on in self.given.items() if on == value])
        ]
        reason = f"because {' and '.join(premises)}" if premises else "as it must be in every row"
        return _with_rules(f"{self.event}, {reason}:", self.rules)


@dataclass(frozen=True, repr=False)
class Explanation:
    """What happened to one row. Print it.

    Attributes
    ----------
    broken
        The rules that the row broke as it came.
    changes
        Each changed label, with its reason.
    conflict
        For an infeasible row, a minimal set of rules that its fixed cells contradict.
    complete
        False if the repair's time limit ended the search for reasons. Some may then be missing,
        or have a rule to spare.
    row, name
        The row's position, and the label of the index by which it was asked for, if any.
    """

    row: int
    status: str
    cost: float
    broken: tuple[Rule, ...]
    changes: tuple[Change, ...]
    conflict: tuple[Rule, ...]
    complete: bool = True
    name: Hashable = field(default=None, compare=False)

    def __str__(self) -> str:
        row = self.row if self.name is None else f"{self.name} (at position {self.row})"
        lines = [f"Row {row} {_HEADLINES[self.status].format(cost=self.cost)}."]
        if self.broken:
            lines.append(_with_rules("As it came, it broke:", self.broken))
        if self.conflict:
            lines.append(_with_rules("Its fixed cells contradict:", self.conflict))
        lines += [
            str(change) if change.rules or self.complete else f"{change.event}."
            for change in self.changes
        ]
        if not self.complete:
            lines.append("Time ran out, so reasons may be missing or longer than they need be.")
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def explain(task: Task, outcome: Outcome, row: int) -> Explanation:
    """Explain one row of an outcome, within the task's time limit."""
    bound, rows, status = task.bound, np.array([row]), Status(outcome.status[row])
    start, end = dense(outcome.start[rows]), dense(outcome.sets[rows])
    missing = task.scores.unscored(rows)[0]
    broken = sorted(bound.broken(start).indices) if status != Status.VALID else []
    changes, conflict, complete = [], Conflict(()), True
    if status == Status.INFEASIBLE:
        conflict = _conflict(task, rows, start[0])
        complete = conflict.minimal
    elif (start != end).any():
        with suppress(TimeoutError):  # Reading the rules does not count against the reasons' time.
            prover_for(bound, deadline_after(task.time_limit))
        deadline = shrinking_deadline(task.time_limit)
        for label, forcing in _reasons(bound, start[0], end[0], deadline).items():
            given = {bound.labels[other]: on for other, on in forcing.premises.items()}
            name, on = bound.labels[label], bool(end[0, label])
            changes.append(Change(name, on, bool(missing[label]), given, tuple(forcing.rules)))
        complete = monotonic() < deadline
    return Explanation(
        row,
        status.name.lower(),
        float(outcome.cost[row]),
        tuple(bound.rules[position] for position in broken),
        tuple(changes),
        conflict.rules,
        complete,
    )


def _conflict(task: Task, rows: IntArray, start: BoolArray) -> Conflict:
    """The rules that the fixed cells of one row contradict."""
    fixed = task.fixed_in(rows)
    labels = np.flatnonzero(() if fixed is None else fixed[0])
    literals = np.where(start[labels], labels + 1, -labels - 1)
    try:
        return conflict_among(task.bound, literals, task.time_limit) or Conflict(())
    except TimeoutError:
        return Conflict((), minimal=False)


def _reasons(
    bound: BoundRules, start: NDArray[np.bool_], end: NDArray[np.bool_], deadline: float
) -> dict[int, Forcing]:
    """For each changed label, what forces it.

    The labels that an optimal set kept force all its changes: if fewer would do, they would cost
    no more. Swaps, and answers cut short, may need other changes as premises.
    """
    changed = np.flatnonzero(start != end).tolist()

    def forced(labels: list[int]) -> dict[int, Forcing]:
        conclusions = {label: bool(end[label]) for label in labels}
        return forcing_chains(bound, _premises(bound.encoding, end, labels), conclusions, deadline)

    chains = forced(changed)
    for label in changed:
        if label not in chains and monotonic() < deadline:
            chains |= forced([label])
    return {label: chains.get(label, Forcing([], {})) for label in changed}


def _premises(encoding: Encoding, values: NDArray[np.bool_], open_: list[int]) -> dict[int, bool]:
    """The values of other labels that can bear on the open ones: few, even in an ontology.

    They are the inputs of gates, and the false literals of constraints that they do not settle.
    """
    constraints = encoding.constraints
    known = np.arange(encoding.variables) < len(values)
    known[open_] = False
    variables = np.abs(constraints.literals) - 1
    true = known[variables] & (values.take(variables, mode="clip") == (constraints.literals > 0))
    owners = np.arange(len(constraints)).repeat(np.diff(constraints.starts))
    unsettled = constraints.weight_of(true) < constraints.need
    bearing = np.union1d(variables[unsettled[owners] & ~true], np.abs(encoding.gates.literals) - 1)
    return {label: bool(values[label]) for label in bearing[known[bearing]].tolist()}


def _state(on: bool) -> str:
    return "on" if on else "off"


def _with_rules(heading: str, rules: tuple[Rule, ...]) -> str:
    return "\n    ".join([heading, *(rule.cited for rule in rules)])
