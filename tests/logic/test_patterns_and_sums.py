"""Families of labels and weighted sums: how they are written, and what they mean.

The random rules of `oracles` hold both, so the solvers' own tests cover them too.
"""

import pickle

import numpy as np
import pandas as pd
import pytest

import cpmlc
from cpmlc import InputError, RuleSet
from cpmlc.errors import LimitError, ParseError
from cpmlc.logic import Label, at_least, at_most, exactly, excludes, matching
from tests.logic.oracles import all_sets

a, b, c = map(Label, "abc")


def valid_sets(rules, labels):
    sets = all_sets(len(labels))
    valid = sets[RuleSet(rules).bind(labels).valid(sets)]
    return {" ".join(np.array(labels)[row]) for row in valid}


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("3 * a + b <= 4", 3 * a + b <= 4),
        ("3*a-2*b≥1", 3 * a - 2 * b >= 1),
        ("a*3 + -0.5 × b < 1", a * 3 + -0.5 * b < 1),
        ("2 * (a + b) > 1 + c", 2 * (a + b) > 1 + c),
        ("a + b = 1", sum([a, b]) == 1),
        ("a + (not b) != 1", a + ~b != 1),
        ("1 <= a + b <= 2", (a + b >= 1) & (a + b <= 2)),
        ("c -> a + b >= 1 or c", c >> ((a + b >= 1) | c)),
        ('"7" + 2 * "8" <= 1', Label("7") + 2 * Label("8") <= 1),
        ("0.1 * a + 2 * b <= 2", np.float32(0.1) * a + np.int64(2) * b <= 2),
        ("2*x_* + a <= 3", 2 * matching("x_*") + "a" <= 3),
        ("exactly 1 of (x_*)", exactly(1, matching("x_*"))),
        ("at most 1 of (x.*, x/*)", at_most(1, [matching("x.*"), matching("x/*")])),
        ('at most 1 of ("x: "*, *y*, a)', at_most(1, [matching("x: *"), matching("*y*"), a])),
        ("at most 1 of (2020*, *1)", at_most(1, [matching("2020*"), matching("*1")])),
        ("x* excludes *y", excludes(matching("x*"), matching("*y"))),
        # A quoted star is part of a name, and so is one in a Python string.
        ('at most 1 of ("A*02", b)', at_most(1, ["A*02", b])),
        ("a excludes*", a.excludes("*")),
        ("1 -> 2", Label("1") >> "2"),
    ],
)
def test_text_means_what_the_operators_build(text, formula):
    assert RuleSet.parse(text) == RuleSet([formula]) == RuleSet.parse(str(formula))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a + b", "must be compared"),
        ("not a + b <= 1", "what 'not' applies to"),
        ("t-shirt + hat <= 1", "double quotes"),
        ("a + 7 <= 1", "only one number"),
        ("2 * 7 + a <= 1", "goes in double quotes"),
        ("a > b", "Did you mean '->'"),
        ("a <- b", "An implication is written"),
        ("dog > 0.9 -> animal", "each label as 0 or 1"),
        ("1e999 * a <= 1", "finite numbers"),
        ("x_* -> a", r"at least 1 of \(x_\*\)"),
        ("at most 1 of (genre:*)", "go in quotes"),
        ("x* excludes x*", "cannot exclude itself"),
    ],
)
def test_what_could_be_misread_is_refused(line, cause):
    with pytest.raises(ParseError, match=cause):
        RuleSet.parse(line)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: a * b, "finite numbers"),
        (lambda: float("nan") * a, "finite numbers"),
        (lambda: 1 <= a + b <= 2, "no truth value"),
        (lambda: RuleSet([a + b]), "text or formulas"),
        (lambda: RuleSet([matching("x*") >> a]), "not a statement"),
        (lambda: matching("x"), "with a . in it"),
        (lambda: RuleSet([exactly(1, "x*")]).bind(["x1"]), "logic.matching"),
        (lambda: RuleSet("a\nexactly 1 of (color_*)").bind(["a", "colour_1"]), "line 2.*colour_1"),
    ],
)
def test_misuse_in_python_is_named(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("exactly 1 of (x*, *1)", {"x1", "x2", "y1"}),
        ("x1 excludes x*", {"", "x1", "x2", "y1", "x1 y1", "x2 y1"}),
        ("x* excludes *", {"", "x1", "x2", "x1 x2", "y1"}),
        ("x* excludes *1", {"", "x2", "y1"}),
        ("x* + 2 * *1 == 3", {"x1", "x2 y1"}),
        ("0.1 * x1 + 0.2 * x2 == 0.3", {"x1 x2", "x1 x2 y1"}),
        ("x* == 0.5", set()),
        ("x* <= 1e300 and x* > y1", {"x1", "x2", "x1 x2", "x1 x2 y1"}),
    ],
)
def test_the_valid_sets(rule, expected):
    assert valid_sets(rule, ["x1", "x2", "y1"]) == expected


