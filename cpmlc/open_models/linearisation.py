"""A CP-SAT model as an integer linear programme.

A clause is a sum of literals that reaches 1. A constraint that holds only if some literals do is
loosened, for each that is false, by the most that it can be broken: the big-M method. A domain with
holes gets a boolean for each of its intervals.
"""

from collections.abc import Mapping, Sequence
from math import inf

import numpy as np
from ortools.sat.python.cp_model_helper import ConstraintProto, CpModelProto
from scipy.sparse import csr_array

from cpmlc.errors import InputError
from cpmlc.open_models.amounts import Amount, Stated
from cpmlc.open_models.programme import Programme

# Coefficients by literal, where ``~index`` is a negated boolean.
Terms = list[tuple[int, float]]


def kind_of(constraint: ConstraintProto) -> str:
    """CP-SAT's word for a constraint, such as ``"linear"`` or ``"table"``."""
    return next((kind for kind in _KINDS if getattr(constraint, f"has_{kind}")()), "empty")


_KINDS = [
    *("linear", "bool_or", "bool_and"),
    *(name[4:] for name in dir(ConstraintProto) if name.startswith("has_")),
]


def interval_ends(domain: Sequence[int]) -> list[float]:
    """The ends of a domain's intervals, with infinity for the ends of CP-SAT's integers."""
    return [end if abs(end) < 2**62 else end * inf for end in domain]


def linearised(
    proto: CpModelProto,
    names: Mapping[int, str],
    cost: Amount,
    maximize: bool,
    stated: Mapping[int, Stated],
) -> Programme:
    """The programme of a model, with names and real coefficients for some of its constraints."""
    rows = _Rows(proto)
    for index, constraint in enumerate(proto.constraints):
        name = names.get(index) or constraint.name or f"constraint {index}"
        if (own := stated.get(index)) is None:
            rows.add_constraint(name, constraint)
        else:
            indices, factors, constant = own.amount.merged()
            terms = list(zip(indices.tolist(), factors.tolist(), strict=True))
            rows.add(name, terms, own.lower - constant, own.upper - constant)
    for literal in proto.assumptions:
        rows.add("assumption", [(literal, 1)], 1, inf)
    indices, factors, constant = (-cost if maximize else cost).merged()
    shape = len(rows.names), len(rows.columns)
    return Programme(
        rows.columns,
        np.array(rows.low, float),
        np.array(rows.high, float),
        np.ones(shape[1], bool),
        rows.names,
        csr_array((np.array(rows.entries, float), rows.indices, rows.starts), shape),
        np.array(rows.lower, float),
        np.array(rows.upper, float),
        np.bincount(indices, factors, shape[1]).astype(float),
        constant,
        maximize,
    )


class _Rows:
    """The columns and rows of a programme, as they are collected."""

    def __init__(self, proto: CpModelProto) -> None:
        domains = [list(variable.domain) for variable in proto.variables]
        self.columns = [variable.name or f"aux{at}" for at, variable in enumerate(proto.variables)]
        self.low, self.high = [own[0] for own in domains], [own[-1] for own in domains]
        self.names: list[str] = []
        self.lower: list[float] = []
        self.upper: list[float] = []
        self.entries: list[float] = []
        self.indices: list[int] = []
        self.starts = [0]
        for at, domain in enumerate(domains):
            if len(domain) > 2:
                self._add_domain(f"domain of {self.columns[at]}", [(at, 1)], domain, [])

    def add_constraint(self, name: str, constraint: ConstraintProto) -> None:
        """Add the rows for one constraint of CP-SAT."""
        only_if = list(constraint.enforcement_literal)
        match kind := kind_of(constraint):
            case "linear":
                linear = constraint.linear
                terms: Terms = list(zip(linear.vars, linear.coeffs, strict=True))
                self._add_domain(name, terms, list(linear.domain), only_if)
            case "bool_and":
                for literal in constraint.bool_and.literals:
                    self.add(name, [(literal, 1)], 1, inf, only_if)
            case "bool_or" | "at_most_one" | "exactly_one":
                terms = [(literal, 1) for literal in getattr(constraint, kind).literals]
                lower, upper = -inf if kind == "at_most_one" else 1, inf if kind == "bool_or" else 1
                self.add(name, terms, lower, upper, only_if)
            case "lin_max":
                target, reached = constraint.lin_max.target, []
                for piece in constraint.lin_max.exprs:
                    terms = list(zip(target.vars, target.coeffs, strict=True))
                    terms += [(at, -by) for at, by in zip(piece.vars, piece.coeffs, strict=True)]
                    reached.append(self._new_boolean())
                    self.add(name, terms, piece.offset - target.offset, inf, only_if)
                    self.add(name, terms, -inf, piece.offset - target.offset, reached[-1:])
                self.add(name, [(at, 1) for at in reached], 1, inf, only_if)
            case _ if kind != "empty":
                raise InputError(
                    f"{name!r} is of the kind {kind!r}, which only CP-SAT knows. State it with "
                    "linear and boolean constraints, or save the model as .pbtxt."
                )

    def add(
        self, name: str, terms: Terms, lower: float, upper: float, only_if: Sequence[int] = ()
    ) -> None:
        """Add ``lower <= terms <= upper``, which need hold only if all of some literals do."""
        row: dict[int, float] = {}
        for literal, factor in terms:
            if literal < 0:
                literal, factor, lower, upper = ~literal, -factor, lower - factor, upper - factor
            row[literal] = row.get(literal, 0) + factor
        ends = [(by * self.low[at], by * self.high[at]) for at, by in row.items()]
        least, most = sum(map(min, ends)), sum(map(max, ends))
        if only_if:
            plain: Terms = list(row.items())
            if lower > least:
                self.add(name, plain + [(~on, lower - least) for on in only_if], lower, inf)
            if upper < most:
                self.add(name, plain + [(~on, upper - most) for on in only_if], -inf, upper)
        elif -inf < lower < upper < inf:  # LP files have no ranges.
            self.add(name, list(row.items()), lower, inf)
            self.add(name, list(row.items()), -inf, upper)
        elif lower > -inf or upper < inf:
            self.names.append(name)
            self.lower.append(lower)
            self.upper.append(upper)
            self.indices += row
            self.entries += row.values()
            self.starts.append(len(self.indices))

    def _add_domain(self, name: str, terms: Terms, domain: list[int], only_if: list[int]) -> None:
        ends = interval_ends(domain)
        if len(ends) == 2:
            self.add(name, terms, ends[0], ends[1], only_if)
            return
        within = [self._new_boolean() for _ in ends[::2]]
        for at, lower, upper in zip(within, ends[::2], ends[1::2], strict=True):
            self.add(name, terms, lower, upper, [at])
        self.add(name, [(at, 1) for at in within], 1, inf, only_if)

    def _new_boolean(self) -> int:
        self.columns.append(f"aux{len(self.columns)}")
        self.low.append(0)
        self.high.append(1)
        return len(self.columns) - 1
