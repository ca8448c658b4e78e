"""Explanations, lists of optima and open models against brute force."""

import numpy as np
import pytest

import cpmlc
from tests.logic.oracles import NAMES, truth_table
from tests.repairing.problems import SETS, numbers, random_problem

pytestmark = pytest.mark.filterwarnings("ignore::cpmlc.errors.CpmlcWarning")


def possible(table, rules, values):
    """Whether some set obeys these rules and has these values."""
    agrees = [SETS[:, NAMES.index(label)] == on for label, on in values.items()]
    return np.all([np.ones(len(SETS), bool), *(table[rule] for rule in rules), *agrees], 0).any()


def assert_minimal_refutation(table, rules, given, denial):
    assert not possible(table, rules, given | denial)
    for rule in rules:
        assert possible(table, [other for other in rules if other is not rule], given | denial)
    for label in given:
        assert possible(table, rules, {k: on for k, on in given.items() if k != label} | denial)


@pytest.mark.parametrize("swaps", [False, True], ids=["sets", "nls"])
def test_explanations_are_sufficient_and_minimal(swaps):
    forced = conflicts = 0
    for problem in (random_problem(seed, rows=6) for seed in range(80)):
        options = problem.options | ({"objective": "nls", "weights": None} if swaps else {})
        result = cpmlc.repair(problem.scores, problem.rules, **options)
        table = dict(zip(problem.rules, truth_table(problem.rules).T, strict=True))
        for row, (start, end) in enumerate(zip(problem.start, result.relevant, strict=True)):
            why, values = result.explain(row), dict(zip(NAMES, end, strict=True))
            assert set(why.broken) == {rule for rule in table if not table[rule][numbers(start)]}
            assert [change.label for change in why.changes] == list(np.array(NAMES)[start != end])
            for change in why.changes:
                denial = {change.label: not change.on}
                assert change.on == values[change.label]
                assert change.given.items() <= values.items()
                if change.rules:
                    assert_minimal_refutation(table, change.rules, change.given, denial)
                    forced += 1
                else:
                    assert swaps
                    assert possible(table, problem.rules, values | denial)
            if why.status == "infeasible":
                fixed = {NAMES[at]: start[at] for at in np.flatnonzero(options["fixed"][row])}
                assert_minimal_refutation(table, why.conflict, {}, fixed)
                conflicts += 1
    assert forced > 300
    assert conflicts > 10


def test_an_explanation_reads_from_cause_to_effect_with_sources():
    rules = cpmlc.RuleSet.parse("up: mammal -> animal\ncat -> animal\ndog -> mammal", "zoo.rules")
    labels = ["dog", "cat", "mammal", "animal"]
    result = cpmlc.repair([[0.99, 0.1, np.nan, 0.4]], rules, labels=labels)
    assert str(result.explain(-1)).splitlines() == [
        "Row 0 was repaired at the least cost, 0.405465.",
        "As it came, it broke:",
        "    dog -> mammal  (zoo.rules:3)",
        "mammal (no score) was turned on, because dog is on:",
        "    dog -> mammal  (zoo.rules:3)",
        "animal was turned on, because dog is on:",
        "    dog -> mammal  (zoo.rules:3)",
        "    up: mammal -> animal  (zoo.rules:1)",
    ]
    with pytest.raises(cpmlc.InputError, match="position among the 1 rows"):
        result.explain(1)


def test_optima_are_all_the_cheapest_sets_without_needless_changes():
    several = 0
    for problem in (random_problem(seed, rows=3) for seed in range(30)):
        result = cpmlc.repair(problem.scores, problem.rules, **problem.options)
        for row, optimal in enumerate(problem.optimal):
            changes = numbers(SETS[optimal] != problem.start[row])
            needed = [mask for mask in changes if ((changes & mask) == changes).sum() == 1]
            listed = result.optima(row)
            assert sorted(numbers(listed != problem.start[row])) == sorted(needed)
            several += len(listed) > 1
    assert several > 5


def test_optima_stop_at_the_limit_and_are_rankings_under_swaps():
    result = cpmlc.repair([[1] * 6], "at most 3 of (*)", labels=NAMES)
    assert len(result.optima(0)) == 20
    assert len(result.optima(0, limit=7)) == 7
    rankings = cpmlc.repair(cpmlc.Rankings.parse("AB|CD"), "B -> C").optima(0)
    assert sorted(rankings.notation()) == ["ABC|D", "A|BCD"]


def test_an_extended_model_gives_the_optimum_under_the_added_constraint():
    for problem in (random_problem(seed, rows=1) for seed in range(30)):
        row = cpmlc.repair(problem.scores, problem.rules, **problem.options).model(0)
        row.model.add(2 * row["a"] + row["b"] + row["c"] == 2)
        answer = row.solve()
        allowed = problem.allowed[0] & (SETS[:, :3] @ [2, 1, 1] == 2)
        if allowed.any():
            assert answer.status == "optimal"
            assert allowed[numbers(np.isin(NAMES, answer.relevant))]
            assert answer.cost == pytest.approx(problem.costs[0, allowed].min())
        else:
            assert answer == ("infeasible", None, None)


@pytest.mark.parametrize("objective", ["nls", "ps"])
def test_the_models_of_swaps_are_open_too(objective):
    preferences = cpmlc.Preferences.from_rankings(cpmlc.Rankings.parse("AB|CD"))
    row = cpmlc.repair(preferences, "B -> C", objective).model(0)
    row.model.add(row["B"] == 1)
    assert row.solve() == ("optimal", ("A", "B", "C"), 1)
    with pytest.raises(cpmlc.InputError, match="Did you mean 'B'"):
        row["b"]
