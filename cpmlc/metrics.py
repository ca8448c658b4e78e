"""The terms of the metric language as Python objects with operators.

Examples
--------
>>> from cpmlc.metrics import error, miss, reject
>>> error + 0.3 * reject
error + 0.3 * reject
>>> miss("malignant")["over 60"] <= 0.02
miss(malignant)["over 60"] <= 0.02
"""

from collections.abc import Hashable, Iterable
from dataclasses import replace

from cpmlc.errors import InputError
from cpmlc.expressions import (
    Constraint,
    Expression,
    Extreme,
    Mean,
    Number,
    Probability,
    Term,
    as_alternatives,
    as_expression,
    as_name,
)

__all__ = [
    "Constraint",
    "Expression",
    "P",
    "accuracy",
    "balanced_accuracy",
    "error",
    "errors",
    "f1",
    "fbeta",
    "fpr",
    "maximum",
    "mean",
    "minimum",
    "miss",
    "precision",
    "quantity",
    "rate",
    "recall",
    "reject",
    "selective_error",
    "size",
    "specificity",
]

error = Term("error")
"""The probability that the true class is outside the chosen option."""
reject = Term("reject")
"""The probability that ``reject`` is chosen."""
accuracy = Term("accuracy")
"""The probability that the true class alone is chosen."""
balanced_accuracy = Term("balanced_accuracy")
"""The mean recall of the classes; for labels, the mean of their recalls and specificities."""
size = Term("size")
"""The mean number of classes in the chosen option, or of chosen labels in a row."""
selective_error = Term("selective_error")
"""The error among the cases that are not rejected: ``error / (1 - reject)``."""
errors = Term("errors")
"""In a multi-label problem, the mean number of wrong labels in a row."""


def P(decide: object = None, true: object = None) -> Probability:
    """The joint probability of a decision and a true class.

    Either may be left out, or be a tuple of alternatives. A set such as ``{"a", "b"}`` is the
    option that holds those classes. ``P(decide="a").given(true="b")`` is a conditional probability.
    """
    if decide is None and true is None:
        raise InputError("P needs decide=, true= or both.")
    return Probability(as_alternatives(decide), as_alternatives(true))


def recall(label: Hashable = None) -> Term:
    """Given this class, the probability that it alone is chosen.

    Here and in the other terms, ``"*"`` stands for each class in turn, and a multi-label problem
    pools all labels where none is given.
    """
    return _term("recall", label)


def miss(label: Hashable = None) -> Term:
    """Given this class, the probability that it is outside the chosen option."""
    return _term("miss", label)


def fpr(label: Hashable = None) -> Term:
    """Given any other class, the probability that this one alone is chosen."""
    return _term("fpr", label)


def specificity(label: Hashable = None) -> Term:
    """Given any other class, the probability that this one is not chosen alone: 1 - ``fpr``."""
    return _term("specificity", label)


def precision(label: Hashable = None) -> Term:
    """Given that this class alone is chosen, the probability that it is the true one."""
    return _term("precision", label)


def f1(label: Hashable = None) -> Term:
    """The harmonic mean of this class's precision and recall."""
    return _term("f1", label)


def fbeta(label: Hashable = None, beta: float | None = None) -> Term:
    """The F-score in which this class's recall counts ``beta`` times as much as its precision."""
    weight = None if beta is None else as_expression(beta)
    if not isinstance(weight, Number) or weight.value <= 0:
        raise InputError(f"fbeta needs a beta above 0, as in fbeta('ill', 2); got {beta!r}.")
    return replace(_term("fbeta", label), beta=weight.value)


def rate(option: object = None) -> Term:
    """The probability that this option is chosen; a tuple or set is the option of those classes."""
    return _term("rate", option)


def quantity(name: str) -> Term:
    """A number of each row, such as its amount, by which to multiply a term."""
    if not isinstance(name, str) or not name.isidentifier():
        raise InputError(
            f"The name of a quantity must be one word, such as 'amount'; got {name!r}."
        )
    return Term(name)


def maximum(*expressions: object) -> Extreme:
    """The largest of some expressions, or of a list of them: ``max(...)`` in text."""
    return Extreme("max", _operands("max", expressions))


def minimum(*expressions: object) -> Extreme:
    """The smallest of some expressions, or of a list of them: ``min(...)`` in text."""
    return Extreme("min", _operands("min", expressions))


def mean(*expressions: object) -> Mean:
    """The average of some expressions, or of a list of them. ``mean(f1("*"))`` is macro-F1."""
    return Mean(_operands("mean", expressions))


def _term(word: str, argument: object) -> Term:
    return Term(word, None if argument is None else as_name(argument))


def _operands(word: str, operands: tuple[object, ...]) -> tuple[Expression, ...]:
    if len(operands) == 1 and isinstance(operands[0], Iterable):
        operands = tuple(operands[0])
    if not operands:
        raise InputError(f"{word} needs at least one expression.")
    return tuple(map(as_expression, operands))


# The text's own spellings. They stay out of __all__, so that a star import keeps the built-ins.
max = maximum
min = minimum
