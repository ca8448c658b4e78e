"""A smooth decision-DNNF over weighted literals, and the passes that answer questions from it.

Each variable is independently on with the probability ``expit(logit)``, and the circuit's models
are the outcomes that count. One pass upwards sums their probability (the weighted model count),
and one downwards shares it among the literals. With the k largest in place of the sum, the pass
upwards finds the most probable models.

References
----------
Darwiche (2003), "A differential approach to inference in Bayesian networks".
Darwiche and Marquis (2002), "A knowledge compilation map".
Kimmig, Van den Broeck and De Raedt (2017), "Algebraic model counting".
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import LimitError
from cpmlc.kernels import lean_kernel
from cpmlc.parallel import checkpoint

FALSE, TRUE = 0, 1
MAX_RANKED_ENTRIES = 50_000_000

# No node's value exceeds 1, so above this total, what underflowed on the way is negligible.
_LEAST_TOTAL = 1e-250
# Rows go through the nodes side by side, as many as keep the values in the processor's cache.
_FEWEST_LANES, _MOST_LANES, _CACHED_VALUES = 8, 64, 60_000
_NODES_PER_SLICE = 20_000_000  # Python gets to see Ctrl-C between slices.
_CELLS_PER_SLICE = 60_000

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]


def leaf(variable: int, on: bool) -> int:
    """The node of a literal."""
    return 2 + 2 * variable + on


@dataclass(frozen=True, eq=False)
class Circuit:
    """Nodes 0 and 1 are false and true, each variable's `leaf` nodes follow, and then the rest.

    In every method, ``logits`` is rows × variables, and an infinite one fixes its variable.

    Attributes
    ----------
    nodes
        A row ``a, b, c, d`` of earlier nodes for each inner one, which is ``(a and b) or (c and
        d)``; in a plain conjunction, c and d are false. The operands of ``and`` share no variable.
        Those of ``or`` have the same variables and share no model. The last node is the root.
    """

    variables: int
    nodes: Integers

    def __len__(self) -> int:
        return leaf(self.variables, False) + len(self.nodes)

    @property
    def is_false(self) -> bool:
        """Whether there is no model."""
        return bool(self.nodes[-1, 0] == FALSE)

    def count(self) -> int:
        """The number of models."""
        counts = [0] + [1] * (1 + 2 * self.variables)
        for a, b, c, d in self.nodes.tolist():
            counts.append(counts[a] * counts[b] + counts[c] * counts[d])
        return counts[-1]

    def marginals(self, logits: Floats) -> tuple[Floats, Floats]:
        """Each variable's probability given a model, and the log of the probability of a model.

        A row that no model fits gets NaN and minus infinity.
        """
        with np.errstate(over="ignore"):
            marginals, totals = self.marginals_by_odds(np.exp(logits))
        small = np.flatnonzero(np.isnan(totals))
        for piece in self.slices(len(small)):
            weights, (values, flows) = (
                log_weights(logits[small[piece]]),
                np.empty((2, len(self), 1)),
            )
            redone, logs = np.empty((len(weights), self.variables)), np.empty(len(weights))
            _marginals_in_logs(self.nodes, weights, values, flows, redone, logs)
            marginals[small[piece]], totals[small[piece]] = redone, logs
        return marginals, totals

    def marginals_by_odds(self, odds: Floats) -> tuple[Floats, Floats]:
        """`marginals` from the variables' odds. A row that may have underflowed has a NaN total."""
        odds = np.ascontiguousarray(odds)
        marginals, totals = np.empty(odds.shape), np.empty(len(odds))
        values, slopes = np.empty((2, len(self), self.lanes(len(odds))))
        for rows in self.slices(len(odds)):
            _marginals(self.nodes, odds[rows], values, slopes, marginals[rows], totals[rows])
        return marginals, np.log(np.where(totals < _LEAST_TOTAL, np.nan, totals))

    def top_k(self, logits: Floats, k: int) -> tuple[Booleans, Floats]:
        """The k most probable models of each row, best first, and the logs of their probabilities.

        Where there are fewer, the rest have no variable on, and minus infinity.
        """
        if k * len(self) > MAX_RANKED_ENTRIES:
            most = MAX_RANKED_ENTRIES // len(self)
            raise LimitError(f"k can be at most {most:,} under these rules; got {k:,}.")
        models, logs = np.zeros((len(logits), k, self.variables), bool), np.empty((len(logits), k))
        best, origins = np.empty((len(self), k)), np.empty((len(self), k, 3), np.int32)
        fronts, stack = np.empty((2, k), np.int64), np.empty((len(self.nodes) + 2, 2), np.int64)
        for rows in self.slices(len(logits), k):
            weights = log_weights(logits[rows])
            _top_k(self.nodes, weights, best, origins, fronts, stack, models[rows], logs[rows])
        return models, logs

    def sample(self, logits: Floats, n: int, generator: np.random.Generator) -> Booleans:
        """Rows × n × variables: independent models. In a row that has none, no variable is on."""
        models = np.zeros((len(logits), n, self.variables), bool)
        values, stack = np.empty((len(self), 1)), np.empty(len(self.nodes) + 2, np.int64)
        decisions = self._most_decisions()
        for rows in self.slices(len(logits), n):
            uniforms = generator.random((*models[rows].shape[:2], decisions))
            _sample(self.nodes, log_weights(logits[rows]), uniforms, values, stack, models[rows])
        return models

    def lanes(self, rows: int) -> int:
        """How many rows a pass takes at once."""
        fitting = _CACHED_VALUES // len(self) // _FEWEST_LANES * _FEWEST_LANES
        return max(min(max(fitting, _FEWEST_LANES), _MOST_LANES, rows), 1)

    def slices(self, rows: int, effort: int = 1) -> Iterator[slice]:
        """The rows in pieces that are short enough to interrupt and small enough to be cached."""
        most = min(_NODES_PER_SLICE // len(self), _CELLS_PER_SLICE // max(self.variables, 1))
        lanes = self.lanes(rows)
        size = max(most // lanes, 1) * lanes // effort or 1
        for first in range(0, rows, size):
            checkpoint()
            yield slice(first, first + size)

    def _most_decisions(self) -> int:
        """The most disjunctions that one model passes through."""
        most = [0] * leaf(self.variables, False)
        for a, b, c, d in self.nodes.tolist():
            most.append(max(most[a] + most[b], most[c] + most[d]) + (c != FALSE))
        return most[-1]


def log_weights(logits: Floats) -> Floats:
    """Rows × leaves: the log of each literal's probability."""
    shared = np.log1p(np.exp(-np.abs(logits)))
    weights = np.empty((len(logits), 2 * logits.shape[1]))
    weights[:, 0::2], weights[:, 1::2] = (
        np.minimum(-logits, 0) - shared,
        np.minimum(logits, 0) - shared,
    )
    return weights


@lean_kernel
def _marginals(
    nodes: Integers, odds: Floats, values: Floats, slopes: Floats, marginals: Floats, totals: Floats
) -> None:
    values[FALSE, :], values[TRUE, :] = 0.0, 1.0
    for first in range(0, len(odds), values.shape[1]):
        lanes = min(values.shape[1], len(odds) - first)
        given, found = odds[first : first + lanes], marginals[first : first + lanes]
        for variable in range(odds.shape[1]):
            off, on = values[2 + 2 * variable], values[3 + 2 * variable]
            for lane in range(lanes):
                on[lane] = given[lane, variable]
            for lane in range(lanes):
                off[lane] = np.divide(1.0, 1 + on[lane])
                on[lane] = 1.0 if on[lane] == np.inf else on[lane] * off[lane]
        _sum_upwards(nodes, values, lanes)
        _differentiate_downwards(nodes, values, slopes, lanes)
        for variable in range(odds.shape[1]):
            off, on = values[2 + 2 * variable], values[3 + 2 * variable]
            by_off, by_on = slopes[2 + 2 * variable], slopes[3 + 2 * variable]
            for lane in range(lanes):
                share = on[lane] * by_on[lane]
                on[lane] = np.divide(share, share + off[lane] * by_off[lane])
            for lane in range(lanes):
                found[lane, variable] = on[lane]
        for lane in range(lanes):
            totals[first + lane] = values[-1, lane]


@lean_kernel
def _sum_upwards(nodes: Integers, values: Floats, lanes: int) -> None:
    for at in range(len(nodes)):
        own = values[len(values) - len(nodes) + at]
        a, b = values[nodes[at, 0]], values[nodes[at, 1]]
        c, d = values[nodes[at, 2]], values[nodes[at, 3]]
        for lane in range(lanes):
            own[lane] = a[lane] * b[lane] + c[lane] * d[lane]


@lean_kernel
def _differentiate_downwards(nodes: Integers, values: Floats, slopes: Floats, lanes: int) -> None:
    """The root's derivative by each node. Times the node's value, it is its models' probability."""
    for node in range(len(slopes)):
        for lane in range(lanes):
            slopes[node, lane] = 0.0
    slopes[-1, :] = 1.0
    for at in range(len(nodes) - 1, -1, -1):
        own = slopes[len(values) - len(nodes) + at]
        for operand in range(4):
            if nodes[at, operand] > TRUE:
                slope, partner = slopes[nodes[at, operand]], values[nodes[at, operand ^ 1]]
                for lane in range(lanes):
                    slope[lane] += own[lane] * partner[lane]


@lean_kernel
def _marginals_in_logs(
    nodes: Integers,
    weights: Floats,
    values: Floats,
    flows: Floats,
    marginals: Floats,
    totals: Floats,
) -> None:
    """A row at a time, and safe from underflow. A flow is the probability of passing a node."""
    for row in range(len(weights)):
        totals[row] = _sum_logs_upwards(nodes, weights[row], values)
        flows[:, 0] = 0.0
        flows[-1, 0] = 1.0 if totals[row] > -np.inf else 0.0
        for at in range(len(nodes) - 1, -1, -1):
            node = len(values) - len(nodes) + at
            for side in range(2 if flows[node, 0] > 0 else 0):
                a, b = nodes[at, 2 * side], nodes[at, 2 * side + 1]
                share = flows[node, 0] * np.exp(values[a, 0] + values[b, 0] - values[node, 0])
                flows[a, 0] += share
                flows[b, 0] += share
        for variable in range(marginals.shape[1]):
            off, on = flows[2 + 2 * variable, 0], flows[3 + 2 * variable, 0]
            marginals[row, variable] = on / (off + on) if off + on > 0 else np.nan


@lean_kernel
def _sum_logs_upwards(nodes: Integers, weights: Floats, values: Floats) -> float:
    values[FALSE, 0], values[TRUE, 0] = -np.inf, 0.0
    for at in range(len(weights)):
        values[2 + at, 0] = weights[at]
    for at in range(len(nodes)):
        one = values[nodes[at, 0], 0] + values[nodes[at, 1], 0]
        other = values[nodes[at, 2], 0] + values[nodes[at, 3], 0]
        high, low = max(one, other), min(one, other)
        total = high + np.log1p(np.exp(low - high)) if low > -np.inf else high
        values[2 + len(weights) + at, 0] = total
    return values[-1, 0]


@lean_kernel
def _sample(
    nodes: Integers,
    weights: Floats,
    uniforms: Floats,
    values: Floats,
    stack: Integers,
    models: Booleans,
) -> None:
    """Walk down from the root, and take each side of a disjunction with its share of the sum."""
    for row in range(len(weights)):
        if _sum_logs_upwards(nodes, weights[row], values) > -np.inf:
            for draw in range(models.shape[1]):
                _draw(nodes, values, uniforms[row, draw], stack, models[row, draw])


@lean_kernel
def _draw(
    nodes: Integers, values: Floats, uniforms: Floats, stack: Integers, model: Booleans
) -> None:
    first = len(values) - len(nodes)
    stack[0], waiting, used = len(values) - 1, 1, 0
    while waiting:
        waiting -= 1
        node = stack[waiting]
        if node >= first:
            a, b = nodes[node - first, 0], nodes[node - first, 1]
            if nodes[node - first, 2] != FALSE:
                if uniforms[used] >= np.exp(values[a, 0] + values[b, 0] - values[node, 0]):
                    a, b = nodes[node - first, 2], nodes[node - first, 3]
                used += 1
            stack[waiting], stack[waiting + 1] = a, b
            waiting += 2
        elif node > TRUE:
            model[node // 2 - 1] = node % 2 == 1


@lean_kernel
def _top_k(
    nodes: Integers,
    weights: Floats,
    best: Floats,
    origins: NDArray[np.int32],
    fronts: Integers,
    stack: Integers,
    models: Booleans,
    logs: Floats,
) -> None:
    """``best`` ranks each node's models, and ``origins`` has the side and the two ranks of each."""
    first = len(best) - len(nodes)
    best[:first] = -np.inf
    best[TRUE, 0] = 0.0
    for row in range(len(weights)):
        for at in range(weights.shape[1]):
            best[2 + at, 0] = weights[row, at]
        for at in range(len(nodes)):
            _rank(nodes[at], best, best[first + at], origins[first + at], fronts)
        for rank in range(best.shape[1]):
            logs[row, rank] = best[-1, rank]
            if best[-1, rank] > -np.inf:
                _trace(nodes, origins, rank, stack, models[row, rank])


@lean_kernel
def _rank(
    children: Integers, best: Floats, own: Floats, origins: NDArray[np.int32], fronts: Integers
) -> None:
    """The largest sums of two sorted lists, over both sides. Of equal ones, the first is taken.

    ``fronts[side, i]`` is the first entry of the right list not yet taken with the i-th left one.
    """
    for rank in range(len(own)):
        fronts[0, rank] = fronts[1, rank] = 0
        top, top_side, top_left = -np.inf, 0, 0
        for side in range(2):
            for left in range(rank + 1):
                right = fronts[side, left]
                value = best[children[2 * side], left] + best[children[2 * side + 1], right]
                if value > top:
                    top, top_side, top_left = value, side, left
                if right == 0:
                    break
        if top == -np.inf:
            own[rank:] = top
            return
        own[rank] = top
        origins[rank, 0], origins[rank, 1] = top_side, top_left
        origins[rank, 2] = fronts[top_side, top_left]
        fronts[top_side, top_left] += 1


@lean_kernel
def _trace(
    nodes: Integers, origins: NDArray[np.int32], rank: int, stack: Integers, model: Booleans
) -> None:
    first = len(origins) - len(nodes)
    stack[0, 0], stack[0, 1], waiting = len(origins) - 1, rank, 1
    while waiting:
        waiting -= 1
        node, rank = stack[waiting, 0], stack[waiting, 1]
        if node >= first:
            for operand in range(2):
                stack[waiting, 0] = nodes[node - first, 2 * origins[node, rank, 0] + operand]
                stack[waiting, 1] = origins[node, rank, 1 + operand]
                waiting += 1
        elif node > TRUE:
            model[node // 2 - 1] = node % 2 == 1