def test_only_the_star_is_special_in_a_pattern():
    assert valid_sets('at least 2 of ("[x]?"*)', ["[x]?1", "[x]?\n", "xy"]) == {
        "[x]?1 [x]?\n",
        "[x]?1 [x]?\n xy",
    }


def test_weights_are_exact_up_to_their_limit():
    rule = "500000000 * a + 499999999 * b + c <= 999999999 and a + b + c >= 2"
    for solver in ("auto", "cpsat"):
        result = cpmlc.repair(
            [[0.9, 0.8, 0.7]], [f"z -> {rule}", "z"], None, solver, [*"abc"], derive=True
        )
        assert result.relevant.tolist() == [[True, True, False]]
    with pytest.raises(LimitError, match="fewer digits"):
        RuleSet([1 / 3 * a + b <= 1])


def test_unknown_cells_break_a_sum_only_if_no_values_suit_it():
    table = pd.DataFrame({"a": [1, 1, None, 1], "b": [None, 1, 1, 1], "c": [0, 0, 0, None]})
    report = cpmlc.check_labels(table, "3 * a + 2 * b - 2 * c <= 3")
    assert report.broken.tolist() == [False, True, False, False]


@pytest.mark.parametrize("objective", ["likelihood", "flips", "nls"])
def test_auto_equals_cpsat_on_budgets_beyond_brute_force(objective):
    rng = np.random.default_rng(0)
    labels = [Label(f"x{number}") for number in range(30)]
    rules = [rng.integers(1, 60, 30) @ np.array(labels) <= 250 for _ in range(2)]
    scores = pd.DataFrame(rng.random((4, 30)), columns=list(map(str, labels)))
    fast, reference = (cpmlc.repair(scores, rules, objective, how) for how in ("auto", "cpsat"))
    np.testing.assert_allclose(fast.cost, reference.cost, rtol=1e-11)
    assert fast.counts["optimal"] == 4


def test_an_explanation_names_the_labels_that_use_up_a_budget():
    scores = pd.DataFrame({"truck_1": [0.9], "car": 0.8, "van": 0.6, "bike": 0.1})
    (change,) = cpmlc.repair(scores, "3 * truck_* + car + van + bike <= 4").explain(0).changes
    assert (change.label, change.given) == ("van", {"truck_1": True, "car": True})


def test_without_labels_a_pattern_stands_for_any_number_of_them():
    free = "at least 1 of (a*)\nat least 1 of (*b)\nat least 1 of (*c*)\nat most 1 of (*)"
    assert cpmlc.check_rules(free).satisfiable
    assert str(cpmlc.check_rules("2 * x* >= 7\nx* <= 5")).endswith("hold together.")
    assert not cpmlc.check_rules("at least 2 of (xy*)\nat most 1 of (x*)").satisfiable
    assert list(cpmlc.check_rules("2 * x* >= 3", labels=["x1", "x2"]).never_off) == ["x1", "x2"]


def test_a_soft_rule_may_be_a_sum_over_a_pattern():
    scores = pd.DataFrame({"a_x": [0.9, 0.9], "b_x": [0.6, 0.8]})
    repaired = cpmlc.SoftRules({"2 * *x* <= 3": 1.0}).repair(scores)
    assert repaired.relevant["b_x"].tolist() == [False, True]


def test_a_rule_file_of_version_2_still_reads_as_it_did(root):
    truck, car = Label("truck"), Label("car")
    load = 2 * Label("7") + car
    stored = RuleSet.read(root / "tests/logic/formats/language-2.rules")
    assert [rule.formula for rule in stored] == [
        exactly(1, matching("colour_*")),
        at_most(2, [matching("*_red"), matching("genre:*"), "plain"]),
        excludes("colour_none", matching("colour_*")),
        3 * truck + car <= 4,
        0.5 * matching("bike_*") - (truck & car) > -1.5,
        Label("towing") >> ((load >= 1) & (load <= 2)),
        truck + car != 1,
    ]
    assert pickle.loads(pickle.dumps(stored)) == stored


def test_a_star_that_the_release_pickled_is_all_labels():
    star = pickle.loads(b"\x80\x02ccpmlc.logic.formula\nWildcard\n)\x81]b.")
    assert at_least(1, star) == at_least(1, "*")
