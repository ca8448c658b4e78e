"""Breadth-first search: try one swap, then two, until some ranking is valid.

References
----------
Park and Fürnkranz (2008). Multi-label classification with label constraints. ECML PKDD Workshop on
Preference Learning.
"""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
from numpy.typing import NDArray

from cpmlc.logic.binding import BoundRules
from cpmlc.parallel import checkpoint, deadline_after, time_left
from cpmlc.ranking.preferences import Preferences
from cpmlc.repairing.batch import Status
from cpmlc.repairing.swaps.costs import completed, nearest_sets
from cpmlc.repairing.swaps.rows import Mask, RankedRows, Repairs, widened
from cpmlc.repairing.swaps.ties import break_ties

NODE_LIMIT = 200_000  # Rankings or preference sets per row, unless the caller sets another.

_CELLS_PER_STEP = 1_000_000

# A step of a search: a number of swaps, and the sets and preferences of some nodes that far away.
Step = tuple[int, Mask, Mask]


def solve(
    bound: BoundRules,
    rows: RankedRows,
    objective: str,
    time_limit: float | None,
    node_limit: int | None,
) -> Repairs:
    """Search each row within the limits. One that reaches a limit with nothing valid is unknown."""
    repairs = Repairs.unsolved(rows, len(bound.labels))
    # The search could learn that nothing is valid only by visiting everything.
    hopeless = nearest_sets(bound, rows, time_limit).status == Status.INFEASIBLE
    repairs.status[hopeless] = Status.INFEASIBLE
    for position in np.flatnonzero(~hopeless).tolist():
        row = rows.take([position])
        steps = _preference_steps(row) if objective == "ps" else _neighbour_steps(row)
        deadline = deadline_after(time_limit)
        if found := _first_valid(bound, row, steps, deadline, node_limit or NODE_LIMIT):
            repairs.put([position], break_ties(row, found, objective))
    return repairs


def _first_valid(
    bound: BoundRules, row: RankedRows, steps: Iterator[Step], deadline: float, nodes_left: int
) -> list[Repairs]:
    """The first valid nodes. All that take fewer swaps were seen, so they are optimal."""
    found: list[Repairs] = []
    fewest = 0
    for swaps, sets, wins in steps:
        if found and swaps > fewest:
            break
        nodes = widened(sets[:nodes_left], len(bound.labels))
        sets, verdicts = completed(bound, row, nodes, time_left(deadline))
        if (hits := np.flatnonzero(verdicts <= Status.FEASIBLE)).size:
            status = np.full(len(hits), Status.OPTIMAL, np.int8)
            found.append(Repairs(sets[hits], wins[hits], status))
        fewest, nodes_left = swaps, nodes_left - len(sets)
        if not nodes_left or time_left(deadline) == 0 or Status.UNKNOWN in verdicts:
            break
        checkpoint()
    return found


def _neighbour_steps(row: RankedRows) -> Iterator[Step]:
    """Every ranking once, as a sequence of old places."""
    split, ranked = int(row.split[0]), int(row.ranked[0])
    places = row.rankings.positions[0, :-1]
    level = np.arange(ranked + 1, dtype=np.min_scalar_type(row.columns))[None]
    per_step = _CELLS_PER_STEP // (row.columns + 1) ** 2 + 1
    yield 0, row.sets(row.columns), row.wins
    for swaps in range(1, ranked * (ranked + 1) // 2 + 1):
        parts = []
        for first in range(0, len(level), per_step):
            parts.append(children := _children(level[first : first + per_step]))
            ahead = np.zeros((len(children), row.columns + 1), bool)
            np.put_along_axis(ahead, children, np.cumsum(children == split, axis=1) == 0, axis=1)
            yield swaps, ahead[:, places], np.broadcast_to(row.wins, (len(ahead), row.wins.size))
        level = np.concatenate(parts)


def _children(rankings: NDArray[np.integer]) -> NDArray[np.integer]:
    """The rankings that reverse one more pair.

    Each is kept only for the parent that differs in its first reversed neighbours, so none repeats.
    """
    parents, at = np.nonzero(rankings[:, :-1] < rankings[:, 1:])
    children, each = rankings[parents], np.arange(len(parents))
    children[each, at], children[each, at + 1] = rankings[parents, at + 1], rankings[parents, at]
    return children[np.argmax(children[:, :-1] > children[:, 1:], axis=1) == at]


def _preference_steps(row: RankedRows) -> Iterator[Step]:
    """Every set of swapped pairs once.

    The paper skips rankings that it has seen, but many swaps leave the ranking as it was and yet
    lead on to a new one.
    """
    pairs = row.wins.shape[1]
    for swaps in range(pairs + 1):
        choices = combinations(range(pairs), swaps)
        while chosen := list(islice(choices, _CELLS_PER_STEP // pairs + 1)):
            swapped = np.zeros((len(chosen), pairs), bool)
            np.put_along_axis(swapped, np.array(chosen, np.intp), True, axis=1)
            wins = row.wins ^ swapped
            votes = Preferences(wins).votes
            yield swaps, votes[:, :-1] > votes[:, -1:], wins
