"""Scores that agree with a hierarchy at every threshold: isotonic regression on its graph.

The problem of a row is::

    minimise    Σ (x[v] − score[v])²
    subject to  x[child] ≤ x[parent]  for each edge

It is solved by recursive partitioning. In a connected block, the nodes whose fitted value exceeds
the block's mean are the maximum-weight closure for the gains "score minus mean". If there are none,
the whole block takes its mean. Otherwise the two sides no longer constrain each other, and each is
fitted by itself.

References
----------
Hochbaum and Queyranne (2003). Minimizing a convex cost closure set. SIAM Journal on Discrete
Mathematics 16(2).
"""

import warnings
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from cpmlc.errors import CpmlcWarning, InputError, parameter
from cpmlc.kernels import kernel
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.columns import named_for
from cpmlc.logic.formula import labels_in
from cpmlc.logic.rules import RuleSet, RulesLike, as_rule_set
from cpmlc.parallel import checkpoint
from cpmlc.repairing.batch import in_chunks
from cpmlc.repairing.hierarchies.graph import (
    Flags,
    Floats,
    Graph,
    Indices,
    Parts,
    graph_of,
    parts_of,
)
from cpmlc.repairing.hierarchies.min_cut import best_closures
from cpmlc.repairing.sparse import from_cells
from cpmlc.validation import LabelMatrix, Matrix, one_of, read_table

# So that no sum of scores overflows.
MAX_SCORE = 1e100


def consistent_scores(
    scores: Matrix,
    rules: RulesLike,
    labels: Iterable[Hashable] | None = None,
    *,
    missing: str | None = None,
    derive: bool = False,
    n_jobs: int | None = None,
) -> Any:
    """The nearest scores, in least squares, with no child above its parent.

    This is the exact isotonic regression of each row on the graph of the implications. Cutting
    the result at any threshold t gives a cheapest valid set for the costs ``abs(score - t)``.

    Parameters
    ----------
    scores
        Rows × labels: a DataFrame, an array or a scipy.sparse matrix. Any real scale will do.
    rules
        Implications between labels, from a hierarchy or written as ``child -> parent``. Other
        rules are refused, except those among a hierarchy's labels, which are left out with a
        warning.
    labels
        The names of the columns, as in `repair`.
    missing
        How a label without a score is taken: ``"free"`` or ``"zero"``. By default NaN and derived
        labels are free, and entries absent from a sparse matrix are zero. A free label adds nothing
        to the distance, and takes the highest value below it. With nothing below it, it takes 0,
        or its row's lowest value if that is negative.
    derive
        Whether any label that has no column is derived, and not only those of a hierarchy.
    n_jobs
        The number of threads; by default one per core.

    Returns
    -------
    Scores of the same shape in the same container. A sparse result also stores the ancestors of
    what was stored. A row that was consistent keeps its scores.

    Examples
    --------
    >>> consistent_scores([[0.75, 0.25, 0.125]], "dog or cat -> animal", ["dog", "animal", "cat"])
    array([[0.5  , 0.5  , 0.125]])
    """
    rules = as_rule_set(rules)
    table = named_for(rules, read_table(scores, "scores", labels), labels)
    if missing is not None:
        one_of(("free", "zero"), missing, "missing")
    bound = rules.bind(table.names, derive)
    graph = graph_of(bound.encoding)
    _refuse_other_rules(graph, bound, rules)
    zero_absent = missing == "zero" or (missing is None and table.is_sparse)
    _check_range(table, zero_absent and (table.is_sparse or graph.labels > bound.columns))
    # The score of each label in a row that does not list it.
    absent = np.full(graph.labels, 0.0 if missing == "zero" else np.nan)
    absent[: bound.columns] = 0.0 if zero_absent else np.nan

    def fit(rows: slice) -> tuple[Indices, Floats]:
        listed = _listed(table.values[rows])
        if missing == "zero":
            listed.data = np.nan_to_num(listed.data)
        cells, values = _fitted_cells(graph, listed, absent)
        return cells + rows.start * bound.columns, values

    width = len(table.stored) // max(len(table), 1) if table.is_sparse else bound.columns
    found = in_chunks(fit, len(table), width, n_jobs)
    return table.like_source(_assembled(found, table))


def _fitted_cells(graph: Graph, listed: csr_array, absent: Floats) -> tuple[Indices, Floats]:
    """The numbers and new values of the listed cells and of the ancestors that have a column."""
    width = listed.shape[1]
    cells, values = [], []
    for parts in parts_of(graph, listed.indptr, listed.indices):
        checkpoint()
        places = parts.stored_at(listed)
        scores = absent[parts.labels]
        scores[places >= 0] = listed.data[places[places >= 0]]
        fitted = _filled(parts, isotonic(parts, scores))
        kept = np.flatnonzero(parts.labels < width)
        cells.append((parts.rows() * width + parts.labels)[kept])
        values.append(fitted[kept])
    return np.concatenate(cells), np.concatenate(values)


def _filled(parts: Parts, fitted: Floats) -> Floats:
    """Give the labels with no score at or below them a value that is above none of their row."""
    if not (unset := np.isnan(fitted)).any():
        return fitted
    rows, lowest = parts.rows() - parts.span.start, np.zeros(len(parts.bounds) - 1)
    np.minimum.at(lowest, rows[fitted < 0], fitted[fitted < 0])
    return np.where(unset, lowest[rows], fitted)


