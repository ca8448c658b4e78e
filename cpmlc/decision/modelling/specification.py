"""A problem's objective and constraints, parsed, and waiting for the masses of the classes."""

from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import expressions as tree
from cpmlc.decision.modelling.linearisation import Linearisation, Scope
from cpmlc.decision.modelling.parser import ParsedConstraint, parse_constraint, parse_objective
from cpmlc.decision.modelling.problem_data import (
    Constraint,
    Objective,
    ProblemData,
    Quantity,
    Row,
    Term,
)
from cpmlc.decision.modelling.terms import Vocabulary
from cpmlc.decision.modelling.weighted import nodes_of, quantity_names
from cpmlc.errors import InputError, LimitError, within

Goal: TypeAlias = str | tree.Expression
Bound: TypeAlias = str | tree.Constraint
Bounds: TypeAlias = Bound | Iterable[Bound] | Mapping[str, Bound]

MAX_CONSTRAINTS = 10_000


class MatrixConstraint(NamedTuple):
    """The paper's form: the sum of ``alpha`` times the joint probabilities is at most ``gamma``."""

    alpha: np.ndarray
    gamma: float

    @property
    def text(self) -> str:
        """The constraint in a report."""
        return f"sum(alpha * P) <= {self.gamma:g}"


@dataclass(frozen=True, eq=False)
class Specification:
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
    moved
        Numbers that replace the bounds of some constraints, by name.
    """

    sense: str
    objective: tree.Expression | None
    cost: Any
    constraints: Mapping[str, ParsedConstraint | MatrixConstraint]
    moved: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def parse(
        cls,
        minimize: object = None,
        maximize: object = None,
        cost: Any = None,
        subject_to: object = (),
        default: str = "error",
    ) -> "Specification":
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
        return tuple(sorted({name for name in self._group_indices() if isinstance(name, str)}))

    @property
    def grouped(self) -> bool:
        """Whether some term is within a group, or within each."""
        return bool(self._group_indices())

    @property
    def quantities(self) -> tuple[str, ...]:
        """The numbers of each row by which terms are multiplied."""
        return quantity_names(self._expressions())

    def _group_indices(self) -> list[tree.Name]:
        """What stands in square brackets, anywhere."""
        nodes = (node for expression in self._expressions() for node in nodes_of(expression))
        return [node.group for node in nodes if isinstance(node, tree.InGroup)]

    def _expressions(self) -> list[tree.Expression]:
        texts = [each for each in self.constraints.values() if isinstance(each, ParsedConstraint)]
        sides = [part for parsed in texts for part in parsed.constraint.parts]
        return sides if self.objective is None else [self.objective, *sides]

    def check(self, vocabulary: Vocabulary) -> None:
        """Raise an error for an unknown name, or for anything that is not linear."""
        self.compile(vocabulary)

    def compile(self, vocabulary: Vocabulary) -> ProblemData:
        """The problem as numbers, with each ``*`` spelled out."""
        linearisation = Linearisation(vocabulary)
        objective = self._objective(linearisation)
        constraints: dict[str, Constraint] = {}
        texts: dict[str, str] = {}
        for name, stated in self.constraints.items():
            with within(f"the constraint '{name[:200]}'"):
                for text, constraint in _spelled_out(name, stated, linearisation):
                    if texts.setdefault(constraint.name, text) != text:
                        raise InputError(f"Another constraint is also named '{constraint.name}'.")
                    _limit_count(len(texts))
                    bound = self.moved.get(constraint.name, self.moved.get(name))
                    constraints[constraint.name] = (
                        constraint if bound is None else constraint.moved_to(bound)
                    )
        notes = vocabulary.notes(linearisation.words)
        return ProblemData(vocabulary.shape, objective, tuple(constraints.values()), notes)

    def with_bound(self, name: str, bound: float) -> "Specification":
        """A copy with another bound on one constraint, or on all that a ``*`` stands for."""
        return replace(self, moved={**self.moved, name: bound})

    def lines(self) -> list[list[str]]:
        """The objective and the constraints as two columns of a report."""
        lines = [[self.sense, "a cost matrix" if self.objective is None else str(self.objective)]]
        for position, (name, stated) in enumerate(self.constraints.items()):
            text = name if stated.text == name else f"{name}: {stated.text}"
            lines.append(["" if position else "subject to", text])
        return lines

    def to_json(self) -> dict[str, Any]:
        """Plain data, with the keys of a model file."""
        constraints = {
            name: stated.text
            if isinstance(stated, ParsedConstraint)
            else {"alpha": stated.alpha.tolist(), "gamma": stated.gamma}
            for name, stated in self.constraints.items()
        }
        if self.objective is None:
            return {"cost": np.asarray(self.cost, float).tolist(), "subject_to": constraints}
        return {self.sense: str(self.objective), "subject_to": constraints}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Specification":
        """The specification that `to_json` described."""
        constraints = {
            name: parse_constraint(stated, name)
            if isinstance(stated, str)
            else MatrixConstraint(np.array(stated["alpha"], float), float(stated["gamma"]))
            for name, stated in data["subject_to"].items()
        }
        return replace(cls.parse(**{**data, "subject_to": ()}), constraints=constraints)

    def _objective(self, linearisation: Linearisation) -> Objective:
        if self.objective is None:
            return Objective((_weighted_sum(self.cost, linearisation.vocabulary, "cost"),))
        with within("the objective"):
            maximize = self.sense == "maximize"
            return linearisation.objective(self.objective, maximize, str(self.objective))


def _spelled_out(
    name: str, stated: ParsedConstraint | MatrixConstraint, linearisation: Linearisation
) -> Iterator[tuple[str, Constraint]]:
    """The constraints that one statement stands for, each with its text."""
    if isinstance(stated, MatrixConstraint):
        quantity = _weighted_sum(stated.alpha, linearisation.vocabulary, f"alpha[{name}]")
        yield name, Constraint(name, (Row(quantity, upper=stated.gamma),))
        return
    for scope in linearisation.scopes(Scope(), bool(stated.class_stars), bool(stated.group_stars)):
        text = stated.text_for(scope.each_class, scope.each_group)
        own = text if name == stated.text else _indexed(name, scope)
        yield text, linearisation.constraint(own, stated.constraint, scope)


def _weighted_sum(matrix: ArrayLike, vocabulary: Vocabulary, text: str) -> Quantity:
    form = vocabulary.cost(matrix)
    return Quantity(form, terms=(Term(1.0, form, text=text),))


def _parse_constraints(subject_to: object) -> dict[str, ParsedConstraint]:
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
