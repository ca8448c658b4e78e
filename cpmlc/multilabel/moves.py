"""The changes of label sets that a `boxstep` may combine.

Two valid sets of a row differ in some labels. Where those fall into parts that share no rule, each
part can change by itself and the set stays valid. So a *cell* is a part of a row, and a *move*
gives it the labels that it has in another set.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from cpmlc.logic.binding import BoundRules
from cpmlc.logic.formula import labels_in
from cpmlc.validation import BoolArray, IntArray


def rule_incidence(bound: BoundRules) -> sparse.csr_array:
    """Columns × rules: which name each. Rules that share a label without a column count as one."""
    places = {label: at for at, label in enumerate(bound.labels)}
    pairs = [(places[x], at) for at, own in enumerate(bound.rules) for x in labels_in(own.formula)]
    labels, rules = np.array(pairs, np.intp).reshape(-1, 2).T
    named = _ones(labels, rules, (len(places), len(bound.rules) + 1))
    derived = named[bound.columns :]
    _, merged = connected_components(derived.T @ derived)
    own = labels < bound.columns
    return _ones(labels[own], merged[rules[own]], (bound.columns, named.shape[1]))


def independent_changes(
    incidence: sparse.csr_array, differences: BoolArray
) -> tuple[IntArray, IntArray, sparse.csr_array, IntArray]:
    """The distinct moves, given alternatives × rows × labels: where each differs from the best set.

    Returns the rows and the labels that any move changes, moves × those, and each move's cell.
    """
    rows, labels = np.nonzero(differences.any(axis=0))
    entries, rules = incidence[labels].nonzero()
    _, uses = np.unique(rows[entries] * incidence.shape[1] + rules, return_inverse=True)
    size = len(rows) + len(uses)
    _, cells = connected_components(_ones(entries, len(rows) + uses, (size, size)), directed=False)

    alternatives, entries = np.nonzero(differences[:, rows, labels])
    keys, moves = np.unique(cells[entries] * len(differences) + alternatives, return_inverse=True)
    flips = _ones(moves, entries, (len(keys), len(rows)))
    _, distinct = np.unique(flips @ np.random.default_rng(0).random(len(rows)), return_index=True)
    distinct.sort()
    return rows, labels, flips[distinct], keys[distinct] // len(differences)


def _ones(rows: IntArray, columns: IntArray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
