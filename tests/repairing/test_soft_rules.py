import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import cpmlc
from cpmlc import InfeasibleError, InputError, RuleSet, SoftRules
from cpmlc.repairing.soft import LOSSES

LABELS = list("abcde")
EVERY_SET = np.array(list(product([False, True], repeat=5)))
POOL = [
    "a -> b",
    "a and not c -> not d",
    "b excludes (c, e)",
    "c xor d",
    "at most 2 of (*)",
    "e excludes *",
    "not (exactly 1 of (*)) or a",
    "d <-> e",
    "not b",
    "b",
]


def broken(rules, sets):
    return RuleSet(rules).bind(LABELS).broken(sets).toarray()


def all_costs(scores, costs, hard=()):
    """Rows × label sets: what each answer costs, by enumeration."""
    changes = ((scores[:, None] > 0.5) != EVERY_SET) * np.abs(logit(scores))[:, None]
    totals = changes.sum(axis=2) + broken(list(costs), EVERY_SET) @ np.array([*costs.values()])
    return np.where(broken(hard, EVERY_SET).any(axis=1), np.inf, totals)


@pytest.mark.parametrize("seed", range(30))
def test_repair_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    hard = ["a or c", "a excludes e"][: seed % 3]
    costs = {str(rule): rng.exponential() for rule in rng.choice(POOL, seed % 7, replace=False)}
    scores = rng.random((40, 5))
    result = SoftRules(costs, hard).repair(scores, LABELS)
    totals = all_costs(scores, costs, hard)
    np.testing.assert_allclose(result.cost, totals.min(axis=1), atol=1e-9)
    assert (result.relevant == EVERY_SET[totals.argmin(axis=1)]).all()
    assert (result.broken.toarray() == broken(list(costs), result.relevant)).all()


def test_a_dear_rule_acts_as_a_hard_one_and_a_free_one_not_at_all():
    scores = pd.DataFrame(np.random.default_rng(0).random((50, 5)), range(7, 57), LABELS)
    hard = cpmlc.repair(scores, "c xor d", threshold=0.4)
    dear = SoftRules({"c xor d": 1000}).repair(scores, threshold=0.4)
    assert dear.relevant.equals(hard.relevant)
    assert dear.rankings == hard.rankings
    assert SoftRules({"c xor d": 0}).repair(scores).relevant.equals(scores > 0.5)


def test_on_label_sets_a_cost_counts_flips():
    rule = "a -> b and c"
    start = pd.DataFrame([[1, 0, 0]], columns=list("abc"))
    assert SoftRules({rule: 0.9}).repair(start).cost.tolist() == [0.9]
    assert SoftRules({rule: 1.1}).repair(start).rankings.notation() == ["|abc"]


def noisy(seed, rows):
    """True sets in which a nearly always comes with b, and scores that do not know it."""
    rng = np.random.default_rng(seed)
    y = rng.random((rows, 5)) < 0.5
    y[:, 1] = y[:, 0] ^ (rng.random(rows) < 0.05)
    return expit(2 * rng.normal(np.where(y, 1, -1), 1)), y


@pytest.mark.parametrize("loss", LOSSES)
def test_a_learned_cost_is_as_good_as_any_on_a_fine_grid(loss):
    scores, y = noisy(0, 300)

    def total(soft):
        return LOSSES[loss](y, soft.repair(scores, LABELS).rankings).sum()

    learned = SoftRules.learn(scores, y, "a <-> b", loss=loss, evidence=0, labels=LABELS)
    on_grid = [total(SoftRules({"a <-> b": cost})) for cost in np.linspace(0, 6, 61)]
    assert total(learned) <= min(on_grid) + 1e-9
    assert total(learned) < on_grid[0]
    assert f"saves {on_grid[0] - total(learned):,.4g} on" in str(learned)


def test_only_the_true_link_is_kept_and_it_helps_on_new_rows():
    scores, y = noisy(1, 3000)
    candidates = ["c -> d", "a -> b", "b -> a", "not b -> not a", "a excludes b", "e and not e"]
    soft = SoftRules.learn(scores, y, candidates, labels=LABELS, evidence=3)
    assert {rule.name for rule in soft.rules} == {"a -> b", "b -> a"}
    scores, y = noisy(2, 3000)
    repaired = pickle.loads(pickle.dumps(soft)).repair(scores, LABELS).relevant
    assert (repaired != y)[:, :2].sum() < 0.8 * ((scores > 0.5) != y)[:, :2].sum()


def test_the_savings_add_up_and_hard_rules_hold():
    scores, y = noisy(3, 500)
    hard = "c excludes d"
    soft = SoftRules.learn(scores, y, POOL, hard, labels=LABELS, evidence=0)
    sets = soft.repair(scores, LABELS).relevant
    before = cpmlc.repair(scores, hard, labels=LABELS).relevant
    saved = sum(float(rule.comment.split()[1]) for rule in soft.rules)
    assert len(soft) > 1
    assert (before != y).sum() - (sets != y).sum() == saved
    assert not broken(hard, sets).any()


def test_true_labels_are_matched_by_name():
    scores, y = (pd.DataFrame(table, columns=LABELS) for table in noisy(4, 500))
    soft = SoftRules.learn(scores, y, "a <-> b")
    assert len(soft) == 1
    assert str(SoftRules.learn(scores, y[LABELS[::-1]], "a <-> b")) == str(soft)


def test_bad_input_is_refused():
    scores, y = noisy(0, 50)
    for costs, message in [({"a": -1}, "not negative"), ({"a": np.inf}, "hard="), (["a"], "dict")]:
        with pytest.raises(InputError, match=message):
            SoftRules(costs)
    for arguments, message in [
        ({"y": y[1:]}, "shape of the scores"),
        ({"loss": "error"}, "Did you mean 'errors'"),
        ({"loss": lambda truth, rankings: 0.0}, "one number for each row"),
        ({"evidence": -1}, "evidence must be"),
        ({"rules": "a -> f"}, "not a column"),
        ({"scores": cpmlc.Rankings.from_scores(scores)}, "need scores or label sets"),
    ]:
        with pytest.raises(InputError, match=message):
            SoftRules.learn(**{"scores": scores, "y": y, "rules": "a"} | arguments, labels=LABELS)
    with pytest.raises(InfeasibleError) as caught:
        SoftRules({"b": 1}, hard=["on: a", "off: not a"]).repair(scores, LABELS)
    assert caught.value.conflict == ["on", "off"]
