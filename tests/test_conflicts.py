"""The deletion filter, on families of conflicts that are known."""

import numpy as np

from cpmlc.conflicts import deletion_filter


def refuter(conflicts, calls):
    def refute(members):
        calls.append(members)
        return members if any(conflict <= set(members) for conflict in conflicts) else None

    return refute


def test_the_result_is_a_conflict_that_holds_no_other():
    rng = np.random.default_rng(0)
    for _ in range(200):
        conflicts = [set(rng.choice(12, rng.integers(1, 6)).tolist()) for _ in range(4)]
        found = set(deletion_filter(range(12), refuter(conflicts, [])))
        assert found in conflicts
        assert not any(conflict < found for conflict in conflicts)


def test_few_calls_find_a_small_conflict_in_a_long_list():
    calls = []
    assert deletion_filter(range(5_000), refuter([{7, 3_000}], calls)) == [7, 3_000]
    assert len(calls) < 120


def test_past_the_deadline_nothing_is_dropped():
    assert deletion_filter(range(3), refuter([{0}], []), deadline=0) == [0, 1, 2]
