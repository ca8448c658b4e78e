"""Run the compiled searches of nls and ps so that Ctrl-C and a deadline can stop them."""

from functools import partial
from math import inf

from cpmlc.logic.encoding import Encoding, encode
from cpmlc.parallel import checkpoint, deadline_after, run_interruptibly
from cpmlc.repairing.swaps import neighbours, tournament
from cpmlc.repairing.swaps.rows import Mask, RankedRows, Repairs
from cpmlc.repairing.swaps.ties import TieBreaker
from cpmlc.repairing.swaps.walk import BUDGET, STEPS, Walk

QUICK_STEPS = 2_000_000  # About a hundredth of a second.

_ENDLESS = 2**62


class SwapSearch:
    """The room that one thread needs to search rows of one width."""

    def __init__(
        self, encoding: Encoding, columns: int, objective: str, settles_ties: bool = True
    ) -> None:
        self._labels = len(encoding.labels)
        walk, ties = Walk.over(encoding), TieBreaker.empty(columns)
        self._tally = walk.tally
        self._repair_rows = partial(neighbours.repair_rows, walk, ties)
        if objective == "ps":
            room = tournament.Tournament.empty(walk, columns, settles_ties)
            self._repair_rows = partial(tournament.repair_rows, room, walk, ties)

    def quickly(self, rows: RankedRows, steps: int = QUICK_STEPS) -> tuple[Repairs, list[int]]:
        """Give each row a few steps. Returns the repairs, and the rows that needed more."""
        repairs = Repairs.unsolved(rows, self._labels)
        self._tally[BUDGET] = steps
        row, unfinished = 0, []
        while row < len(rows.split):
            checkpoint()
            row = self._repair_rows(rows, repairs, row)
            if self._tally[STEPS] > steps:
                unfinished.append(row - 1)
        return repairs, unfinished

    def patiently(self, row: RankedRows, steps: int = _ENDLESS, deadline: float = inf) -> Repairs:
        """Search one row in another thread, whose budget is cut when it is time to stop."""
        repairs = Repairs.unsolved(row, self._labels)
        self._tally[BUDGET] = steps
        search = partial(self._repair_rows, row, repairs, 0)
        run_interruptibly(search, partial(self._tally.put, BUDGET, 0), deadline)
        return repairs


def elect(rows: RankedRows, sets: Mask, time_limit: float | None) -> Repairs:
    """For each row, the preferences that vote for a given label set with the fewest swaps."""
    no_rules = encode([], tuple(map(str, range(rows.columns))))
    search, rows = SwapSearch(no_rules, rows.columns, "ps", settles_ties=False), rows.held_to(sets)
    repairs, unfinished = search.quickly(rows)
    for row in unfinished:
        repairs.put([row], search.patiently(rows.take([row]), deadline=deadline_after(time_limit)))
    return repairs
