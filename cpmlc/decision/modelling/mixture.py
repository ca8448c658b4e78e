"""A rule as the solvers see it: cost tables, one of which is drawn for each case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# Costs that differ by less than this share are tied, and the earlier option wins.
TIE = 1e-10

Oracle = Callable[[np.ndarray], np.ndarray]
"""Maps a table of costs to the table of masses of the rule that is cheapest under them."""


class Column(NamedTuple):
    """The rule that takes the cheapest option under ``costs``, and its table of masses.

    The solvers hand ``tag`` back unread, so that whoever seeded a column can know it again.
    """

    costs: np.ndarray
    table: np.ndarray
    tag: Any = None


@dataclass(frozen=True, eq=False)
class Mixture:
    """Columns with the probability of each, and what is known of the optimum.

    Attributes
    ----------
    table
        Blocks × options × classes: the joint probabilities under the mixture.
    duals
        None is negative. There is one for each of `problem_data.forms_of`, and within the
        solvers one for each row of their programme.
    bound
        The proved bound on the objective, or None.
    randomized_objective
        For a single column that stands in for a better mixture, that mixture's objective.
    """

    columns: tuple[Column, ...]
    weights: np.ndarray
    table: np.ndarray
    duals: np.ndarray
    bound: float | None = None
    randomized_objective: float | None = None

    @classmethod
    def of(
        cls, columns: Sequence[Column], weights: np.ndarray, duals: np.ndarray, bound: float | None
    ) -> "Mixture":
        """The columns that have any weight, the heaviest first."""
        used = [k for k in np.argsort(-weights, kind="stable") if weights[k] > 0]
        shares = weights[used] / weights[used].sum()
        table = np.tensordot(shares, [columns[k].table for k in used], 1)
        return cls(tuple(columns[k] for k in used), shares, table, duals, bound)

    @property
    def costs(self) -> np.ndarray:
        """Columns × blocks × options × classes."""
        return np.array([column.costs for column in self.columns])


def untied(costs: np.ndarray) -> np.ndarray:
    """Tables of options × classes that choose as these do, with ties going to the first option.

    Shifted so that none is negative, costs add up without cancellation. A surcharge that grows
    with the option then outweighs rounding, so a choice does not hang on the scale of a row.
    """
    options = costs.shape[-2]
    surcharge = 1 + TIE / options * np.arange(options)
    return (costs - costs.min(axis=-2, keepdims=True)) * surcharge[:, None]


def distance(costs: np.ndarray, other: np.ndarray | float) -> float:
    """The most by which the gap between two options can differ, per unit of a case's mass."""
    change = costs - other
    return float((change.max(axis=-2) - change.min(axis=-2)).max())
