"""A problem's objective and constraints, parsed, and waiting for the masses of the classes."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from cpmlc import expressions as tree
from cpmlc.decision.linearisation import Linearisation, Scope
from cpmlc.decision.parser import ParsedConstraint, parse_constraint, parse_objective
from cpmlc.decision.programme import Constraint, Objective, Programme, Quantity, Term
from cpmlc.decision.vocabulary import Vocabulary
from cpmlc.errors import InputError, LimitError

MAX_CONSTRAINTS = 10_000


@dataclass(frozen=True, eq=False)
class Goals:
    """What is to be optimised, and under which constraints.

    Python objects pass through their text, so both ways of writing mean the same.

    Attributes
    ----------
    sense
        ``"minimize"`` or ``"maximize"``.
    objective, cost
        The expression, or the cost matrix as it was given. One of them is None.
    constraints
        By name; a constraint that was given no name is named by its text.
    """

    sense: str
    objective: tree.Expression | None
    cost: Any
    constraints: Mapping[str, ParsedConstraint]

    @classmethod
    def parse(
        cls,
        minimize: Any = None,
        maximize: Any = None,
        cost: Any = None,
        subject_to: Any = (),
        default: str = "error",
    ) -> "Goals":
        """Read a problem's arguments. With no objective, ``default`` is minimised."""
        arguments = {"minimize": minimize, "maximize": maximize, "cost": cost}
        given = {key: value for key, value in arguments.items() if value is not None}
        if len(given) > 1:
            raise InputError(f"Give one objective, not both {' and '.join(given)}.")
        constraints = _parse_constraints(subject_to)
        if cost is not None:
            return cls("minimize", None, deepcopy(cost), constraints)
        ((sense, objective),) = (given or {"minimize": default}).items()
        if not isinstance(objective, str | tree.Expression):
            raise InputError(
                f"{sense} must be text, such as 'error + 0.3 * reject', or an expression from "
                f"cpmlc.metrics, not {type(objective).__name__}. A matrix goes in cost=."
            )
        return cls(sense, parse_objective(str(objective), sense), None, constraints)

    @property
    def groups(self) -> tuple[str, ...]:
        """The groups that are mentioned by name."""
        pending = [part for parsed in self.constraints.values() for part in parsed.constraint.parts]
        pending += [] if self.objective is None else [self.objective]
        names = set()
        while pending:
            node = pending.pop()
            pending += node.parts
            if isinstance(node, tree.InGroup) and isinstance(node.group, str):
                names.add(node.group)
        return tuple(sorted(names))

    def check(self, vocabulary: Vocabulary) -> None:
        """Raise an error for an unknown name, or for anything that is not linear."""
        self.programme(vocabulary)

    def programme(self, vocabulary: Vocabulary) -> Programme:
        """The problem as numbers, with each ``*`` spelled out."""
        linearisation = Linearisation(vocabulary)
        objective = self._objective(linearisation)
        constraints: dict[str, Constraint] = {}
        texts: dict[str, str] = {}
        for name, parsed in self.constraints.items():
            with _within(f"the constraint '{name}'"):
                stars = bool(parsed.class_stars), bool(parsed.group_stars)
                for scope in linearisation.scopes(Scope(), *stars):
                    text = parsed.text_for(scope.each_class, scope.each_group)
                    own = text if name == parsed.text else _indexed(name, scope)
                    if texts.setdefault(own, text) != text:
                        raise InputError(f"Another constraint is also named '{own}'.")
                    _limit_count(len(texts))
                    constraints[own] = linearisation.constraint(own, parsed.constraint, scope)
        notes = vocabulary.notes(linearisation.words)
        return Programme(vocabulary.shape, objective, tuple(constraints.values()), notes)

    def _objective(self, linearisation: Linearisation) -> Objective:
        if self.objective is None:
            form = linearisation.vocabulary.cost(self.cost)
            return Objective((Quantity(form, terms=(Term(1.0, form, text="cost"),)),))
        with _within("the objective"):
            maximize = self.sense == "maximize"
            return linearisation.objective(self.objective, maximize, str(self.objective))


def _parse_constraints(subject_to: Any) -> dict[str, ParsedConstraint]:
    if subject_to is None:
        return {}
    if isinstance(subject_to, str | tree.Constraint | tree.Expression):
        subject_to = [subject_to]
    if isinstance(subject_to, Mapping):
        entries = list(subject_to.items())
        for name in subject_to:
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"The name of a constraint must be a string, not {name!r}.")
    elif isinstance(subject_to, Iterable):
        entries = list(enumerate(subject_to))
    else:
        raise InputError(
            "subject_to must be a list of constraints, or a dict from name to constraint, "
            f"not {type(subject_to).__name__}."
        )
    _limit_count(len(entries))
    constraints = {}
    for key, entry in entries:
        source = f"subject_to[{key!r}]"
        if not isinstance(entry, str | tree.Constraint | tree.Expression):
            raise InputError(
                f"{source} must be text, such as 'error <= 0.05', or a comparison of terms from "
                f"cpmlc.metrics, not {type(entry).__name__}."
            )
        text = str(entry)
        constraints[key if isinstance(key, str) else text] = parse_constraint(text, source)
    return constraints


def _indexed(name: str, scope: Scope) -> str:
    filled = [each for each in (scope.each_class, scope.each_group) if each is not None]
    return f"{name}[{', '.join(filled)}]" if filled else name


def _limit_count(count: int) -> None:
    if count > MAX_CONSTRAINTS:
        raise LimitError(f"A problem may have at most {MAX_CONSTRAINTS:,} constraints.")


@contextmanager
def _within(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"In {place[:200]}: {error}") from None
