"""`verify` against brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpmlc
from tests.repairing.problems import SETS, numbers, random_problem

SCORES = pd.DataFrame({"dog": [0.9, 0.6, 0.9, 0.1], "animal": [0.4, 0.1, 0.2, 0.8]}, list("wxyz"))
CANDIDATE = pd.DataFrame({"dog": [0, 0, 1, 0], "animal": [0, 0, 0, 1]}, list("wxyz"))
RULE = "dog -> animal"


def test_every_planted_answer_is_judged_as_brute_force_judges_it():
    """Each row is offered all 64 sets: the invalid, the costlier and every optimal one."""
    other_optima = 0
    for problem in (random_problem(seed, rows=4) for seed in range(80)):
        options = dict(problem.options)
        if options["fixed"] is not None:
            options["fixed"] = options["fixed"].repeat(64, axis=0)
        offered = np.tile(SETS, (4, 1))
        found = cpmlc.verify(problem.scores.repeat(64, axis=0), offered, problem.rules, **options)
        valid, least = problem.allowed.ravel(), problem.least.repeat(64)
        np.testing.assert_array_equal(found.valid, valid)
        np.testing.assert_array_equal(found.optimal, problem.optimal.ravel())
        np.testing.assert_allclose(found.cost, problem.costs.ravel())
        np.testing.assert_allclose(found.optimal_cost, np.where(least < np.inf, least, np.nan))
        np.testing.assert_allclose(found.gap[valid], (found.cost - least)[valid], atol=1e-12)
        assert np.isinf(found.gap[~valid]).all()
        better = numbers(found.better.relevant)
        assert problem.optimal.repeat(64, axis=0)[np.arange(256), better][least < np.inf].all()
        other_optima += (found.optimal & (better != numbers(offered))).sum()
    assert other_optima > 100


def test_the_summary_counts_rows_and_lists_the_worst():
    found = cpmlc.verify(SCORES, CANDIDATE, RULE)
    assert found.share_optimal == 0.5
    assert found.worst().tolist() == [2, 0]
    assert found.to_frame().loc["w", "gap"] == pytest.approx(np.log(9 / 1.5))
    assert "Optimal by likelihood: 2 of 4 rows (50.00%)" in str(found)
    assert "invalid" in found._repr_html_()


@pytest.mark.parametrize(
    "candidate",
    [
        CANDIDATE.iloc[::-1, ::-1],
        CANDIDATE.assign(note="text"),
        CANDIDATE.astype(float),
        CANDIDATE.reset_index(drop=True),
        CANDIDATE.to_numpy().tolist(),
        sparse.csc_matrix(CANDIDATE),
        cpmlc.Rankings.parse(["| dog animal", "| dog animal", "dog | animal", "animal | dog"]),
    ],
    ids=["reordered", "extra column", "floats", "no index", "lists", "sparse", "rankings"],
)
def test_a_candidate_may_come_in_any_form(candidate):
    expected = cpmlc.verify(SCORES, CANDIDATE, RULE).gap
    np.testing.assert_array_equal(cpmlc.verify(SCORES, candidate, RULE).gap, expected)


def test_rows_that_could_match_by_index_or_by_position_are_refused():
    shuffled = SCORES.set_axis([2, 0, 3, 1])
    with pytest.raises(cpmlc.InputError, match="unclear which rows belong together"):
        cpmlc.verify(shuffled, CANDIDATE.reset_index(drop=True), RULE)


def test_rankings_cost_their_swaps_and_sets_the_fewest_that_reach_them():
    before = cpmlc.Rankings.parse(["AB|CD"] * 4)
    after = cpmlc.Rankings.parse(["ABC|D", "BAC|D", "A|BCD", "AB|DC"])
    found = cpmlc.verify(before, after, "B -> C")
    assert found.cost.tolist() == [1, 2, 1, 1]
    assert found.gap.tolist() == [0, 1, 0, np.inf]
    assert cpmlc.verify(before, after.relevant, "B -> C").gap.tolist() == [0, 0, 0, np.inf]


def test_preferences_cost_the_pairs_that_were_reversed():
    before = cpmlc.Preferences.from_rankings(cpmlc.Rankings.parse(["AB|CD"] * 2))
    after = cpmlc.Preferences.from_rankings(cpmlc.Rankings.parse(["ABC|D", "CBA|D"]))
    assert cpmlc.verify(before, after, "B -> C", "ps").gap.tolist() == [0, 3]


def test_derived_labels_are_filled_in_for_the_candidate():
    rules = ["dog -> mammal", "mammal -> animal"]
    found = cpmlc.verify(SCORES, [[1, 1], [1, 1], [1, 0], [0, 1]], rules, derive=True)
    assert found.valid.tolist() == [True, True, False, True]
    assert found.optimal.tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (SCORES, "candidate must be 0 or 1, but row 0 has 0.9"),
        (CANDIDATE[:3], r"shape \(4, 2\); got \(3, 2\)"),
        (CANDIDATE[["dog"]], "candidate lacks animal"),
        (CANDIDATE.rename(columns={"dog": "dogs"}), "Did you mean 'dog'"),
        (CANDIDATE.where(CANDIDATE == 0), "no gaps"),
        (CANDIDATE.rename(index={"w": "v"}), "no row 'w'"),
    ],
)
def test_a_wrong_candidate_is_refused(candidate, message):
    with pytest.raises(cpmlc.InputError, match=message):
        cpmlc.verify(SCORES, candidate, RULE)
