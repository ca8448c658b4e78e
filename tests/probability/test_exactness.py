"""An unfitted model against the enumeration of all label sets."""

import numpy as np
import pytest
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

import cpmlc
from cpmlc import LabelModel, RuleSet
from cpmlc.logic.formula import Label
from tests.logic.oracles import NAMES, all_sets, random_formula, truth_table

SETS = all_sets()
ROWS = 6


def random_case(seed):
    """Rules, the columns of some heads, and which sets are valid; at least one is."""
    rng = np.random.default_rng(seed)
    while True:
        rules = RuleSet([random_formula(rng) for _ in range(rng.integers(1, 4))])
        order = rng.permutation(len(NAMES))
        heads = [order[:3], order[3:5]][: rng.choice([0, 0, 1, 2])]
        valid = truth_table(rules).all(axis=1)
        for head in heads:
            valid &= SETS[:, head].sum(axis=1) == 1
        if valid.any():
            return rng, rules, heads, valid


def model_of(rules, heads):
    return LabelModel(rules, NAMES, [[NAMES[at] for at in head] for head in heads])


def enumerated(logits, valid, heads=()):
    """Rows × all sets: the logarithms of their probabilities."""
    on, off = log_expit(logits), log_expit(-logits)
    for head in heads:
        on[:, head], off[:, head] = log_softmax(logits[:, head], axis=1), 0
    logs = np.where(valid, np.where(SETS, on[:, None], off[:, None]).sum(axis=2), -np.inf)
    with np.errstate(invalid="ignore"):
        return logs - logsumexp(logs, axis=1, keepdims=True)


def numbers_of(sets):
    return sets @ 2 ** np.arange(len(NAMES))[::-1]


def assert_answers(model, scores, logs, rng, **arguments):
    chances = np.exp(logs)
    np.testing.assert_allclose(model.marginals(scores, **arguments), chances @ SETS, 0, 1e-9)
    k = rng.choice([1, 3, 70])
    sets, probabilities = model.top_k(scores, k, **arguments)
    expected = np.pad(-np.sort(-chances), ((0, 0), (0, k)))[:, :k]
    np.testing.assert_allclose(probabilities, expected, 0, 1e-9)
    for row, numbers in enumerate(numbers_of(sets)):
        listed = numbers[probabilities[row] > 0]
        assert len(set(listed)) == len(listed)
        np.testing.assert_allclose(chances[row, listed], expected[row, : len(listed)], 0, 1e-9)
    asked = rng.integers(len(SETS), size=len(scores))
    asked[0] = logs[0].argmax()
    found = model.log_probability(scores, SETS[asked], **arguments)
    np.testing.assert_allclose(found, logs[np.arange(len(scores)), asked], 1e-12, 1e-9)
    drawn = numbers_of(model.sample(scores, 5, 0, **arguments))
    assert (np.take_along_axis(chances, drawn, axis=1) > 0).all()


@pytest.mark.parametrize("scale", [2, 40, 900, 30_000])
def test_logits_of_any_size_under_random_rules_and_heads(scale):
    for seed in range(scale, scale + 40):
        rng, rules, heads, valid = random_case(seed)
        logits = rng.normal(size=(ROWS, len(NAMES))) * rng.choice([1, scale], (ROWS, len(NAMES)))
        model = model_of(rules, heads)
        assert model.valid_sets == valid.sum()
        assert_answers(model, logits, enumerated(logits, valid, heads), rng, logits=True)


def test_probabilities_with_fixed_cells():
    for seed in range(80):
        rng, rules, heads, valid = random_case(seed)
        logits = rng.normal(0, 2, (40, len(NAMES)))
        scores, start = expit(logits), logits > 0
        for head in heads:
            scores[:, head] = softmax(logits[:, head], axis=1)
            start[:, head] = scores[:, head] == scores[:, head].max(axis=1, keepdims=True)
        fixed = rng.random(scores.shape) < 0.25
        allowed = valid & ((start[:, None] == SETS) | ~fixed[:, None]).all(axis=2)
        rows = allowed.any(axis=1)
        logs = enumerated(logits[rows], allowed[rows], heads)
        assert_answers(model_of(rules, heads), scores[rows], logs, rng, fixed=fixed[rows])


def test_probabilities_of_exactly_0_and_1_and_missing_ones():
    for seed in range(60):
        rng, rules, _, _ = random_case(seed)
        valid = truth_table(rules).all(axis=1)
        scores = rng.choice([0, 1, 1e-300, 1 - 1e-16, 0.3, np.nan], (30, len(NAMES)))
        known = np.nan_to_num(scores, nan=0.5)
        with np.errstate(divide="ignore"):
            logs = enumerated(np.log(known) - np.log1p(-known), valid)
        rows = ~np.isnan(logs).any(axis=1)
        marginals = LabelModel(rules, NAMES).marginals(scores)
        np.testing.assert_allclose(marginals[rows], np.exp(logs[rows]) @ SETS, 0, 1e-9)
        assert np.isfinite(marginals).all()


def test_labels_without_a_column_only_have_to_be_possible():
    for seed in range(60):
        rng, rules, _, _ = random_case(seed)
        rules += [Label(name) | ~Label(name) for name in NAMES]
        possible = truth_table(rules).all(axis=1).reshape(16, 4).any(axis=1)
        scores, sets = rng.random((ROWS, 4)), all_sets(4)
        chances = np.where(sets, scores[:, None], 1 - scores[:, None]).prod(axis=2) * possible
        marginals = LabelModel(rules, NAMES[:4], derive=True).marginals(scores)
        np.testing.assert_allclose(marginals, chances @ sets / chances.sum(1)[:, None], 0, 1e-9)


def test_samples_follow_the_probabilities():
    for seed in range(10):
        rng, rules, heads, valid = random_case(seed)
        logits, draws = rng.normal(size=(1, len(NAMES))), 20_000
        drawn = model_of(rules, heads).sample(logits, draws, seed, logits=True)[0]
        shares = np.bincount(numbers_of(drawn), minlength=len(SETS)) / draws
        chances = np.exp(enumerated(logits, valid, heads)[0])
        assert (np.abs(shares - chances) <= 5 * np.sqrt(chances / draws) + 1e-9).all()


def test_fixed_cells_that_break_the_rules_give_no_probabilities():
    model, scores = LabelModel("a -> b", ["a", "b"]), [[0.9, 0.8], [0.9, 0.1]]
    with pytest.warns(cpmlc.CpmlcWarning, match="1 row; the first is row 1"):
        np.testing.assert_equal(model.marginals(scores, fixed=["a", "b"]), [[1, 1], [np.nan] * 2])
    with pytest.warns(cpmlc.CpmlcWarning):
        assert model.top_k(scores, 2, fixed=["a", "b"])[1].tolist() == [[1, 0], [0, 0]]
