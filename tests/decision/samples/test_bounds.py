"""Each confidence bound keeps its level, by exact enumeration of every possible sample."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import binom, binomtest, multinomial

from cpmlc.decision.evaluation.estimands import Estimand
from cpmlc.decision.evaluation.rates import Observations, Rate, Sampling
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import ONE, Linear
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.terms import ClassVocabulary

RISK = 0.1


def estimand(text, options="classes", groups=1):
    options = Options.build([0, 1], options)
    priors = np.arange(1, 2 * groups + 1).reshape(groups, 2) / 10
    vocabulary = ClassVocabulary(options, priors, range(groups))
    programme = Specification.parse(subject_to=f"{text} <= 1").compile(vocabulary)
    quantity = programme.constraints[0].rows[0].quantity
    return Estimand.of(quantity, Sampling(programme.shape, np.arange(groups)[:, None]))


def interval(measure, counts):
    counts = np.ravel(counts).astype(float)
    sums = measure.sums(Observations(np.arange(len(counts))[:, None], counts))
    return measure.lower(sums, RISK), measure.upper(sums, RISK)


@pytest.mark.parametrize(
    ("text", "successes", "trials"),
    [("recall(1)", 11, 16), ("fpr(1)", 3, 43), ("precision(1)", 11, 14), ("error", 8, 59)],
)
def test_a_rate_gets_the_exact_binomial_interval(text, successes, trials):
    expected = binomtest(successes, trials).proportion_ci(1 - 2 * RISK)
    assert interval(estimand(text), [[40, 5], [3, 11]]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("recall(1)[0] - recall(1)[1]", lambda p, q: p - q),
        ("recall(1)[0] + 0.3 * recall(1)[1]", lambda p, q: p + 0.3 * q),
        ("recall(1)[0] / recall(1)[1]", lambda p, q: p / q),
    ],
)
def test_two_rates_of_separate_groups_keep_the_level(text, truth):
    measure, sizes = estimand(text, groups=2), (14, 9)
    counts = list(product(range(sizes[0] + 1), range(sizes[1] + 1)))
    tables = ([[[5, sizes[g] - hits[g]], [2, hits[g]]] for g in (0, 1)] for hits in counts)
    lows, highs = np.array([interval(measure, table) for table in tables]).T
    shares = np.linspace(0.02, 0.98, 25)
    failures = []
    for p, q in product(shares, shares):
        chances = binom.pmf(counts, sizes, (p, q)).prod(axis=1)
        failures += [chances[highs < truth(p, q)].sum(), chances[lows > truth(p, q)].sum()]
    assert RISK / 2 < max(failures) <= RISK


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("error + 0.3 * reject", lambda right, wrong, rejected: wrong + 0.3 * rejected),
        ("f1(0)", lambda right, wrong, rejected: 2 * right / (2 * right + wrong + rejected)),
        ("error / size", lambda right, wrong, rejected: wrong / (1 + rejected)),
        ("size / accuracy", lambda right, wrong, rejected: (1 + rejected) / right),
    ],
)
def test_a_mean_of_three_outcomes_keeps_the_level(text, truth):
    measure, rows = estimand(text, "reject"), 30
    counts = [(a, b, rows - a - b) for a in range(rows + 1) for b in range(rows + 1 - a)]
    lows, highs = np.array([interval(measure, np.outer(each, [1, 0])) for each in counts]).T
    failures = []
    for shares in np.random.default_rng(0).dirichlet([0.7] * 3, 150):
        chances, value = multinomial.pmf(counts, rows, shares), truth(*shares)
        failures += [chances[highs < value].sum(), chances[lows > value].sum()]
    assert 0.005 < max(failures) <= RISK


def test_a_betting_bound_is_narrow_on_many_rows():
    counts = np.outer([8000, 500, 1500], [1, 0])
    low, high = interval(estimand("error + 0.3 * reject", "reject"), counts)
    assert 0.095 - 0.008 < low < 0.095 < high < 0.095 + 0.008


def test_the_sums_expected_of_independent_slots_are_those_of_their_rows():
    shape, layout = (2, 2, 1), np.array([[0, 1]])
    size = Rate.of(Linear.of([0, 1, 0, 1]), ONE, Sampling(shape, layout))
    entries = np.array(list(product((0, 1), (2, 3))))
    counts = np.outer([0.7, 0.3], [0.4, 0.6]).ravel()
    table = np.array([0.7, 0.3, 0.4, 0.6]).reshape(shape)
    assert size.expected_sums(table, 1) == pytest.approx(size.sums(Observations(entries, counts)))
    assert (size.low, size.high, size.is_binomial) == (0, 2, False)
