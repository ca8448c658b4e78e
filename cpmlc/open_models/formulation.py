"""A ``CpModel`` with what CP-SAT does not keep: named statements, and amounts in real units."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import frexp, inf, ldexp
from typing import NamedTuple

import numpy as np
from ortools.sat.python import cp_model
from ortools.sat.python.cp_model_helper import ConstraintProto
from scipy.sparse import diags_array

from cpmlc.errors import InputError, listing
from cpmlc.files.text import FilePath
from cpmlc.open_models.amounts import Amount, Comparison, Stated
from cpmlc.open_models.linearisation import interval_ends, kind_of, linearised
from cpmlc.open_models.programme import Programme, export_format, save_through
from cpmlc.open_models.wcnf import save_wcnf
from cpmlc.validation import FloatArray

_SUFFIXES = (".lp", ".mps", ".wcnf", ".pbtxt", ".txt", ".pb")
# A maximum of real amounts is an integer of so many bits, which counts a very small unit.
_LEVEL_BITS = 40
# Other solvers get a row with larger coefficients scaled down.
_LARGEST_COEFFICIENT = 1e9


class Objective(NamedTuple):
    """An amount to minimise, which is the user's negated if that is to be maximised."""

    cost: Amount
    maximize: bool = False
    text: str = "the objective"


