"""A CP-SAT model in the user's hands: a boolean for each row and label, under the label rules."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model_helper import FlatFloatExpr

from cpmlc.errors import InputError, LimitError, SolverError, listing, suggestion, within
from cpmlc.files.text import FilePath
from cpmlc.logic import sat
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.formula import Formula
from cpmlc.logic.rule import Rule
from cpmlc.logic.rules import RuleSet
from cpmlc.open_models import sat_solving
from cpmlc.open_models.amounts import Amount
from cpmlc.open_models.arguments import (
    Logical,
    Metric,
    additions,
    chosen_objective,
    goal_text,
    sizes_table,
)
from cpmlc.open_models.formulation import Formulation, Objective
from cpmlc.open_models.result import ModelResult
from cpmlc.parallel import deadline_after
from cpmlc.reporting import Page, Reported, counted
from cpmlc.validation import BoolArray, FloatArray, Matrix, RowSelection, one_of, seconds

MAX_MODEL_SIZE = 2_000_000

Variables = cp_model.IntVar | list[cp_model.IntVar] | list[list[cp_model.IntVar]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SetsResult(ModelResult):
    """The answer of a CP-SAT model.

    Attributes
    ----------
    labels, sets
        All labels, derived ones too, and rows × those as a boolean array.
    cost
        The value of ``model.cost``, whatever the objective was.
    """

    labels: tuple[str, ...]
    sets: BoolArray | None = None
    cost: float | None = None
    _model: "SatModel | None"
    _values: FloatArray | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_model": None}  # CP-SAT's objects cannot be pickled.

    @property
    def relevant(self) -> Matrix | None:
        """The `decisions`, under the name that `repair` gives them."""
        return self.decisions

    def value(self, expression: object) -> float:
        """The value of a variable, or of a linear expression."""
        if self._values is None:
            raise InputError(f"This result is {self.status}, so its variables have no values.")
        if self._model is None:
            raise InputError("This copy of the result has no model, and so no variables.")
        amount = self._model.expression(expression)
        if np.maximum(amount.literals, ~amount.literals).max(initial=0) >= len(self._values):
            raise InputError("This expression has a variable that was made after the solve.")
        return amount.value(self._values)


class SatModel(Reported, ABC):
    """Label sets for some rows in one CP-SAT model, open to further constraints and objectives.

    ``model[row, "dog"]`` is a boolean variable. With ``:`` or a list for the row or the label, it
    is a list of them.

    Attributes
    ----------
    rows, labels
        The names of the rows, and those of the labels, with the derived ones last.
    cost
        What the model minimises at first, in the user's units.
    """

    cost: Amount
    # What settles the variables that an objective does not mention.
    _tie_cost: Amount

    def __init__(self, bound: BoundRules, rows: RowSelection) -> None:
        encoding = bound.encoding
        if (size := len(rows) * (encoding.variables + len(encoding.constraints))) > MAX_MODEL_SIZE:
            raise LimitError(
                f"An open model allows rows × (labels + clauses) of at most {MAX_MODEL_SIZE:,}, "
                f"and this is {size:,}. Take fewer rows."
            )
        self.rows, self.labels = rows.keys, bound.labels
        self._bound, self._rows, self._formulation = bound, rows, Formulation()
        self._proto = self.model.proto
        self._columns = {label: at for at, label in enumerate(self.labels)}
        self._chosen = np.empty((len(rows), len(self.labels)), object)
        for place, column in np.ndindex(self._chosen.shape):
            name = self._in_row(self.labels[column], place)
            self._chosen[place, column] = self.model.new_bool_var(name)
        self._add_rules(bound)

    @property
    def model(self) -> cp_model.CpModel:
        """The ``CpModel``. Whatever is added to it counts."""
        return self._formulation.model

    def __getitem__(self, key: object) -> Variables:
        if len(self.rows) == 1 and (not isinstance(key, tuple) or str(key) in self._columns):
            key = self.rows[0], key
        if not isinstance(key, tuple) or len(key) != 2:
            raise InputError(
                f"Name a row and a label, as in model[{self.rows[0]!r}, {self.labels[0]!r}], or "
                f"use : for all of either; got {key!r}."
            )
        return self._chosen[self._rows.places(key[0])][..., self._places_of(key[1])].tolist()

    def expression(self, given: object) -> Amount:
        """A linear expression, or text for one, in a form that can be compared with any number."""
        if isinstance(given, Metric):
            return self._linear(given)
        if isinstance(given, cp_model.LinearExpr):
            self._require_own(FlatFloatExpr(given).vars)
        return Amount.of(given)

    def maximum(self, expressions: Iterable[object]) -> Amount:
        """The largest of some linear expressions, to be minimised or bounded from above."""
        listed = isinstance(expressions, Iterable) and not isinstance(expressions, str)
        if not (pieces := listed and [self.expression(each) for each in expressions]):
            raise InputError("maximum takes a list of one or more expressions.")
        return self._formulation.maximum(pieces)

    def add(self, constraints: object) -> None:
        """Add constraints for good, in any form that `solve` takes. A faulty list adds nothing."""
        first = len(self._formulation)
        try:
            self._add(constraints)
        except InputError:
            self._formulation.withdraw(first)
            raise

    def minimize(self, expression: object) -> None:
        """Replace the objective, by text or by a linear expression with any real coefficients."""
        self._formulation.aim(self._objective(expression, False))

    def maximize(self, expression: object) -> None:
        """Like `minimize`."""
        self._formulation.aim(self._objective(expression, True))

    def solve(
        self,
        constraints: object = (),
        minimize: object = None,
        maximize: object = None,
        solver: str | None = None,
        *,
        time_limit: float | None = None,
    ) -> SetsResult:
        """Solve the model as it stands, with some additions that hold for this call alone.

        Parameters
        ----------
        constraints
            A list, or a dict by name, of comparisons of linear expressions, of text, or of label
            rules, which then hold in every row.
        minimize, maximize
            Another objective.
        solver
            ``"CP-SAT"``.
        time_limit
            Seconds, after which the best answer so far is ``"feasible"``, with its bound.
        """
        if solver is not None:
            one_of(["CP-SAT"], solver, "solver")
        deadline = deadline_after(seconds(time_limit))
        model = self._extended(constraints, minimize, maximize)
        formulation = model._formulation
        cost, negated, text = formulation.objective
        outcome = sat_solving.solve(formulation, self._tie_cost, deadline)
        result = SetsResult(
            status=outcome.status,
            goal=goal_text(negated, text),
            conflict=tuple(outcome.conflict),
            notes=outcome.notes,
            labels=self.labels,
            _model=self,
        )
        if (values := outcome.values) is None:
            return model._answer(result)
        sets = values[: self._chosen.size].reshape(self._chosen.shape) > 0.5
        results = sat_solving.constraint_results(formulation, values)
        broken = [repr(name) for name, each in results.items() if not each.holds]
        if broken or not self._bound.valid(sets).all():
            raise SolverError(
                f"The solver's answer fails the independent check of "
                f"{listing(broken) or 'the rules'}. Its numbers may span too many orders of "
                "magnitude, or bound a maximum from below."
            )
        sign, columns = -1 if negated else 1, sets[:, : self._bound.columns]
        result = replace(
            result,
            objective=sign * cost.value(values) + 0.0,
            bound=sign * outcome.bound + 0.0,
            constraints=results,
            distribution=columns.astype(float),
            sets=sets,
            cost=self.cost.value(values),
            _values=values,
        )
        return model._answer(result)

    def save(
        self,
        path: FilePath,
        constraints: object = (),
        minimize: object = None,
        maximize: object = None,
    ) -> None:
        """Write the model, with additions as in `solve`, in the format that the suffix names.

        ``.lp``, ``.mps`` and ``.wcnf`` take linear and boolean constraints. CP-SAT's own text,
        ``.pbtxt`` or ``.txt``, and its binary ``.pb`` take all.
        """
        self._extended(constraints, minimize, maximize)._formulation.save(path)

    @abstractmethod
    def _linear(self, text: Metric) -> Amount:
        """The expression that some text stands for."""

    @abstractmethod
    def _cost(self, text: Metric, maximize: bool) -> Amount:
        """What is to be minimised for an objective in text."""

    @abstractmethod
    def _add_text(self, name: str, texts: list[Metric]) -> None:
        """Add the constraints that some text stands for."""

    @abstractmethod
    def _answer(self, result: SetsResult) -> SetsResult:
        """The result with its decisions, in the form that this model's users expect."""

    def _in_row(self, name: str, place: int) -> str:
        return name if len(self.rows) == 1 else f"{name}[{self.rows[place]}]"

    def _places_of(self, labels: object) -> int | list[int]:
        if isinstance(labels, slice) and labels == slice(None):
            return list(self._columns.values())
        if isinstance(labels, Iterable) and not isinstance(labels, Hashable):
            return [self._place_of(label) for label in labels]
        return self._place_of(labels)

    def _place_of(self, label: object) -> int:
        if str(label) not in self._columns:
            raise InputError(f"There is no label {label!r}.{suggestion(label, self.labels)}")
        return self._columns[str(label)]

    def _require_own(self, variables: Sequence[cp_model.IntVar]) -> None:
        for variable in variables:
            if variable.model_proto is not self._proto:
                raise InputError(f"The variable {str(variable)!r} belongs to another model.")

    def _add_rules(self, bound: BoundRules, name: str | None = None) -> None:
        formulation = self._formulation
        names = [name or bound.rules[rule].name for rule in bound.encoding.origin.tolist()]
        for place, chosen in enumerate(self._chosen):
            with formulation.defining(self._in_row("gate", place)):
                sat.constrain(self.model, bound.encoding, list(chosen))
                for index, own in enumerate(names, len(formulation) - len(names)):
                    formulation.state(own, index, self._in_row(own, place))

    def _fix(self, sets: BoolArray, fixed: BoolArray) -> None:
        """Hold the fixed cells, rows × labels, at their values in some sets."""
        for place, column in np.argwhere(fixed):
            name, label = f"{self.labels[column]} is fixed", self._chosen[place, column]
            index = self.model.add_bool_or([label if sets[place, column] else ~label]).index
            self._formulation.state(name, index, self._in_row(name, place))

    def _add_logical(self, name: str, rules: Sequence[Logical]) -> None:
        self._add_rules(RuleSet(rules).bind(self.labels), name)

    def _add(self, constraints: object) -> None:
        for name, parts, _ in additions(constraints, self._formulation.statements):
            if texts := [part for part in parts if isinstance(part, Metric)]:
                self._add_text(name, texts)
            with within(f"the constraint {name!r:.200}"):
                for part in (part for part in parts if not isinstance(part, Metric)):
                    self._add_object(name, part)

    def _add_object(self, name: str, given: object) -> None:
        if isinstance(given, Formula | Rule):
            self._add_logical(name, [given])
        elif isinstance(given, cp_model.BoundedLinearExpression | bool):
            self._require_own(getattr(given, "vars", ()))
            self._formulation.add(name, given)
        elif isinstance(given, cp_model.Constraint):
            raise InputError("What model.model.add returns is in the model already. Leave it out.")
        else:
            raise InputError(
                "Expected text, a label rule, or a comparison of the model's variables, such as "
                f"model.cost <= 3; got {type(given).__name__}."
            )

    def _objective(self, given: object, maximize: bool) -> Objective:
        if isinstance(given, Metric):
            return Objective(self._cost(given, maximize), maximize, str(given))
        with within("the objective"):
            amount = self.expression(given)
        return Objective(-amount if maximize else amount, maximize)

    def _extended(self, constraints: object, minimize: object, maximize: object) -> Self:
        given, negated = chosen_objective(minimize, maximize)
        model = copy(self)
        model._formulation = self._formulation.copy()
        model._add(constraints)
        if given is not None:
            model._formulation.objective = model._objective(given, negated)
        return model

    def _page(self) -> Page:
        formulation = self._formulation.copy()
        _, maximize, text = formulation.objective
        summary = (
            f"A CP-SAT model of {counted(len(self.rows), 'row')} × "
            f"{counted(len(self.labels), 'label')}, with "
            f"{counted(len(self._proto.variables), 'variable')} and "
            f"{counted(len(formulation), 'constraint')}: {goal_text(maximize, text)}."
        )
        sizes = {name: len(indices) for name, indices in formulation.statements.items()}
        return [summary, *sizes_table(sizes)]