def _listed(values: np.ndarray | csr_array) -> csr_array:
    """Rows as a new CSR array of floats that stores all that they hold, zeros too."""
    if not isinstance(values, np.ndarray):
        return values.astype(float)
    rows, width = values.shape
    return from_cells(np.arange(rows * width), values.astype(float).ravel(), (rows, width))


def _assembled(found: list[tuple[Indices, Floats]], table: LabelMatrix) -> np.ndarray | csr_array:
    shape = table.values.shape
    if not table.is_sparse:
        fitted = np.empty(shape)
        for cells, values in found:
            fitted.ravel()[cells] = values
        return fitted
    cells = np.concatenate([np.empty(0, np.int64), *(cells for cells, _ in found)])
    values = np.concatenate([np.empty(0), *(values for _, values in found)])
    order = cells.argsort()
    return from_cells(cells[order], values[order], shape)


def _check_range(table: LabelMatrix, zeros_unlisted: bool) -> None:
    if table.kind in ("rankings", "preferences"):
        raise InputError(f"consistent_scores needs scores; got {table.kind}. Use repair for those.")
    if (wrong := np.abs(table.stored, dtype=float) > MAX_SCORE).any():
        raise InputError(f"Scores must be finite, but {table.first(wrong)}. A missing one is NaN.")
    if zeros_unlisted and (wrong := table.stored < 0).any():
        raise InputError(
            f"Labels without a score count as zero, so no score may be negative, but "
            f"{table.first(wrong)}. Pass "
            + parameter("missing", "free")
            + " if those labels are unknown."
        )


def _refuse_other_rules(graph: Graph, bound: BoundRules, rules: RuleSet) -> None:
    others = [bound.rules[position] for position in np.unique(bound.encoding.origin[graph.others])]
    for rule in others:
        if not rules.derived or not rules.derived.issuperset(labels_in(rule.formula)):
            raise InputError(
                "consistent_scores takes only rules that say 'child -> parent', but got "
                f"{rule.cited[:200]}. Use repair for other rules."
            )
    if others:
        warnings.warn(
            f"consistent_scores obeys only the edges of the hierarchy. It leaves out its other "
            f"rules ({len(others):,}), such as {others[0].cited[:200]}.",
            CpmlcWarning,
            stacklevel=3,
        )


def isotonic(parts: Parts, scores: Floats) -> Floats:
    """The nearest values with no child above its parent. A NaN takes the highest value below it."""
    fitted = scores.copy()
    highest_below = _spread(scores, parts.children, parts.parents)
    lowest_above = -_spread(-scores, parts.parents, parts.children)
    # A fitted value lies between those two, so the other edges hold by themselves.
    doubtful = np.flatnonzero(highest_below[parts.children] > lowest_above[parts.parents])
    children, parents = parts.children[doubtful], parts.parents[doubtful]
    nodes = np.arange(len(scores))
    while len(children):
        nodes, children, parents = _without_lone_nodes(nodes, children, parents)
        bounds = np.searchsorted(nodes, parts.bounds)
        means, upper, splits = _split(bounds, children, parents, scores[nodes])
        pooled = ~splits & ~np.isnan(scores[nodes])
        fitted[nodes[pooled]] = means[pooled]
        inside = np.flatnonzero(splits[children] & (upper[children] == upper[parents]))
        children, parents = children[inside], parents[inside]
    # This also mends the last digit where rounding put two equal means out of order.
    return _spread(fitted, parts.children, parts.parents)


def _without_lone_nodes(
    nodes: Indices, children: Indices, parents: Indices
) -> tuple[Indices, Indices, Indices]:
    linked = np.zeros(len(nodes), bool)
    linked[children] = linked[parents] = True
    renumbered = linked.cumsum() - 1
    return nodes[linked], renumbered[children], renumbered[parents]


def _split(
    bounds: Indices, children: Indices, parents: Indices, scores: Floats
) -> tuple[Floats, Flags, Flags]:
    """For each node: its block's mean, whether it lies above it, and whether the block splits."""
    edges = coo_array((np.ones(len(children)), (children, parents)), shape=(len(scores),) * 2)
    _, block = connected_components(edges, directed=False)
    scored = ~np.isnan(scores)
    sizes = np.bincount(block, scored)
    means = (np.bincount(block, np.where(scored, scores, 0)) / np.maximum(sizes, 1))[block]
    upper, _ = best_closures(bounds, children, parents, np.where(scored, scores - means, 0))
    above = np.bincount(block, upper & scored)
    return means, upper, ((above > 0) & (above < sizes))[block]


@kernel
def _spread(values: Floats, tails: Indices, heads: Indices) -> Floats:
    """For each node, the highest value from which edges lead to it, its own included."""
    highest = values.copy()
    changed, backwards = True, False
    while changed:
        changed = False
        for step in range(len(tails)):
            edge = len(tails) - 1 - step if backwards else step
            value = highest[tails[edge]]
            if value == value and not highest[heads[edge]] >= value:
                highest[heads[edge]], changed = value, True
        backwards = not backwards
    return highest
