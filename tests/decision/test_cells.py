"""Cells from what users have, in memory and on Dask."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from cpmlc import Cells, DecisionProblem, InputError

PROBLEM = DecisionProblem(
    list("abc"), "reject", "error + reject", subject_to=["miss(a)[*] <= 0.05"]
)
RNG = np.random.default_rng(0)
SCORES, GROUPS, WEIGHTS = (
    RNG.dirichlet([1, 1, 1], 600),
    RNG.choice(["x", "y"], 600),
    RNG.integers(1, 4, 600),
)


def test_columns_are_matched_by_name_and_weights_repeat_rows():
    frame = pd.DataFrame(SCORES, columns=list("abc"))[list("cab")]
    weighted = PROBLEM.solve(Cells.from_scores(frame, groups=GROUPS, sample_weight=WEIGHTS))
    repeated = Cells.from_masses(7 * SCORES.repeat(WEIGHTS, axis=0), GROUPS.repeat(WEIGHTS))
    assert weighted.confusion == pytest.approx(PROBLEM.solve(repeated).confusion)
    assert weighted.confusion.shape == (2, 4, 3)


def test_the_input_is_left_alone_and_rounding_noise_is_accepted():
    scores = np.array([[1.00001, -0.00001], [0.25, 0.75]])
    expected = np.array([[0.5, 0], [0.125, 0.375]])
    assert Cells.from_scores(scores).masses == pytest.approx(expected)
    assert Cells.from_scores(scores[:, 0]).masses == pytest.approx(expected[:, ::-1])
    assert scores[0, 0] == 1.00001


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Cells.from_masses([[1, -1], [1, 1]]), "not be negative, but row 0, column 1"),
        (lambda: Cells.from_masses([1, 2]), "shape cells × classes"),
        (lambda: Cells.from_masses([[0, 0]]), "All of masses is zero"),
        (lambda: Cells.from_masses([["a", "b"]]), "must hold numbers"),
        (lambda: Cells.from_scores([[2.0, -3.0]]), "apply softmax"),
        (lambda: Cells.from_scores([0.1, np.nan]), "row 1 is NaN"),
        (lambda: Cells.from_scores([0.1, 7]), "row 1 is 7"),
        (lambda: Cells.from_scores([[0, 0]]), "All scores of row 0"),
        (lambda: Cells.from_scores([0.1], groups=[1, 2]), "one entry for each of the 1 rows"),
        (lambda: Cells.from_scores([0.1, 0.2], groups=["a", None]), "missing in row 1"),
        (lambda: PROBLEM.solve(Cells.from_scores([[0.5, 0.5]])), "rows × 3"),
        (lambda: PROBLEM.solve(Cells.from_scores(SCORES)), "Pass groups="),
    ],
)
def test_bad_input_names_its_cause(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_cells_on_dask_give_the_same_rule():
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame(SCORES, columns=list("abc")).assign(group=GROUPS)
    lazy = dd.from_pandas(frame, npartitions=3)
    cells = Cells.from_scores(lazy[list("cab")], groups=lazy["group"], sample_weight=WEIGHTS)
    found = PROBLEM.solve(cells)
    expected = PROBLEM.solve(Cells.from_scores(SCORES, groups=GROUPS, sample_weight=WEIGHTS))
    assert found.status == "optimal"
    assert found.multipliers == pytest.approx(expected.multipliers)
    shares = expected.rule.distribution(SCORES, GROUPS)
    assert found.rule.distribution(SCORES, GROUPS) == pytest.approx(shares, abs=1e-9)
    with pytest.raises(InputError, match="needs the cells in memory"):
        PROBLEM.solve(cells, "lp")


def test_a_fault_on_dask_names_its_chunk():
    da = pytest.importorskip("dask.array")
    masses = np.where(np.arange(600)[:, None] == 450, -1, SCORES)
    with pytest.raises(InputError, match=r"starts at row 400: .* row 50,"):
        Cells.from_masses(da.from_array(masses, chunks=(200, 2)))


def test_a_masked_score_is_missing():
    with pytest.raises(InputError, match="row 1 is NaN"):
        Cells.from_scores(np.ma.masked_less([0.9, 0.1], 0.5))


def test_priors_in_the_order_of_their_counts_are_not_taken_for_class_order():
    densities, y = [norm(), norm(2)], pd.Series([0, 1, 1, 1])
    cells = Cells.from_densities(densities, y.value_counts(normalize=True), resolution=10)
    assert cells.margins[0] == pytest.approx([0.25, 0.75])
    with pytest.raises(InputError, match="priors names its classes"):
        Cells.from_densities(densities, y.map({0: "a", 1: "b"}).value_counts(normalize=True))


@pytest.mark.parametrize(
    ("heading", "decision"),
    [
        *[(heading, "well") for heading in ("well", "p_well", "p_not_ill", "probNotIll")],
        *[(heading, "ill") for heading in ("ill", "p_ill", "p_unwell", "not_well", "swell", 0)],
    ],
)
def test_a_lone_column_is_the_score_of_the_class_that_it_names(heading, decision):
    scores = pd.DataFrame({heading: [0.9]})
    solution = DecisionProblem(["well", "ill"]).solve(Cells.from_scores(scores))
    assert list(solution.rule.decide(scores)) == [decision]
    assert solution.confusion.sum(axis=1).tolist() == [decision == "well", decision == "ill"]
