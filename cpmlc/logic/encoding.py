"""The one normal form of label rules that every solver reads."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Thresholds:
    """Statements of the form "at least ``need[i]`` of these literals hold".

    Statement i has the literals ``literals[starts[i]:starts[i + 1]]``. Literal ``v + 1`` says that
    variable v is on and ``-(v + 1)`` that it is off, as in DIMACS. No variable occurs twice in one
    statement. A clause needs 1, and a clause with no literals is false.
    """

    starts: NDArray[np.int64]
    literals: NDArray[np.int64]
    need: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.need)

    def literals_of(self, index: int) -> NDArray[np.int64]:
        """The literals of one statement."""
        return self.literals[self.starts[index] : self.starts[index + 1]]


@dataclass(frozen=True, eq=False)
class Encoding:
    """Rules as threshold statements over numbered variables.

    Attributes
    ----------
    labels
        The first variables: the columns that the rules were bound to, then derived labels.
    gates
        Gate g defines variable ``len(labels) + g``, which is on exactly when its statement holds.
        It reads earlier variables only. Gates keep nested rules and exclusions between groups
        linear in size; plain clauses and counts need none.
    constraints
        The statements that must all hold.
    origin
        For each constraint, the position of the rule that it came from.
    """

    labels: tuple[str, ...]
    gates: Thresholds
    constraints: Thresholds
    origin: NDArray[np.int64]

    @property
    def variables(self) -> int:
        """The number of labels and gates together."""
        return len(self.labels) + len(self.gates)
