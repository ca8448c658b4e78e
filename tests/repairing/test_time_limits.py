"""A time limit bounds every search that a repair, its explanation or a verification starts.

The rules are random clauses that take hours to refute, so without the limit these tests hang.
"""

import numpy as np
import pandas as pd
import pytest

import cpmlc
from cpmlc.logic import conflicts

pytestmark = pytest.mark.filterwarnings("ignore::cpmlc.CpmlcWarning")

LIMIT = 0.05


@pytest.fixture(autouse=True)
def _little_time_to_shrink(monkeypatch):
    monkeypatch.setattr(conflicts, "_LEAST_SECONDS_TO_SHRINK", LIMIT)


def hard_while(guard):
    """Clauses that are all but surely unsatisfiable, and apply while a label is on."""
    rng = np.random.default_rng(0)
    clauses = [(rng.choice(500, 3, False) + 2) * rng.choice([-1, 1], 3) for _ in range(2_400)]
    return cpmlc.RuleSet.from_clauses([[-1, *clause] for clause in clauses], [guard, *range(500)])


def test_an_infeasible_row_starts_no_endless_search_for_a_conflict():
    rules = cpmlc.RuleSet("a -> b") + hard_while("always") + "always"
    scores = pd.DataFrame(0.1, [0], rules.labels).assign(a=0.9)
    result = cpmlc.repair(scores, rules, fixed=["a", "b"], time_limit=LIMIT)
    assert result.status.tolist() == ["infeasible"]
    assert not result.explain(0).complete
    assert "Time ran out" in str(result.explain(0))
    assert len(cpmlc.repair(scores[:0], rules, time_limit=LIMIT)) == 0


@pytest.mark.parametrize("solver", ["auto", "cpsat", "bfs"])
def test_filling_in_derived_labels_is_bounded_and_proves_nothing(solver):
    ranking = cpmlc.Rankings.parse("a | b")
    result = cpmlc.repair(ranking, hard_while("a"), solver=solver, derive=True, time_limit=LIMIT)
    assert result.status[0] in ("feasible", "unknown")


def test_a_candidate_that_cannot_be_judged_in_time_is_not_called_invalid():
    scores = pd.DataFrame({"a": [0.1, 0.1]})
    found = cpmlc.verify(scores, [[1], [0]], hard_while("a"), derive=True, time_limit=LIMIT)
    np.testing.assert_array_equal(found.gap, [np.nan, 0])
    assert "not judged in time" in str(found)
    assert "invalid" not in str(found)


def test_the_swaps_that_vote_for_a_candidate_are_counted_within_the_limit():
    rng = np.random.default_rng(0)
    given = cpmlc.Preferences(rng.random((1, 40 * 41 // 2)) < 0.5, map(str, range(40)))
    candidate = cpmlc.Rankings.from_scores(rng.random((1, 40)))
    found = cpmlc.verify(given, candidate, [], "ps", time_limit=0)
    assert found.valid[0]
    assert np.isnan(found.gap[0])


def test_a_conflict_that_time_left_unshrunk_says_so(monkeypatch):
    monkeypatch.setattr(conflicts, "_LEAST_SECONDS_TO_SHRINK", 0)
    with pytest.raises(cpmlc.InfeasibleError, match="time ran out") as raised:
        cpmlc.repair(pd.DataFrame({"a": [0.9]}), "a\nnot a", time_limit=0)
    assert raised.value.conflict == ["a", "not a"]
