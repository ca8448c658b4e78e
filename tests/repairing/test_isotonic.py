import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.speed.hierarchies import scattered_scores
from cpmlc import CpmlcWarning, InputError, Rankings, RuleSet, consistent_scores
from cpmlc.cli import main
from tests.logic.oracles import all_sets
from tests.repairing.hierarchies.graphs import SHAPES, random_edges, rules_of

PETS = RuleSet.from_edges({"pug": "dog", "dog": "animal", "cat": "animal"})


def by_quadratic_programme(scores, edges):
    children, parents = np.transpose(edges)
    fitted, scored = cp.Variable(scores.shape), ~np.isnan(scores)
    distance = cp.sum_squares(cp.multiply(scored, fitted - np.nan_to_num(scores)))
    problem = cp.Problem(cp.Minimize(distance), [fitted[:, children] <= fitted[:, parents]])
    problem.solve(solver="OSQP", eps_abs=1e-10, eps_rel=1e-10, max_iter=100_000)
    return fitted.value, problem.value


@pytest.mark.parametrize("shape", SHAPES)
def test_it_equals_a_quadratic_programme(shape):
    for seed in range(24):
        rng = np.random.default_rng(seed)
        labels = int(rng.integers(6, 60))
        edges = [(0, 1), *random_edges(rng, labels, shape)]
        scores = rng.normal(size=(4, labels)).round([0, 1, 9][seed % 3])
        scores[rng.random(scores.shape) < 0.4 * (seed % 2)] = np.nan
        ours = consistent_scores(scores, rules_of(edges, labels), range(labels))
        expected, distance = by_quadratic_programme(scores, edges)
        assert all((ours[:, child] <= ours[:, parent]).all() for child, parent in edges)
        assert np.nansum((ours - scores) ** 2) == pytest.approx(distance, abs=1e-6)
        assert ours[~np.isnan(scores)] == pytest.approx(expected[~np.isnan(scores)], abs=1e-6)


def test_every_threshold_gives_a_cheapest_valid_set():
    sets = all_sets(8)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        rules, scores = rules_of(random_edges(rng, 8, SHAPES[seed % 3]), 8), rng.random(8)
        valid, fitted = sets[rules.bind().valid(sets)], consistent_scores([scores], rules, range(8))
        for threshold in rng.random(5):
            gains = scores - threshold
            assert (fitted[0] > threshold) @ gains == pytest.approx((valid @ gains).max())


@pytest.mark.parametrize(("missing", "absent"), [(None, 0), ("zero", 0), ("free", np.nan)])
def test_sparse_scores_stay_sparse_and_equal_dense_ones(missing, absent):
    rng = np.random.default_rng(0)
    rules = rules_of(random_edges(rng, 300, "acyclic"), 300)
    scores = scattered_scores(rng, 50, 300, 20)
    fitted = consistent_scores(sparse.csc_matrix(scores), rules, range(300), missing=missing)
    assert isinstance(fitted, sparse.csc_matrix) and fitted.nnz < 50 * 150
    dense = np.where(scores.toarray() > 0, scores.toarray(), absent)
    assert fitted.toarray() == pytest.approx(consistent_scores(dense, rules, range(300)))


def test_a_frame_keeps_its_index_and_the_columns_outside_the_hierarchy():
    frame = pd.DataFrame({"animal": [0.25, 0.9], "other": 0.1, "pug": [0.75, 0.3]}, ["x", "y"])
    expected = frame.assign(animal=[0.5, 0.9], pug=[0.5, 0.3])
    pd.testing.assert_frame_equal(consistent_scores(frame, PETS), expected)
    assert consistent_scores(frame, PETS, missing="zero")["pug"].tolist() == [1 / 3, 0.15]
    assert consistent_scores(frame[:0], PETS).shape == (0, 3)


def test_a_free_label_takes_the_highest_score_below_it():
    scores = [[0.2, np.nan, np.nan, 0.6], [np.nan, np.nan, -2, np.nan]]
    fitted = consistent_scores(scores, PETS, ["pug", "dog", "animal", "cat"])
    assert fitted.tolist() == [[0.2, 0.2, 0.6, 0.6], [-2, -2, -2, -2]]


def test_a_long_chain_in_the_wrong_order_pools_to_its_mean():
    chain = rules_of([(label, label + 1) for label in range(4_999)], 5_000)
    fitted = consistent_scores([np.linspace(1, 0, 5_000)], chain, range(5_000))
    assert fitted == pytest.approx(np.full((1, 5_000), 0.5))


def test_a_hierarchy_s_other_rules_are_left_out_with_a_warning():
    with pytest.warns(CpmlcWarning, match="such as dog excludes cat"):
        fitted = consistent_scores([[0.5, 0.75]], PETS + "dog excludes cat", ["dog", "cat"])
    assert fitted.tolist() == [[0.5, 0.75]]


@pytest.mark.parametrize(
    ("scores", "rules", "options", "message"),
    [
        ([[0.5, 0.5]], "dog excludes cat", {}, "takes only rules that say 'child -> parent'"),
        ([[np.inf, 0.5]], PETS, {}, "row 0 has inf in column 'dog'"),
        ([[-1.0, 0.5]], PETS, {"missing": "zero"}, "no score may be negative"),
        ([[0.5, 0.5]], PETS, {"missing": "none"}, "missing"),
        ([[0.5, 0.5]], "dgo -> cat", {}, "Did you mean 'dog'"),
        (Rankings([[0, 1]], [1]), PETS, {}, "needs scores"),
    ],
)
def test_bad_input_is_named(scores, rules, options, message):
    with pytest.raises(InputError, match=message):
        consistent_scores(scores, rules, ["dog", "cat"], **options)


def test_cafaeval_takes_what_the_command_makes_of_the_cafa_example(shared, tmp_path):
    evaluation = pytest.importorskip("cafaeval.evaluation")
    example = shared / "data/cafa"
    ontology, made = str(example / "IDPO_disorder_function.obo"), str(tmp_path / "made.tsv")
    scores = str(example / "pred_2.tsv")
    assert main(["consistent-scores", scores, "--rules", ontology, "-o", made]) == 0
    _, best = evaluation.cafa_eval(ontology, str(tmp_path), str(example / "ground_truth.tsv"))
    assert best["f"]["f"].item() == pytest.approx(0.531, abs=1e-3)
