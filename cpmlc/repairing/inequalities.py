"""An encoding as inequalities, indexed for the compiled search."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.logic.caching import built_once
from cpmlc.logic.encoding import Encoding


class Inequalities(NamedTuple):
    """Statements "the weights of the true literals reach a bound". Slack is the excess.

    Indices are unsigned, which spares the compiled code its test for negative ones.

    Attributes
    ----------
    starts, variables, signs, weights
        The literals of each inequality. A literal is true when its variable equals its sign.
    use_starts, used_in, steps
        For each variable, its inequalities and what turning it on adds to their slack.
    slack, broken
        While every variable is off: the slack of each inequality, and those where it is negative.
    component
        Inequalities of different components share no variable.
    """

    starts: NDArray[np.uint32]
    variables: NDArray[np.uint32]
    signs: NDArray[np.bool_]
    weights: NDArray[np.int32]
    use_starts: NDArray[np.uint32]
    used_in: NDArray[np.uint32]
    steps: NDArray[np.int32]
    slack: NDArray[np.int32]
    broken: NDArray[np.uint32]
    component: NDArray[np.int64]


@built_once
def inequalities_of(encoding: Encoding) -> Inequalities:
    """The inequalities of an encoding. Number g says that gate g is on if its statement holds."""
    return _indexed(encoding.variables, *_terms(encoding))


def _terms(encoding: Encoding) -> tuple[NDArray[np.int64], ...]:
    """The inequality, literal and weight of every term, and the bound of every inequality.

    A gate g for "at least k of n literals" gives two: (n - k + 1) g + false literals >= n - k + 1,
    and k (not g) + true literals >= k.
    """
    gates, constraints = encoding.gates, encoding.constraints
    sizes = np.diff(gates.starts)
    own = len(encoding.labels) + 1 + np.arange(len(gates))
    guards = np.concatenate([own, -own])
    bounds = np.concatenate([sizes - gates.need + 1, gates.need, constraints.need]).clip(min=0)
    plain = np.concatenate([-gates.literals, gates.literals, constraints.literals])
    owners = np.arange(len(bounds)).repeat(np.r_[sizes, sizes, np.diff(constraints.starts)])
    return (
        np.concatenate([np.arange(len(guards)), owners]),
        np.concatenate([guards, plain]),
        np.concatenate([bounds[: len(guards)], np.ones_like(plain)]),
        bounds,
    )


def _indexed(
    count: int,
    owners: NDArray[np.int64],
    literals: NDArray[np.int64],
    weights: NDArray[np.int64],
    bounds: NDArray[np.int64],
) -> Inequalities:
    variables, signs = np.abs(literals) - 1, literals > 0
    by_owner, by_variable = np.argsort(owners, stable=True), np.argsort(variables, stable=True)
    slack = np.bincount(owners, weights * ~signs, len(bounds)) - bounds
    return Inequalities(
        starts=np.searchsorted(owners[by_owner], np.arange(len(bounds) + 1)).astype(np.uint32),
        variables=variables[by_owner].astype(np.uint32),
        signs=signs[by_owner],
        weights=weights[by_owner].astype(np.int32),
        use_starts=np.searchsorted(variables[by_variable], np.arange(count + 1)).astype(np.uint32),
        used_in=owners[by_variable].astype(np.uint32),
        steps=np.where(signs, weights, -weights)[by_variable].astype(np.int32),
        slack=slack.astype(np.int32),
        broken=np.flatnonzero(slack < 0).astype(np.uint32),
        component=_components(owners, len(bounds) + variables, len(bounds) + count)[: len(bounds)],
    )


def _components(left: NDArray[np.int64], right: NDArray[np.int64], nodes: int) -> NDArray[np.int64]:
    """The least node in each node's component. Loading scipy's would slow every command."""
    root = np.arange(nodes)
    while (root[left] != root[right]).any():
        ends = root[left], root[right]
        np.minimum.at(root, np.maximum(*ends), np.minimum(*ends))
        while (root[root] != root).any():
            root = root[root]
    return root
