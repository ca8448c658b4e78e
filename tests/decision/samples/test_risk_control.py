"""The steps on which the proofs rest, and the promises themselves on known populations."""

from functools import partial

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks import guarantees
from cpmlc import Cells, DecisionProblem
from cpmlc.decision.empirical.classes import ClassSpace
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.promise import Promise
from cpmlc.decision.risk_control.fixed_sequence import Evidence, Stretch, passing, split
from cpmlc.decision.risk_control.guarantee import GuaranteeSearch
from cpmlc.decision.risk_control.hypotheses import hypotheses_of, observe
from cpmlc.decision.risk_control.planning import PlannedSequence
from cpmlc.decision.risk_control.sweep import Sweep
from cpmlc.decision.risk_control.threshold_tests import threshold_paths


def sample_of(constraints, scores, y, groups=None, options="reject", **known):
    problem = DecisionProblem(
        range(scores.shape[1]), options, "1 - accuracy", subject_to=constraints
    )
    rows = Cells.from_scores(scores, y, groups, **known).arranged(problem.classes).labelled_rows
    return Sample.of(rows, problem.goals, ClassSpace(problem.options))


def test_the_tester_stops_at_the_first_failure_of_any_hypothesis(draw):
    (hypothesis,) = hypotheses_of(sample_of("error <= 0.1", *draw(50)[:2]))

    def evidence(errors, starts):
        sums = [[[100, each, 100, each, each, 100]] for each in errors]
        return Evidence(hypothesis, np.array(sums, float), np.array(starts))

    def sequence():
        yield Stretch("ab", [evidence([0], [0])])
        yield Stretch("cdefg", [evidence([2, 6], [0, 4]), evidence([5, 6, 0], [0, 2, 3])])
        pytest.fail("No rule after a failure may be made.")

    assert binom.cdf(5, 100, 0.1) < 0.1 < binom.cdf(6, 100, 0.1)
    assert [each.rules for each in passing(sequence(), 0.1)] == ["ab", "cd"]


