"""Every solver gives the optimum that brute force finds, and breaks its ties in the same way."""

import warnings

import numpy as np
import pytest

import cpmlc
from cpmlc import Rankings
from cpmlc.ranking import make_preferences
from tests.repairing.swaps import oracles

SOLVERS = ("auto", "cpsat", "bfs")
NAMES = tuple("abcdefghijkl")


def random_preferences(rng, rows, m):
    """From nearly transitive to coin tosses, whose votes are full of ties."""
    rankings = Rankings.from_scores(rng.random((rows, m)), labels=NAMES[:m])
    return make_preferences(rankings, rng.choice([0.05, 0.2, 0.5]), rng)


def repair(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cpmlc.CpmlcWarning)
        return cpmlc.repair(*arguments, n_jobs=1, **options)


@pytest.mark.parametrize("objective", ["nls", "ps"])
@pytest.mark.parametrize("seed", range(24))
def test_solvers_equal_brute_force(objective, seed):
    rng = np.random.default_rng(seed)
    m, derived = 2 + seed % 4, seed % 3 == 0
    rules, valid = oracles.random_rules(rng, NAMES[: m + derived])
    rules = cpmlc.RuleSet(rules) + [f"{NAMES[m]} or not {NAMES[m]}"] * derived  # For patterns.
    valid = {cells[:m] for cells in valid}
    given = random_preferences(rng, 8, m)
    fixed = rng.random((8, m)) < 0.25 * (seed % 5 > 2)
    results = [
        repair(given, rules, objective, solver, fixed=fixed, derive=derived, random_state=seed)
        for solver in SOLVERS
    ]
    result = results[0]
    for other in results[1:]:
        assert other.rankings == result.rankings
        assert other.status.tolist() == result.status.tolist()
        assert np.array_equal(other.cost, result.cost)
        assert np.array_equal(other.sets, result.sets)
    for row, wins in enumerate(given.wins):
        start = oracles.voted(wins, m)
        was = np.array(oracles.relevant_in(start))
        least, best = oracles.optima(
            oracles.preference_swaps(wins, m)
            if objective == "ps"
            else oracles.neighbour_swaps(start),
            lambda cells, was=was, row=row: cells in valid and not (cells != was)[fixed[row]].any(),
        )
        answer = oracles.sequence_of(result.rankings, row)
        if least is None:
            assert (result.status[row], answer) == ("infeasible", start)
            continue
        assert result.status[row] in ("valid", "optimal")
        assert result.cost[row] == least
        assert answer in best
        assert oracles.tie_key(answer, start, wins) == min(
            oracles.tie_key(sequence, start, wins) for sequence in best
        )
        if row < 2:
            listed = result.optima(row, limit=1000)
            assert sorted(oracles.sequence_of(one) for one in listed) == sorted(best)
            assert oracles.sequence_of(listed) == answer
    if objective == "ps":
        for each in results:
            assert each.preferences.rankings == each.rankings
            assert np.array_equal((each.preferences.wins != given.wins).sum(axis=1), each.cost)


@pytest.mark.parametrize("objective", ["nls", "ps"])
@pytest.mark.parametrize("seed", range(8))
def test_auto_equals_cpsat_beyond_brute_force(objective, seed):
    rng = np.random.default_rng(seed)
    m = 7 + seed % 4
    rules, _ = oracles.random_rules(rng, NAMES[:m], count=3)
    given = random_preferences(rng, 6, m)
    fast, record = (repair(given, rules, objective, solver) for solver in ("auto", "cpsat"))
    assert np.array_equal(fast.cost, record.cost)
    assert fast.rankings == record.rankings
