"""The report of a solution."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from cpmlc.decision.modelling.constraint_results import constraint_page
from cpmlc.decision.modelling.problem_data import Axes
from cpmlc.reporting import MOST_LINES, Page, Reported, Table, number

if TYPE_CHECKING:
    from cpmlc.decision.solution import Solution

_MOST_COLUMNS = 12


def solution_page(solution: "Solution") -> Page:
    """The outcome, the constraints, the tables and the rule."""
    page: Page = [_outcome(solution), *constraint_page(solution.constraints)]
    axes = solution.axes
    if np.prod(axes.shape[:-1]) <= MOST_LINES and len(axes.classes) <= _MOST_COLUMNS:
        page.append(_matrix("Joint probabilities", solution.table, axes))
        page.append(_matrix("Equivalent costs", solution.equivalent_costs, axes))
    else:
        shape = " × ".join(map(str, axes.shape))
        page.append(f"The {shape} tables are in .confusion and .equivalent_costs.")
    page += solution.rule._page() if isinstance(solution.rule, Reported) else [str(solution.rule)]
    return page + [sentence for sentence in (_lots(solution), *solution.notes) if sentence]


def _outcome(solution: "Solution") -> str:
    value = number(solution.objective)
    sentences = [f"{solution.status.capitalize()}: {solution.programme.objective.goal} = {value}."]
    if solution.bound is None:
        sentences.append("This is the best rule found; no bound is proved.")
    else:
        sentences.append(f"Proved bound {number(solution.bound)}, gap {number(solution.gap, 2)}.")
    if solution.confidence is not None:
        sentences.append(
            f"With probability {solution.confidence:g}, all constraints hold for the population."
        )
    if (error := solution.discretisation_error) is not None:
        estimate = f"about {error:.1g}" if error < np.inf else "unknown; use more cells"
        sentences.append(f"Discretisation error: {estimate}.")
    return " ".join(sentences)


def _lots(solution: "Solution") -> str:
    if solution.randomized_objective is not None:
        price = abs(solution.objective - solution.randomized_objective)
        return (
            f"No case is decided at random. That costs {number(price, 3)}: a randomised rule "
            f"reaches {number(solution.randomized_objective)}."
        )
    if solution.randomized_share is None:
        return ""
    if not solution.randomized_share:
        return "No case is decided at random."
    return f"{100 * solution.randomized_share:.3g}% of cases are decided at random."


def _matrix(title: str, table: np.ndarray, axes: "Axes") -> Table:
    rows = table.reshape(-1, len(axes.classes))
    rows = np.where(abs(rows) < 1e-14 * abs(rows).max(), 0, rows)
    names = product(*axes.blocks.values(), axes.options)
    lines = [
        [*map(str, name), *(number(value, 4) for value in row)]
        for name, row in zip(names, rows, strict=True)
    ]
    header = [*axes.blocks, "decide \\ true", *map(str, axes.classes)]
    return Table(header, lines, title, left=len(axes.blocks) + 1)