@pytest.mark.parametrize("known", [{}, {"clusters": np.arange(400) // 3}, {"priors": [6, 3, 1]}])
@pytest.mark.parametrize("bound", ["error <= 0.1", "selective_error <= 0.15", "accuracy >= 0.5"])
def test_a_path_stops_where_testing_each_rule_afresh_stops(bound, known, draw):
    sample = sample_of(bound, *draw(400, 3)[:2], **known)
    (hypothesis,), paths = hypotheses_of(sample), threshold_paths(sample)
    falling, start = ">=" not in bound, np.median(sample.scores.max(axis=1))
    keys = np.sort(sample.scores.max(axis=1))
    edges = np.r_[0, (keys[1:] + keys[:-1]) / 2, 2]
    edges = edges[edges <= start][::-1] if falling else edges

    def passes(threshold):
        rule = paths.family.rule_at(paths.cuts(threshold)[None], np.ones(1))
        sums = hypothesis.estimand.sums(observe(sample, rule, np.zeros(400)))
        return hypothesis.rejected(sums[None], 0.4)[0]

    last = paths[None].test([hypothesis], 0.4, edges[0], falling, randomize=True)
    count = next((k for k, edge in enumerate(edges) if not passes(edge)), len(edges))
    assert (last is None) == (count == 0)
    assert last is None or (keys >= last.low).sum() == (keys >= edges[count - 1]).sum()


@pytest.mark.parametrize(
    ("constraints", "classes"),
    [
        (["miss(*) <= 0.1"], 2),
        (["miss(*) <= 0.1"], 4),
        (["error <= 0.05"], 3),
        (["precision(*) >= 0.9"], 3),
        (["miss(*) <= 0.1", "reject <= 0.5"], 3),
        (["abs(reject[0] - reject[1]) <= 0.1"], 3),
    ],
)
def test_the_procedures_share_delta_whatever_the_scores_are(constraints, classes, draw):
    scores, y, groups = draw(1500, classes)
    samples = (sample_of(constraints, each, y, groups) for each in (scores, scores[::-1]))
    shares, others = (
        [
            (type(procedure), share)
            for procedure, share in GuaranteeSearch(x, Promise(0.9, "exact")).exact
        ]
        for x in samples
    )
    assert shares == others
    assert sum(share for _, share in shares) == pytest.approx(1)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_planned_sequence_does_not_depend_on_the_test_rows(classes, draw):
    (scores, y, _), (new_scores, new_y, _) = draw(1000, classes), draw(1000, classes, seed=1)

    def sequence(scores, y):
        sample = sample_of(["recall(1) >= 0.95", "error <= 0.6"], scores, y, options="classes")
        plan, test = PlannedSequence(sample, "auto").planned(0.1, randomize=True)
        tested = np.isin(sample.scores[:, 0], test.scores[:, 0])
        return [plan.pricing.rule(stage.mixture).to_json() for stage in plan], tested

    rules, tested = sequence(scores, y)
    scores[tested], y[tested] = new_scores[tested], new_y[tested]
    assert len(rules) > 3
    assert sequence(scores, y)[0] == rules


def test_the_sequence_for_a_ratio_never_starts_by_choosing_nothing(draw):
    """No test of a ratio passes on no rows, so such a start would end the sequence."""
    sample = sample_of("selective_error <= 0.1", *draw(700, 3)[:2])
    plan, _ = PlannedSequence(sample, "auto").planned(0.01, randomize=True)
    assert next(iter(plan)).mixture.table[0, :-1].sum() > 0


def test_a_split_keeps_clusters_whole_and_gives_both_parts_the_priors(draw):
    (scores, y, _), ids = draw(300), np.arange(300) // 4
    parts = split(sample_of((), scores, y, ids, clusters=ids, priors=[0.9, 0.1]), 1 / 3)
    assert not set(parts[0].groups) & set(parts[1].groups)
    assert list(map(len, parts)) == [100, 200]
    assert [part.marginals.sum(axis=0)[1] for part in parts] == pytest.approx([0.1, 0.1])


@pytest.mark.parametrize("sharpness", [1, 12])
def test_a_sweep_leaves_each_class_no_more_misses_than_pass(sharpness, draw):
    """Sharp scores take multipliers far beyond the reach of rounding in a difference."""
    scores, y, _ = draw(3000, 4)
    sample = sample_of("miss(*) <= 0.05", scores**sharpness, y)
    rule = Sweep.of(sample, hypotheses_of(sample)).run(0.1, randomize=True).rule
    _, test = split(sample, 0.15)
    table = len(test) * test.table(rule)[0]
    trials = table.sum(axis=0)
    levels = binom.cdf(np.rint(trials - table.diagonal() - table[-1]), np.rint(trials), 0.05)
    assert 0.01 < levels.sum() <= 0.1


def simulated(name, method, draws, **promise):
    job = guarantees.JOBS[name]
    ours = partial(guarantees.ours, **guarantees.METHODS[method] | promise)
    return guarantees.simulate(job, ours, draws)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "draws", "tight"),
    [
        ("tied-false-positives", 150, True),
        ("tied-precision", 100, True),
        ("sets", 80, True),
        ("label-recalls", 80, True),
        ("label-precisions", 40, False),
        ("misses", 25, False),
        ("gaps", 15, False),
    ],
)
def test_an_exact_guarantee_is_broken_no_more_often_than_stated(name, draws, tight):
    """A low confidence makes both a broken promise and a wasteful one show in a few draws."""
    broken = guarantees.broken(simulated(name, "exact", draws, confidence=0.7))
    assert tight * binom.ppf(0.001, draws, 0.18) <= broken <= binom.ppf(0.999, draws, 0.3)


@pytest.mark.slow
def test_an_approximate_bound_over_many_thresholds_is_not_flattered():
    broken = guarantees.broken(simulated("pooled-recall", "approximate", 50))
    assert broken <= binom.ppf(0.999, 50, 0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["false-positives", "sets", "pooled-recall"])
def test_a_bound_on_average_is_met_on_average_and_not_wasted(name):
    losses = simulated(name, "mean", 80)
    errors = 3.5 * losses.std(axis=0) / np.sqrt(80)
    assert (losses.mean(axis=0) <= 1 + errors).all()
    assert losses.mean(axis=0).max() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("name", "draws"), [("priors", 20), ("clusters", 120)])
def test_priors_and_clusters_mend_a_guarantee_that_breaks_without_them(name, draws):
    told, untold = (guarantees.broken(simulated(name, "exact", draws, untold=x)) for x in (0, 1))
    assert told <= binom.ppf(0.99, draws, 0.1)
    assert untold > max(told, 0.1 * draws)
