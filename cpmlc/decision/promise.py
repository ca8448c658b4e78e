"""What is asked of a rule beyond its fitting rows: ``confidence`` and ``guarantee``."""

from numbers import Real
from typing import Literal, NamedTuple, Self, TypeAlias, get_args

from cpmlc.errors import InputError, parameter
from cpmlc.validation import one_of

Confidence: TypeAlias = float | Literal["mean"]
"""The probability with which all bounds hold, or that each holds on average."""

Guarantee: TypeAlias = Literal["exact", "approximate"]
"""Whether a promise is proved at every size, or becomes true as the rows grow many."""

Delta: TypeAlias = float | None
"""The probability with which a test may err; None where a bound need only hold on average."""


class Promise(NamedTuple):
    """A confidence, and how it is to be guaranteed."""

    confidence: Confidence
    guarantee: Guarantee = "exact"

    @classmethod
    def of(cls, confidence: object, guarantee: Guarantee, labelled: bool = True) -> Self | None:
        """The arguments, checked; None if they ask for nothing."""
        one_of(get_args(Guarantee), guarantee, "guarantee")
        name = parameter("confidence")
        if confidence is None:
            if guarantee == "exact":
                return None
            needs = " needs " + name + ": a probability such as 0.95, or 'mean'."
            raise InputError(parameter("guarantee", guarantee) + needs)
        on_average = isinstance(confidence, str) and confidence == "mean"
        level: Confidence = "mean" if on_average else checked_confidence(confidence, ", or 'mean'")
        if not labelled:
            raise InputError(
                name
                + " needs the true classes or true labels of some rows: pass "
                + parameter("y")
                + "."
            )
        return cls(level, guarantee)

    @property
    def delta(self) -> Delta:
        """The probability with which the promise may fail."""
        return None if self.confidence == "mean" else 1 - self.confidence

    @property
    def level(self) -> str:
        """The confidence in a sentence."""
        if self.confidence == "mean":
            return "on average"
        return f"at {100 * self.confidence:g}% confidence"


def checked_confidence(confidence: object, other: str = "") -> float:
    """A confidence level as a float. ``other`` ends the list of what the caller allows."""
    if isinstance(confidence, Real) and 0.5 <= float(confidence) < 1:
        return float(confidence)
    raise InputError(
        parameter("confidence") + " must be a probability of at least 0.5 and below 1, such as "
        f"0.95{other}; got {confidence!r}."
    )
