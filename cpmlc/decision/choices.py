"""What cost tables choose for rows of scores, in numpy alone.

Rules decide with these functions and certificates measure with them. The solvers do not.
"""

from collections.abc import Iterator

import numpy as np

from cpmlc.decision.modelling.mixture import distance, untied

# Options × rows of this many numbers stay in the processor's cache.
_CHUNK_ENTRIES = 1 << 16
_LEAST_CHUNK = 256


def chunks(
    count: int, groups: np.ndarray | None, width: int
) -> Iterator[tuple[int, slice | np.ndarray]]:
    """Small sets of rows that share a group, each with that group."""
    step = max(_CHUNK_ENTRIES // width, _LEAST_CHUNK)
    if groups is None:
        yield from ((0, slice(start, start + step)) for start in range(0, count, step))
        return
    stride = step * (int(groups.max(initial=0)) + 1)
    for start in range(0, count, stride):
        part = groups[start : start + stride]
        ends = np.cumsum(np.bincount(part))[:-1]
        for group, rows in enumerate(np.split(start + np.argsort(part, kind="stable"), ends)):
            yield from ((group, rows[at : at + step]) for at in range(0, len(rows), step))


class Chooser:
    """Cost tables, components × options × classes, with a weight for each.

    The components of a rule differ by a hair, so most rows are settled by the first alone.
    """

    def __init__(self, costs: np.ndarray, weights: np.ndarray) -> None:
        self._costs = untied(costs)
        self._weights = weights
        self._reach = np.full(costs.shape[2], 2 * distance(self._costs, self._costs[0]))

    def shares(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Options × rows: the weight of the components that choose each; and the close rows.

        Only on the close rows can the components disagree.
        """
        values = self._costs[0] @ rows.T
        near = values <= values.min(axis=0) + rows @ self._reach
        close = np.flatnonzero(near.sum(axis=0, dtype=np.uint16 if len(near) < 2**16 else None) > 1)
        shares = np.multiply(near, self._weights.sum(), out=values)
        if len(close):
            shares[:, close] = 0
            doubtful = rows[close]
            for costs, weight in zip(self._costs, self._weights, strict=True):
                shares[(doubtful @ costs.T).argmin(axis=1), close] += weight
        return shares, close