@dataclass
class Formulation:
    """A ``CpModel`` and its meaning. Constraints and variables go by their positions in it.

    Attributes
    ----------
    statements
        The constraints under each name that can be part of a conflict. The others only define.
    names
        The name of each constraint for a file, but for those added to the ``CpModel`` itself.
    stated
        Linear constraints as they were written.
    maxima
        For each variable that stands for the largest of some amounts, its unit and those.
    objective, written
        The last objective given here, and the text that the ``CpModel`` then had for it.
    """

    model: cp_model.CpModel = field(default_factory=cp_model.CpModel)
    statements: dict[str, list[int]] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    stated: dict[int, Stated] = field(default_factory=dict)
    maxima: dict[int, tuple[float, Sequence[Amount]]] = field(default_factory=dict)
    objective: Objective = field(default_factory=lambda: Objective(Amount.of(0), False, "nothing"))
    written: str = ""

    def __len__(self) -> int:
        return len(self.model.proto.constraints)

    def copy(self) -> "Formulation":
        """A copy in which what was given to the ``CpModel`` itself has its name and meaning too."""
        if fault := len(self) > len(self.names) and self.model.validate():
            raise InputError(f"CP-SAT refuses what was added to the model: {fault}")
        twin = Formulation(
            self.model.clone(),
            {name: list(indices) for name, indices in self.statements.items()},
            *(dict(self.names), dict(self.stated), dict(self.maxima), self._current_objective()),
        )
        for index in sorted(set(range(len(self))) - self.names.keys()):
            twin._adopt(index)
        return twin

    @contextmanager
    def defining(self, name: str) -> Iterator[None]:
        """Name the constraints that a block adds and does not `state`."""
        first = len(self)
        yield
        for index in range(first, len(self)):
            self.names.setdefault(index, name)

    def state(self, name: str, index: int, in_files: str | None = None) -> None:
        """Make a constraint a part of a statement."""
        self.statements.setdefault(name, []).append(index)
        self.names[index] = in_files or name

    def add(self, name: str, constraint: cp_model.BoundedLinearExpression | bool) -> None:
        """Add a linear constraint to a statement."""
        self.state(name, index := self.model.add(constraint).index)
        if isinstance(constraint, Comparison):
            self.stated[index] = constraint.stated
        elif isinstance(constraint, cp_model.BoundedLinearExpression):
            amount = Amount.total(constraint.vars, constraint.coeffs, constraint.offset)
            self._remember(index, amount, constraint.bounds.flattened_intervals())

    def withdraw(self, first: int) -> None:
        """Take back the constraints from a position on. CP-SAT can only empty them."""
        for index in range(first, len(self)):
            self.model.proto.constraints[index].copy_from(ConstraintProto())
            self.stated.pop(index, None)
        self.statements = {name: own for name, own in self.statements.items() if own[0] < first}

    def maximum(self, pieces: Sequence[Amount]) -> Amount:
        """An amount that is at least each of some others."""
        if len(pieces) == 1:
            return pieces[0]
        reach = max(abs(each.in_units().least) for piece in pieces for each in (piece, -piece))
        unit = ldexp(1.0, frexp(reach)[1] - _LEVEL_BITS)
        level = self.model.new_int_var(-(2**_LEVEL_BITS), 2**_LEVEL_BITS, "maximum")
        self.maxima[level.index] = unit, pieces
        largest = Amount.total([level], [unit])
        with self.defining("maximum"):
            for comparison in (largest >= piece for piece in pieces):
                self.stated[self.model.add(comparison).index] = comparison.stated
        return largest

    def exact(self, solution: Sequence[int]) -> FloatArray:
        """The values of a solution's variables, with each maximum at just what it stands for."""
        values = np.array(solution, float)
        for index, (unit, pieces) in self.maxima.items():
            values[index] = max(piece.value(values) for piece in pieces) / unit
        return values

    def aim(self, objective: Objective, at_most: float = inf) -> None:
        """Give CP-SAT an objective in whole numbers, which it reports in the user's units."""
        whole = objective.cost.in_units(at_most)
        self.model.clear_objective()
        native = self.model.proto.objective
        native.vars.extend(whole.indices)
        native.coeffs.extend(whole.units)
        native.offset = whole.least * whole.scale - whole.origin
        native.scaling_factor = (-1 if objective.maximize else 1) / whole.scale
        self.objective, self.written = objective, str(native)

    def save(self, path: FilePath) -> None:
        """Write a `copy` in the format that the suffix names."""
        suffix, proto = export_format(path, _SUFFIXES), self.model.proto
        cost, maximize, _ = self.objective
        if suffix in (".lp", ".mps"):
            self.programme().save(path)
        elif suffix == ".wcnf":
            names = [variable.name for variable in proto.variables]
            programme = linearised(proto, self.names, cost, maximize, {})
            save_wcnf(path, programme, names, cost.in_units())
        else:
            self.aim(self.objective)
            for index, name in self.names.items():
                proto.constraints[index].name = name
            save_through(path, self.model.export_to_file)

    def programme(self) -> Programme:
        """For solvers of real numbers: in the user's units, with the maxima as real variables."""
        cost, maximize, _ = self.objective
        whole = linearised(self.model.proto, self.names, cost, maximize, self.stated)
        units = np.ones(len(whole.columns))
        units[list(self.maxima)] = [unit for unit, _ in self.maxima.values()]
        matrix = whole.matrix @ diags_array(1 / units)
        largest = abs(matrix).max(axis=1).toarray().ravel()
        scales = np.where(largest > _LARGEST_COEFFICIENT, np.ldexp(1.0, -np.frexp(largest)[1]), 1)
        return replace(
            whole,
            lower=whole.lower * units,
            upper=whole.upper * units,
            integer=~np.isin(np.arange(len(units)), list(self.maxima)),
            cost=whole.cost / units,
            matrix=diags_array(scales) @ matrix,
            row_lower=whole.row_lower * scales,
            row_upper=whole.row_upper * scales,
        )

    def _current_objective(self) -> Objective:
        proto = self.model.proto
        if proto.has_floating_point_objective():
            native = proto.floating_point_objective
            maximize, factor = native.maximize, -1.0 if native.maximize else 1.0
        elif not proto.has_objective():
            return Formulation().objective
        elif str(native := proto.objective) == self.written:
            return self.objective
        else:
            maximize, factor = native.scaling_factor < 0, abs(native.scaling_factor) or 1.0
        amount = self._amount(native.vars, native.coeffs) + native.offset
        return Objective(amount * factor, maximize)

    def _adopt(self, index: int) -> None:
        native = self.model.proto.constraints[index]
        if (kind := kind_of(native)) == "interval":
            return
        self.state(native.name or self._described(native), index)
        if native.name and kind == "linear" and not len(native.enforcement_literal):
            linear = native.linear
            self._remember(index, self._amount(linear.vars, linear.coeffs), list(linear.domain))

    def _remember(self, index: int, amount: Amount, domain: Sequence[int]) -> None:
        if len(domain) == 2:
            self.stated[index] = Stated(amount, *interval_ends(domain))

    def _amount(self, indices: Sequence[int], factors: Sequence[float]) -> Amount:
        variables = [cp_model.IntVar(self.model.proto, index) for index in indices]
        return Amount.total(variables, list(factors))

    def _described(self, native: ConstraintProto) -> str:
        """A name for a constraint that has none, by which its author can tell it."""
        kind = kind_of(native)
        own = getattr(native, kind, None)
        literals = [*getattr(own, "vars", ()), *getattr(own, "literals", ())]
        literals += [index for each in getattr(own, "exprs", ()) for index in each.vars]
        variables = self.model.proto.variables
        names = [variables[max(at, ~at)].name or "?" for at in literals]
        name = text = f"{kind} constraint" + (f" on {listing(names, 4)}" if names else "")
        copies = 1
        while name in self.statements:
            name = f"{text} ({(copies := copies + 1)})"
        return name
