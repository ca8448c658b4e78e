"""Repairs by brute force, straight from the paper's definitions. The calibration label is m."""

from functools import cache
from itertools import combinations, pairwise, permutations, product

import numpy as np

import cpmlc
from tests.logic.oracles import holds, random_formula


def random_rules(rng, names, count=2):
    """Rules of every form that allow some label sets but not all, and the sets that they allow."""
    while True:
        formulas = [random_formula(rng, names, 2) for _ in range(count)]
        valid = {
            cells
            for cells in product([False, True], repeat=len(names))
            if all(holds(formula, dict(zip(names, cells, strict=True))) for formula in formulas)
        }
        if 0 < len(valid) <= 2 ** len(names) * 0.6:
            return cpmlc.RuleSet.parse("\n".join(map(str, formulas))), valid


def sequence_of(rankings, row=0):
    """A row's labels and the calibration label, best first."""
    order, split = rankings.order[row].tolist(), rankings.split[row]
    return (*order[:split], len(order), *order[split:])


def relevant_in(sequence):
    m = len(sequence) - 1
    return tuple(label in sequence[: sequence.index(m)] for label in range(m))


def voted(wins, m):
    """The sequence that some preferences vote for."""
    votes = [0] * (m + 1)
    for (a, b), first_wins in zip(combinations(range(m + 1), 2), wins, strict=True):
        votes[a if first_wins else b] += 1
    return tuple(sorted(range(m + 1), key=lambda label: (-votes[label], label != m, label)))


def neighbour_swaps(start):
    """Every sequence, with the number of pairs that it reverses."""
    return {
        sequence: sum(start.index(a) > start.index(b) for a, b in combinations(sequence, 2))
        for sequence in permutations(start)
    }


@cache
def _all_preferences(m):
    every = np.array(list(product([False, True], repeat=m * (m + 1) // 2)))
    sequences, which = np.unique([voted(w, m) for w in every.tolist()], axis=0, return_inverse=True)
    return every, list(map(tuple, sequences.tolist())), which


def preference_swaps(wins, m):
    """Every sequence, with the fewest swapped preferences that vote for it."""
    every, sequences, which = _all_preferences(m)
    fewest = np.full(len(sequences), len(wins))
    np.minimum.at(fewest, which, (every != wins).sum(axis=1))
    return dict(zip(sequences, fewest.tolist(), strict=True))


def tie_key(sequence, start, wins=None):
    """The paper's three criteria for ties. Without preferences, the ranking stands for them."""
    m = len(start) - 1
    preferred = set(combinations(start, 2))
    if wins is not None:
        pairs = zip(combinations(range(m + 1), 2), wins, strict=True)
        preferred = {pair if first_wins else pair[::-1] for pair, first_wins in pairs}
    wrong = [pair for pair in pairwise(sequence) if pair not in preferred]
    distance = sum((place - start.index(label)) ** 2 for place, label in enumerate(sequence))
    return distance, sum(m in pair for pair in wrong), len(wrong)


def optima(costs, allowed):
    """The least cost among the sequences whose label set is allowed, and those that have it."""
    costs = {sequence: cost for sequence, cost in costs.items() if allowed(relevant_in(sequence))}
    least = min(costs.values(), default=None)
    return least, {sequence for sequence, cost in costs.items() if cost == least}
