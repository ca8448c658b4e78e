"""Terms that a quantity multiplies, as in ``amount * P(decide=fine, true=fraud)``.

Each case that the term counts then counts with its own number. What the term is out of stays as it
is, so ``amount * miss(fraud)`` is the missed amount for each case of fraud.
"""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import expressions as tree
from cpmlc.decision.modelling.algebra import NotLinear
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.problem_data import Linear
from cpmlc.decision.modelling.set_terms import SetVocabulary
from cpmlc.decision.modelling.terms import ClassVocabulary, Share, Vocabulary, provisional_masses
from cpmlc.decision.quantities import Units
from cpmlc.validation import FloatArray

TERM_WORDS = frozenset((*ClassVocabulary.words, "balanced_accuracy"))

_ONE_TERM = (
    "a quantity can multiply a term or a sum of terms, but no product or quotient of terms and no "
    "other quantity. Any function of quantities can be passed as a quantity of its own"
)


class WeightedVocabulary(Vocabulary):
    """The terms of a `ClassVocabulary`, over a table that has its columns again for each quantity.

    ``marginals`` has all those columns.
    """

    words = ClassVocabulary.words

    def __init__(self, plain: ClassVocabulary, marginals: FloatArray, units: Units) -> None:
        groups = None if plain._groups is None else plain.groups.known
        super().__init__(marginals, plain.shape[1], plain.subjects, groups)
        self._plain, self.units = plain, units

    def term(self, term: tree.Term, group: int | None) -> Share:
        return self._placed(self._plain.term(term, group))

    def probability(self, event: tree.Probability, group: int | None) -> Share:
        return self._placed(self._plain.probability(event, group))

    def population(self, group: int) -> Linear:
        return self._widened(self._plain.population(group))

    def cost(self, matrix: ArrayLike) -> Linear:
        return self._widened(self._plain.cost(matrix))

    def balanced_accuracy(self, term: tree.Term) -> tree.Expression:
        return self._plain.balanced_accuracy(term)

    def notes(self, words: Collection[str]) -> tuple[str, ...]:
        return self._plain.notes(words)

    def share(self, node: tree.Term | tree.Probability, group: int | None) -> Share:
        """By itself, a quantity stands for its mean."""
        if not isinstance(node, tree.Term) or node.word not in self.units or node.argument:
            return super().share(node, group)
        cases = self._widened(self._plain.count(group))
        return self.times(Share(cases, None if group is None else cases), node.word)

    def times(self, share: Share, name: str) -> Share:
        """The same cases, each counted with its number."""
        offset = len(self.subjects) * (1 + list(self.units).index(name))
        count = Linear(share.count.indices + offset, share.count.values * self.units[name])
        return Share(count, share.out_of)

    def _placed(self, share: Share) -> Share:
        out_of = None if share.out_of is None else self._widened(share.out_of)
        return Share(self._widened(share.count), out_of)

    def _widened(self, form: Linear) -> Linear:
        rows, classes = np.divmod(form.indices, len(self.subjects))
        return Linear(rows * self.shape[2] + classes, form.values, form.constant)


def class_vocabulary(
    options: Options, marginals: FloatArray, groups: Sequence[Hashable] | None, units: Units | None
) -> Vocabulary:
    """The vocabulary of a table of classes, with or without quantities."""
    if isinstance(options, Subsets):
        return SetVocabulary(options, marginals, groups)
    plain = ClassVocabulary(options, marginals[:, : len(options.classes)], groups)
    return WeightedVocabulary(plain, marginals, units) if units else plain


def before_data(options: Options, groups: Sequence[str], names: Sequence[str]) -> Vocabulary:
    """`ClassVocabulary.before_data`, with made-up quantities too."""
    if isinstance(options, Subsets):
        if names:
            raise options.refusal(f"The quantity {names[0]!r}")
        return SetVocabulary.before_data(options, groups)
    plain = ClassVocabulary.before_data(options, groups)
    if not names:
        return plain
    more = provisional_masses(plain.marginals.size * len(names)).reshape(len(plain.marginals), -1)
    return WeightedVocabulary(plain, np.hstack([plain.marginals, more]), dict.fromkeys(names, 1.0))


def quantity_names(expressions: Iterable[tree.Expression]) -> tuple[str, ...]:
    """The unknown words that multiply a term. Any other unknown word is taken for a misspelling."""
    names = set()
    for node in (node for expression in expressions for node in nodes_of(expression)):
        if isinstance(node, tree.Product) and node.operator == "*":
            sides = [side for side in (node.left, node.right) if not has_terms(side)]
            if len(sides) == 1:
                names |= {x.word for x in nodes_of(sides[0]) if isinstance(x, tree.Term)}
    return tuple(sorted(names))


def distributed(node: tree.Product, names: Collection[str]) -> tree.Expression | None:
    """A product with its quantities moved a step towards single terms; None if it has none to move.

    At the end of these steps stands ``name * term``, which is given back in that order.
    """

    def is_number(part: tree.Expression) -> bool:
        return not any(isinstance(x, tree.Term | tree.Probability) for x in nodes_of(part))

    def times(left: tree.Expression, right: tree.Expression) -> tree.Product:
        return tree.Product(left, "*", right)

    if node.operator != "*" or not mentions(node, names) or any(map(is_number, node.parts)):
        return None
    factor, other = (node.right, node.left) if has_terms(node.left) else (node.left, node.right)
    if has_terms(factor) or not has_terms(other):
        raise NotLinear(_ONE_TERM)
    match factor, other:
        case tree.Sum(addends), _:
            return tree.Sum(tuple((sign, times(x, other)) for sign, x in addends))
        case tree.Product(left, "*", right), _:
            return times(left, times(right, other))
        case tree.Product(left, "/", right), _ if is_number(right):
            return tree.Product(times(left, other), "/", right)
        case tree.Term(), tree.Term() | tree.Probability():
            return times(factor, other)
        case tree.Term(), tree.Sum(addends):
            return tree.Sum(tuple((sign, times(factor, x)) for sign, x in addends))
        case tree.Term(), tree.InGroup(inner, group):
            return tree.InGroup(times(factor, inner), group)
        case tree.Term(), tree.Mean() | tree.Extreme():
            return replace(other, operands=tuple(times(factor, x) for x in other.parts))
        case tree.Term(), tree.Product(left, operator, right) if is_number(right):
            return tree.Product(times(factor, left), operator, right)
        case tree.Term(), tree.Product(left, "*", right) if is_number(left):
            return times(left, times(factor, right))
    raise NotLinear(_ONE_TERM)


def mentions(node: tree.Expression, names: Collection[str]) -> bool:
    """Whether an expression holds one of some quantities."""
    return any(isinstance(each, tree.Term) and each.word in names for each in nodes_of(node))


def has_terms(node: tree.Expression) -> bool:
    """Whether an expression holds anything but numbers and bare words that are no term."""
    return any(
        isinstance(each, tree.Probability)
        or (isinstance(each, tree.Term) and (each.word in TERM_WORDS or each.argument is not None))
        for each in nodes_of(node)
    )


def nodes_of(expression: tree.Expression) -> Iterator[tree.Expression]:
    """An expression and all its parts."""
    pending = [expression]
    while pending:
        yield (node := pending.pop())
        pending += node.parts
