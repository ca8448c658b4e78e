"""The optimum as a function of one constraint's bound."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmlc.decision.modelling.problem_data import Constraint
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.terms import Vocabulary
from cpmlc.decision.solution import Solution
from cpmlc.errors import InfeasibleError, InputError, NoRuleFoundError, listing, suggestion
from cpmlc.reporting import Page, Reported, Table, number
from cpmlc.validation import numbers

if TYPE_CHECKING:
    import pandas as pd

_POINTS = 21


@dataclass(frozen=True, eq=False, repr=False)
class TradeOff(Reported):
    """The best objective at several values of a bound. `cpmlc.plots.plot_tradeoff` draws it.

    Attributes
    ----------
    constraint, current
        The name of the constraint, and its bound as it is written.
    bounds, objectives, multipliers, statuses, solutions
        One entry for each value tried. Where no rule meets it, the numbers are NaN, the status
        is ``"infeasible"`` or ``"none found"``, and the solution is None. The multiplier of a
        constraint with a ``*`` is the sum over those that it stands for.
    """

    constraint: str
    current: float
    objective_text: str
    bounds: np.ndarray
    objectives: np.ndarray
    multipliers: np.ndarray
    statuses: tuple[str, ...]
    solutions: tuple[Solution | None, ...]

    def to_frame(self) -> "pd.DataFrame":
        """The table, with a row for each bound."""
        import pandas as pd

        columns = (self.bounds, self.objectives, self.multipliers, self.statuses)
        return pd.DataFrame(dict(zip(_HEADER, columns, strict=True)))

    def _page(self) -> Page:
        lines = [
            [
                number(bound),
                *(("-", "-") if solution is None else (number(value), number(slope, 5))),
                status,
            ]
            for bound, value, slope, status, solution in zip(
                self.bounds,
                self.objectives,
                self.multipliers,
                self.statuses,
                self.solutions,
                strict=True,
            )
        ]
        title = f"The best {self.objective_text} as the bound of {self.constraint!r} moves"
        return [Table(_HEADER, lines, title, left=0)]


_HEADER = ("bound", "objective", "multiplier", "status")


def trade_off(
    solve: Callable[[Specification], Solution],
    specification: Specification,
    vocabulary: Vocabulary,
    name: str | None = None,
    bounds: Any = None,
) -> TradeOff:
    """Solve the specification at each of some bounds of the named constraint."""
    data = specification.compile(vocabulary)
    name, moved = _moved(specification, vocabulary, name)
    current = moved[0].bound
    if current is None:
        raise InputError(f"{name!r} has two bounds. Write it as two constraints, and move one.")
    tried = _spread(current) if bounds is None else np.atleast_1d(numbers(bounds, "bounds"))
    if tried.ndim != 1 or not len(tried) or not np.isfinite(tried).all():
        raise InputError(f"bounds must be a list of finite numbers; got {listing(tried)}.")
    objectives, multipliers = np.full((2, len(tried)), np.nan)
    statuses: list[str] = []
    solutions: list[Solution | None] = [None] * len(tried)
    for k, bound in enumerate(tried):
        try:
            solutions[k] = solution = solve(specification.with_bound(name, float(bound)))
        except (InfeasibleError, NoRuleFoundError) as error:
            statuses.append(getattr(error, "reason", "infeasible"))
            continue
        statuses.append(solution.status)
        objectives[k], slopes = solution.objective, solution.multipliers
        multipliers[k] = sum(slopes[constraint.name] for constraint in moved)
    text = data.objective.text
    return TradeOff(
        name, current, text, tried, objectives, multipliers, (*statuses,), (*solutions,)
    )


def _moved(
    specification: Specification, vocabulary: Vocabulary, name: str | None
) -> tuple[str, list[Constraint]]:
    """The name that was meant, and the constraints that it stands for."""
    if name is None:
        if len(specification.constraints) != 1:
            raise InputError(
                f"Name the constraint whose bound moves, of {len(specification.constraints)}: "
                + listing(map(repr, specification.constraints))
            )
        (name,) = specification.constraints
    name = str(name)
    if name in specification.constraints:
        alone = replace(specification, constraints={name: specification.constraints[name]})
        return name, list(alone.compile(vocabulary).constraints)
    known = {
        constraint.name: constraint for constraint in specification.compile(vocabulary).constraints
    }
    if name not in known:
        raise InputError(
            f"Unknown constraint {name!r}." + suggestion(name, [*specification.constraints, *known])
        )
    return name, [known[name]]


def _spread(bound: float) -> np.ndarray:
    """Values around a bound, which stay within [0, 1] if it looks like a probability."""
    reach = min(bound, 1 - bound) if 0 < bound < 1 else abs(bound)
    if bound in (0, 1):
        return abs(bound - np.linspace(0, 0.1, _POINTS))
    return bound + reach * np.linspace(-1, 1, _POINTS)
