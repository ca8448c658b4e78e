"""From expressions of the metric language to the rows and the objective of a programme."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, product
from math import isfinite, prod
from typing import NamedTuple, TypeVar, cast

import numpy as np

from cpmlc import expressions as tree
from cpmlc.decision.modelling.algebra import (
    Algebra,
    NotLinear,
    ZeroDivisor,
    is_number,
    merged,
    number,
    scaled,
)
from cpmlc.decision.modelling.problem_data import (
    Constraint,
    Objective,
    PieceSums,
    Quantity,
    Row,
    bounded,
)
from cpmlc.decision.modelling.terms import Vocabulary
from cpmlc.decision.modelling.weighted import WeightedVocabulary, distributed
from cpmlc.errors import InputError, LimitError

MAX_PIECES = 10_000
# Sums of linear pieces cost only a dual each, as long as nothing spells them out.
MAX_PIECE_SUMS = 1_000_000
MAX_COEFFICIENTS = 100_000_000
MAX_MAGNITUDE = 1e100

# A step of the algebra takes about as long as handling this many coefficients.
_STEP = 500
_CONVEX, _FLAT, _CONCAVE = 1, 0, -1
_EXCERPT = 200
_PLACES = (
    "max and abs can only be minimised or stand on the small side of a constraint, "
    "and min can only be maximised or stand on the large side"
)
_RATIO_SUMS = (
    "a ratio whose denominator depends on the decisions can only be combined with numbers, or "
    "with ratios of the same denominator. Other sums can only be the whole objective; in a "
    "constraint, bound each ratio by itself, as in f1(*) >= 0.8"
)
_Name = TypeVar("_Name")


class Scope(NamedTuple):
    """What ``*`` stands for at the moment, and the group that terms are measured in."""

    each_class: str | None = None
    each_group: str | None = None
    group: int | None = None


class _Pieces(NamedTuple):
    """The largest (convex) or smallest (concave) of some quantities; a single one is flat."""

    quantities: Sequence[Quantity]
    curvature: int = _FLAT

    @property
    def number(self) -> float | None:
        only = self.quantities[0]
        return only.offset if self.curvature == _FLAT and is_number(only) else None

    @property
    def extremes(self) -> Sequence[Sequence[Quantity]]:
        """The pieces of each of the extremes that this is the sum of."""
        pieces = self.quantities
        return pieces.extremes if isinstance(pieces, PieceSums) else [pieces]

    def map(self, change: Callable[[Quantity], Quantity], curvature: int) -> "_Pieces":
        """With a change that is linear made to every piece."""
        extremes = tuple(tuple(map(change, own)) for own in self.extremes)
        return _Pieces(extremes[0] if len(extremes) == 1 else PieceSums(extremes), curvature)

    def times(self, factor: float) -> "_Pieces":
        curvature = -self.curvature if factor < 0 else self.curvature
        return self.map(lambda quantity: scaled(quantity, factor), curvature)


class Linearisation:
    """States objectives and constraints over the table of one vocabulary.

    ``words`` collects the terms that were used.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.words: set[str] = set()
        self._algebra = Algebra(vocabulary.marginals, vocabulary.shape[1])
        self._work = 0
        self._in_objective = False

    def objective(self, expression: tree.Expression, maximize: bool, text: str) -> Objective:
        """The objective of minimising, or maximising, an expression."""
        self._in_objective = True
        with _located(expression):
            pieces = self._value(expression, Scope())
            if pieces.curvature == (_CONVEX if maximize else _CONCAVE):
                raise NotLinear(_PLACES)
        return Objective(pieces.quantities, maximize, text)

    def constraint(self, name: str, node: tree.Constraint, scope: Scope) -> Constraint:
        """The rows of a constraint."""
        self._in_objective = False
        with _located(node):
            parts = [self._value(part, scope) for part in node.parts]
            if all(part.number is not None for part in parts):
                raise InputError("It compares only numbers, and says nothing of the decisions.")
            if len(parts) == 3:
                ascending = parts if node.comparison == "<=" else parts[::-1]
                return Constraint(name, self._range(*ascending))
            small = {"<=": 0, ">=": 1}.get(node.comparison)
            if small is not None and _is_abs(node.parts[small]):
                bound, inner = parts[1 - small].number, parts[small].quantities
                if bound is not None and len(inner) == 2:
                    return Constraint(name, (Row(inner[0], -bound, bound),), absolute=True)
            return Constraint(name, self._rows(parts[0], node.comparison, parts[1]))

    def scopes(self, scope: Scope, each_class: bool, each_group: bool) -> Iterator[Scope]:
        """The scope with each class, each group, or each pair of those in turn."""
        vocabulary = self.vocabulary
        classes = vocabulary.subjects if each_class else [scope.each_class]
        groups = map(str, vocabulary.groups.known) if each_group else [scope.each_group]
        return (Scope(label, group, scope.group) for label, group in product(classes, groups))

    def _rows(self, left: _Pieces, comparison: str, right: _Pieces) -> Sequence[Row]:
        if left.number is not None:
            return self._rows(right, {"<=": ">=", ">=": "<=", "==": "=="}[comparison], left)
        bound = _addend(right)
        difference = self._difference(left, right, bound)
        if difference.curvature not in (_FLAT, {"<=": _CONVEX, ">=": _CONCAVE}.get(comparison)):
            raise NotLinear(_PLACES)
        lower = -np.inf if comparison == "<=" else bound
        upper = np.inf if comparison == ">=" else bound
        return bounded(difference.quantities, lower, upper)

    def _range(self, low: _Pieces, inner: _Pieces, high: _Pieces) -> tuple[Row, ...]:
        if inner.number is not None:
            raise InputError("The middle of a range must be a term, as in 0.1 <= reject <= 0.2.")
        if low.curvature == inner.curvature == high.curvature == _FLAT:
            width = self._total([high, low.times(-1)]).quantities[0]
            varies = width.denominator or merged(width.numerator).values.any()
            if not varies and isfinite(width.offset):
                (quantity,) = self._difference(inner, low, _addend(low)).quantities
                if _addend(low) > _addend(high):
                    raise InputError("The range is empty: its ends are the wrong way round.")
                return (Row(quantity, _addend(low), _addend(high)),)
        zero = _Pieces([number(0.0)])
        steps = (self._total([low, inner.times(-1)]), self._total([inner, high.times(-1)]))
        return tuple(row for step in steps for row in self._rows(step, "<=", zero))

    def _difference(self, left: _Pieces, right: _Pieces, bound: float) -> _Pieces:
        """The left side less all of the right side but its number, which stays the bound."""
        if right.number is not None:
            return left
        return self._total([left, right.times(-1), _Pieces([number(bound)])])

    def _value(self, node: tree.Expression, scope: Scope) -> _Pieces:
        with _located(node):
            pieces = self._evaluate(node, scope)
        for quantity in chain(*pieces.extremes):
            self._spend(quantity)
            form = quantity.numerator
            largest = np.abs(form.values).max(initial=0.0)
            if not largest + abs(form.constant) <= MAX_MAGNITUDE or 0 < largest < 1 / MAX_MAGNITUDE:
                raise LimitError(
                    f"'{_excerpt(node)}' is too large or too small to compute with. Keep factors "
                    f"between {1 / MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}."
                )
        return pieces

    def _evaluate(self, node: tree.Expression, scope: Scope) -> _Pieces:
        match node:
            case tree.Number(value):
                return _Pieces([number(value)])
            case tree.Term("balanced_accuracy"):
                return self._value(self.vocabulary.balanced_accuracy(node), scope)
            case tree.Term() | tree.Probability():
                return _Pieces([self._measure(node, scope)])
            case tree.InGroup(inner, name):
                group = self.vocabulary.groups.index(_filled(name, scope.each_group))
                if scope.group not in (None, group):
                    raise InputError(f"'{_excerpt(node)}' stands within a second group.")
                return self._value(inner, scope._replace(group=group))
            case tree.Sum(addends):
                return self._total([self._value(x, scope).times(sign) for sign, x in addends])
            case tree.Product():
                return self._product(node, scope)
            case tree.Mean():
                operands = self._operands(node, scope)
                return self._total(operands).times(1 / len(operands))
            case tree.Extreme():
                return self._extreme(node, scope)
        raise TypeError(f"not an expression: {node!r}")

    def _measure(
        self, node: tree.Term | tree.Probability, scope: Scope, times: str | None = None
    ) -> Quantity:
        each = scope.each_class
        if isinstance(node, tree.Term):
            self.words.add(node.word)
            node = replace(node, argument=_filled(node.argument, each))
        else:
            node = replace(node, decide=_filled(node.decide, each), true=_filled(node.true, each))
        share = self.vocabulary.share(node, scope.group)
        if times is not None and isinstance(self.vocabulary, WeightedVocabulary):
            share = self.vocabulary.times(share, times)
        text = str(node if scope.group is None else node[self.vocabulary.groups.known[scope.group]])
        try:
            return self._algebra.measure(share, text)
        except ZeroDivisor:
            raise InputError(
                f"{text} is undefined, because there are no cases to measure it on: the class or "
                "group has no rows or no mass, or the decision is not among the options."
            ) from None

    def _total(self, addends: Sequence[_Pieces]) -> _Pieces:
        curvatures = {addend.curvature for addend in addends} - {_FLAT}
        if len(curvatures) > 1:
            raise NotLinear(_PLACES)
        extremes = [own for addend in addends for own in addend.extremes]
        several = [own for own in extremes if len(own) > 1]
        others: list[tuple[Quantity, ...]] = []
        if len(several) > 1 and all(piece.denominator is None for piece in chain(*extremes)):
            _limit_pieces(prod(map(len, several)), MAX_PIECE_SUMS)
            extremes = [several[0], *(own for own in extremes if len(own) == 1)]
            others = list(map(tuple, several[1:]))
        _limit_pieces(prod(map(len, extremes)))
        sums = []
        for choice in product(*extremes):
            sums.append(self._algebra.total(choice))
            self._spend(sums[-1])
            if sums[-1].ratios and (several or not self._in_objective):
                raise NotLinear(_RATIO_SUMS)
        pieces = PieceSums((tuple(sums), *others)) if others else tuple(sums)
        return _Pieces(pieces, sum(curvatures))

    def _product(self, node: tree.Product, scope: Scope) -> _Pieces:
        if isinstance(self.vocabulary, WeightedVocabulary):
            match moved := distributed(node, self.vocabulary.units):
                case tree.Product(tree.Term() as name, "*", tree.Term("balanced_accuracy") as term):
                    return self._value(name * self.vocabulary.balanced_accuracy(term), scope)
                case tree.Product(tree.Term(word), "*", tree.Term() | tree.Probability() as term):
                    return _Pieces([self._measure(term, scope, times=word)])
                case tree.Expression():
                    return self._value(moved, scope)
        left, right = self._value(node.left, scope), self._value(node.right, scope)
        if node.operator == "*" and right.curvature != _FLAT:
            left, right = right, left
        curvature = left.curvature
        if curvature != _FLAT or right.curvature != _FLAT:
            factor = None if right.curvature else self._algebra.constant(right.quantities[0])
            if factor is None:
                raise NotLinear("max, min and abs can only be scaled by a number")
            curvature *= -1 if factor < 0 else 1
        operate = self._algebra.product if node.operator == "*" else self._algebra.quotient
        text = _excerpt(node)
        return left.map(lambda piece: operate(piece, right.quantities[0], text), curvature)

    def _extreme(self, node: tree.Extreme, scope: Scope) -> _Pieces:
        if node.word == "abs":
            inner = self._value(node.operands[0], scope)
            operands = [inner, inner.times(-1)]
        else:
            operands = self._operands(node, scope)
        curvature = _CONCAVE if node.word == "min" else _CONVEX
        if any(operand.curvature == -curvature for operand in operands):
            raise NotLinear("it nests a smallest value in a largest, or the other way round")
        _limit_pieces(sum(len(operand.quantities) for operand in operands))
        quantities = tuple(quantity for operand in operands for quantity in operand.quantities)
        if len(quantities) > 1 and any(quantity.ratios for quantity in quantities):
            raise NotLinear(_RATIO_SUMS)
        if all(map(is_number, quantities)):
            return _Pieces([max(quantities, key=lambda quantity: curvature * quantity.offset)])
        return _Pieces(quantities, curvature if len(quantities) > 1 else _FLAT)

    def _operands(self, node: tree.Extreme | tree.Mean, scope: Scope) -> list[_Pieces]:
        """The operands, each once for every class or group that a star in it stands for."""
        return [
            self._value(operand, each)
            for operand in node.operands
            for each in self.scopes(scope, *_free_stars(operand))
        ]

    def _spend(self, quantity: Quantity) -> None:
        bases = [quantity.denominator, *(term.denominator for term in quantity.terms)]
        self._work += _STEP + len(quantity.numerator.indices)
        self._work += sum(_STEP // 10 + len(base.indices) for base in bases if base is not None)
        if self._work > MAX_COEFFICIENTS:
            raise LimitError(
                f"The objective and constraints come to more than {MAX_COEFFICIENTS:,} "
                "coefficients. Use fewer constraints, classes, options or groups."
            )


@contextmanager
def _located(node: object) -> Iterator[None]:
    """Show the innermost part of an expression at which the algebra gave up."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            yield
    except NotLinear as fault:
        raise InputError(f"'{_excerpt(node)}' is not linear: {fault}.") from None
    except ZeroDivisor:
        raise InputError(f"'{_excerpt(node)}' divides by zero.") from None


def _excerpt(node: object) -> str:
    text = str(node)
    return text if len(text) <= _EXCERPT else text[:_EXCERPT] + " ..."


def _limit_pieces(count: int, most: int = MAX_PIECES) -> None:
    if count > most:
        raise LimitError(
            f"Its max, min and abs combine to more than {most:,} linear pieces. "
            "Bound them in separate constraints."
        )


def _is_abs(node: tree.Expression) -> bool:
    return isinstance(node, tree.Extreme) and node.word == "abs"


def _addend(side: _Pieces) -> float:
    """The plain number in a side such as ``recall(a) + 0.1``."""
    offset = side.quantities[0].offset
    return offset if side.curvature == _FLAT and isfinite(offset) else 0.0


def _filled(name: _Name, each: str | None) -> _Name:
    """A name, or a tuple of them, with the star's meaning in place of each star."""
    if isinstance(name, tuple):
        return cast(_Name, tuple(_filled(member, each) for member in name))
    return cast(_Name, each) if isinstance(name, tree.Wildcard) else name


def _free_stars(node: tree.Expression) -> tuple[bool, bool]:
    """Whether ``*`` stands for a class, and for a group, outside any inner max, min or mean."""
    if isinstance(node, tree.Term):
        return _filled(node.argument, "") != node.argument, False
    if isinstance(node, tree.Probability):
        return _filled((node.decide, node.true), "") != (node.decide, node.true), False
    if isinstance(node, tree.Extreme | tree.Mean) and not _is_abs(node):
        return False, False
    inner = [_free_stars(part) for part in node.parts]
    here = isinstance(node, tree.InGroup) and isinstance(node.group, tree.Wildcard)
    return any(label for label, _ in inner), here or any(group for _, group in inner)
