"""Numbers that come with each case, such as its amount, and that may multiply a term.

A quantity is one more weighting of the table of masses. Beside its classes, the table gets the
same columns again for each quantity, with every case's masses times its number. A term times a
quantity is then a linear form like any other, and a rule is still the cheapest option under a
table of costs, so no solver needs to know.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.errors import InputError, parameter, suggestion
from cpmlc.validation import FloatArray

Quantities: TypeAlias = Mapping[str, ArrayLike]
"""What callers pass: for each name, a number for each row. A DataFrame serves too."""

Units: TypeAlias = Mapping[str, float]
"""For each quantity of a table, in order, the number that counts as 1 there."""

_NEGATIVE = " Give its positive and its negative part as two quantities, and subtract their terms."


def columns_of(quantities: Any, names: Iterable[str] | None = None) -> dict[str, ArrayLike]:
    """The column of each name, by default of all, from a dict or a DataFrame."""
    given = quantities if isinstance(quantities, Mapping) else validation.column_names(quantities)
    if given is None and quantities is not None:
        raise InputError(
            parameter("quantities") + " must be a dict from each name to a number for each row, "
            f"or a DataFrame; got {type(quantities).__name__}."
        )
    known = {str(name): name for name in given or ()}
    wanted = list(known if names is None else names)
    for name in wanted:
        if name not in known:
            raise InputError(
                f"The problem multiplies a term by {name!r}. If that is a number of each row, pass "
                "it in " + parameter("quantities") + f".{suggestion(name, known)}"
            )
    return {name: quantities[known[name]] for name in wanted}


def checked_values(name: str, column: ArrayLike, rows: int) -> FloatArray:
    """One quantity as a finite number for each row, none of them negative."""
    what = f"the quantity {name!r}"
    values = validation.per_row(validation.numbers(column, what), rows, what)
    validation.require_non_negative(values, what, _NEGATIVE)
    return values


def unit_of(values: FloatArray) -> float:
    """The power of two just above the mean, which keeps all columns of a table of one size."""
    return float(np.ldexp(1.0, np.frexp(values.mean())[1]))


def in_units(columns: Mapping[str, ArrayLike], units: Units, rows: int) -> FloatArray | None:
    """Rows × quantities, each in its unit; None where there are none."""
    scaled = [checked_values(name, columns[name], rows) / unit for name, unit in units.items()]
    return np.column_stack(scaled) if scaled else None


def widened(masses: FloatArray, amounts: FloatArray | None) -> FloatArray:
    """Rows × ... × classes, followed by the same times each column of rows × quantities."""
    if amounts is None:
        return masses
    return np.concatenate([masses, *((masses.T * column).T for column in amounts.T)], axis=-1)
