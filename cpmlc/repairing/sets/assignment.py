"""An assignment that keeps track of the inequalities that it breaks, and a bound on mending them.

With x[j] = 1 for a change, mending is at least as dear as the covering LP::

    minimise    Σ price[j] x[j]
    subject to  Σ x[j] over the helpers of i ≥ the changes that i needs,  for each broken i
                0 ≤ x ≤ 1

The bound is a solution of its dual, found by one pass of dual ascent.

References
----------
Bar-Yehuda and Even (1981). A linear-time approximation algorithm for the weighted vertex cover
problem. Journal of Algorithms 2(2).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import lean_kernel
from cpmlc.logic.encoding import Encoding, built_once

NEVER = 2**62  # Dearer than any repair.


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
    weighted
        Whether each inequality has a weight above 1.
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
    weighted: NDArray[np.bool_]


@built_once
def inequalities_of(encoding: Encoding) -> Inequalities:
    """The inequalities of an encoding. Number g says that gate g is on if its statement holds."""
    return _indexed(encoding.variables, *_terms(encoding))


def _terms(encoding: Encoding) -> tuple[NDArray[np.int64], ...]:
    """The inequality, literal and weight of every term, and the bound of every inequality.

    A gate g for a statement gives two, with big-M terms: g or the opposite statement holds, and
    not g or the statement does.
    """
    blocks = encoding.gates.negated(), encoding.gates, encoding.constraints
    own = len(encoding.labels) + 1 + np.arange(len(encoding.gates))
    guards = np.concatenate([own, -own])
    bounds = np.concatenate([block.need for block in blocks]).clip(min=0)
    sizes = np.concatenate([np.diff(block.starts) for block in blocks])
    return (
        np.concatenate([np.arange(len(guards)), np.arange(len(bounds)).repeat(sizes)]),
        np.concatenate([guards, *(block.literals for block in blocks)]),
        np.concatenate([bounds[: len(guards)], *(block.weights for block in blocks)]),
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
        weighted=np.bincount(owners, weights > 1, len(bounds)) > 0,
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


class Assignment(NamedTuple):
    """Where the search of one row stands."""

    # Per variable:
    on: NDArray[np.bool_]
    decided: NDArray[np.bool_]
    price: NDArray[np.int64]  # Of changing it. Gates are free.
    residual: NDArray[np.int64]  # The part of its price that the bound has not counted yet.
    # Per inequality:
    slack: NDArray[np.int32]
    place: NDArray[np.uint32]  # In ``broken``.
    broken: NDArray[np.uint32]  # Those of negative slack stand first.
    # Per decision:
    path: NDArray[np.uint32]  # The variable.
    changed: NDArray[np.bool_]
    other_bound: NDArray[np.int64]  # On the cost of leaving a changed variable unchanged.
    # Lists of variables:
    helpers: NDArray[np.uint32]
    best: NDArray[np.uint32]


def new_assignment(rules: Inequalities) -> Assignment:
    """Room for one thread to search in."""
    variables, statements = len(rules.use_starts) - 1, len(rules.slack)
    return Assignment(
        on=np.zeros(variables, np.bool_),
        decided=np.zeros(variables, np.bool_),
        price=np.zeros(variables, np.int64),
        residual=np.zeros(variables, np.int64),
        slack=np.zeros(statements, np.int32),
        place=np.zeros(statements, np.uint32),
        broken=np.zeros(statements, np.uint32),
        path=np.zeros(variables, np.uint32),
        changed=np.zeros(variables, np.bool_),
        other_bound=np.zeros(variables, np.int64),
        helpers=np.zeros(len(rules.variables) + 1, np.uint32),
        best=np.zeros(variables, np.uint32),
    )


@lean_kernel
def stand_on(rules: Inequalities, state: Assignment, sets: NDArray[np.bool_], row: int) -> int:
    """Take on a row's set, and count the inequalities that it breaks."""
    count, labels = 0, sets.shape[1]
    for statement in range(len(rules.slack)):
        state.slack[statement] = rules.slack[statement]
    for statement in rules.broken:
        state.broken[count], state.place[statement] = statement, count
        count += 1
    for variable in range(len(state.on)):
        state.on[variable] = False
        if sets[row, variable] if variable < labels else state.slack[variable - labels] < 0:
            count = flip(rules, state, np.uint32(variable), count)
    return count


@lean_kernel
def flip(rules: Inequalities, state: Assignment, variable: np.uint32, count: int) -> int:
    """Change a variable, and return the new number of broken inequalities."""
    direction = -1 if state.on[variable] else 1
    state.on[variable] = direction > 0
    for use in range(rules.use_starts[variable], rules.use_starts[variable + 1]):
        statement = rules.used_in[use]
        before = state.slack[statement]
        after = state.slack[statement] = before + direction * rules.steps[use]
        if before ^ after >= 0:  # The same sign.
            continue
        if after < 0:
            state.broken[count], state.place[statement] = statement, count
            count += 1
        else:
            count -= 1
            last, place = state.broken[count], state.place[statement]
            state.broken[place], state.place[last] = last, place
    return count


@lean_kernel
def examine(
    rules: Inequalities, state: Assignment, count: int, component: int, allowance: int
) -> tuple[int, int, bool, int]:
    """Bound the cost of mending a component from below, and choose a variable to branch on.

    Each broken inequality in turn charges its helpers, the undecided variables whose change would
    help it, for the changes that it needs. No variable is charged more than its price in all,
    which makes the charges a solution of the dual LP. The branch is on the cheapest helper of the
    inequality with the fewest to spare and, among those, with the most at stake.

    Returns the bound, the variable (-1 if nothing is broken), whether it must change, and the
    steps taken.
    """
    bound, choice, least_spare, stake, listed, steps = 0, -1, NEVER, 0, 0, 0
    for index in range(count):
        statement = state.broken[index]
        if rules.component[statement] != component:
            continue
        first, needed = listed, -int(state.slack[statement])
        for term in range(rules.starts[statement], rules.starts[statement + 1]):
            state.helpers[listed] = rules.variables[term]
            listed += _helps(rules, state, term, allowance)
        if rules.weighted[statement]:
            needed = _fewest_changes(rules, state, statement, allowance)
        steps += rules.starts[statement + 1] - rules.starts[statement] + 1
        spare = listed - first - needed
        if spare < 0:
            bound = NEVER
            break
        charge, cheapest = _charge(state, first, listed, needed)
        bound += charge
        steps += min(needed, spare + 1) * (listed - first)
        if spare < least_spare or (spare == least_spare and state.price[cheapest] > stake):
            least_spare, stake, choice = spare, state.price[cheapest], int(cheapest)
        if bound >= allowance:
            break
    for index in range(listed):
        state.residual[state.helpers[index]] = state.price[state.helpers[index]]
    return bound, choice, least_spare == 0, steps


@lean_kernel
def _helps(rules: Inequalities, state: Assignment, term: int, allowance: int) -> bool:
    variable = rules.variables[term]
    return bool(
        (state.on[variable] != rules.signs[term])
        & ~state.decided[variable]
        & (state.price[variable] < allowance)
    )


@lean_kernel
def _fewest_changes(rules: Inequalities, state: Assignment, statement: int, allowance: int) -> int:
    """The least number of helpers that can supply the lacking weight; else more than there are."""
    lacking, heaviest, total = -int(state.slack[statement]), 1, 0
    for term in range(rules.starts[statement], rules.starts[statement + 1]):
        if _helps(rules, state, term, allowance):
            heaviest = max(heaviest, int(rules.weights[term]))
            total += int(rules.weights[term])
    return -(-lacking // heaviest) if lacking <= total else lacking


@lean_kernel
def _charge(state: Assignment, first: int, end: int, needed: int) -> tuple[int, np.uint32]:
    """The sum of the ``needed`` least residuals among some helpers, and the cheapest helper.

    Every helper is charged as much as the last of those, or all it has.
    """
    if needed == 1:  # As for every clause.
        level, cheapest = NEVER, state.helpers[first]
        for helper in state.helpers[first:end]:
            if state.residual[helper] < level:
                level, cheapest = state.residual[helper], helper
        for helper in state.helpers[first:end]:
            state.residual[helper] -= level
        return level, cheapest
    # That level is selected from the nearer end: "at most 3 of 300" needs all but three.
    spare = end - first - needed
    sign, rank = (1, needed) if needed <= spare + 1 else (-1, spare + 1)
    level = 0
    for taken in range(first, first + rank):
        pick, level = taken, NEVER
        for index in range(taken, end):
            if sign * state.residual[state.helpers[index]] < level:
                pick, level = index, sign * state.residual[state.helpers[index]]
        state.helpers[taken], state.helpers[pick] = state.helpers[pick], state.helpers[taken]
    level *= sign
    total, least, cheapest = -spare * level, NEVER, state.helpers[first]
    for index in range(first, end):
        helper = state.helpers[index]
        residual = state.residual[helper]
        if residual < least:
            least, cheapest = residual, helper
        total += min(residual, level)
        state.residual[helper] = max(residual - level, 0)
    return total, cheapest
