import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpmlc import CpmlcError, InfeasibleError, InputError, RuleSet
from cpmlc.errors import LimitError, ParseError
from cpmlc.files.rules.clauses import parse_dimacs, parse_pishield
from cpmlc.logic import Label, at_least, at_most, exactly, excludes
from tests.logic.oracles import random_formula

a, b, c, d = map(Label, "abcd")
PIECES = ["a", "b", "not", "and", "or", "xor", "->", "<->", "excludes", "(", ")", ",", "*", ":"]
PIECES += ["at most", "exactly", "1", "of", '"', "#", "\n", "1e999", "-", "²", "“"]
PIECES += ["+", "<=", "==", "0.5", "a*", "*b"]


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("not a and b or c", (~a & b) | c),
        ("a or b xor c -> d", ((a | b) ^ c) >> d),
        ("a -> b -> c", a >> (b >> c)),
        ("a -> b <-> c -> d", (a >> b).iff(c >> d)),
        ("a -> b excludes (c, d)", a >> b.excludes(c, d)),
        ("(a, b) excludes (c, d)", excludes([a, b], ["c", "d"])),
        ("a excludes *", a.excludes("*")),
        ("at most 2 of (*)", at_most(2, "*")),
        ("a -> exactly 1 of (b, not c)", a >> exactly(1, [b, ~c])),
        ("1AVB -> “a b” or 7", Label("1AVB") >> (Label("a b") | "7")),
        ("at -> exactly", Label("at") >> "exactly"),
        ('"not" -> "#" # why', Label("not") >> "#"),
    ],
)
def test_text_means_what_the_operators_build(text, formula):
    assert RuleSet.parse(text) == RuleSet([formula])


def test_rules_know_their_names_and_lines():
    rules = RuleSet.parse(
        "\ufeff# pets\r\n(dog)  -> animal\r\n\r\none-kind: cat xor dog # rare", "p"
    )
    assert [(rule.name, rule.source) for rule in rules] == [
        ("(dog)  -> animal", "p:2"),
        ("one-kind", "p:4"),
    ]
    assert rules.labels == ("dog", "animal", "cat")
    assert str(rules).endswith('"one-kind": cat xor dog  # rare')


@pytest.mark.parametrize(
    ("line", "column", "cause"),
    [
        ("a -> ", 6, "expected a label, found the end"),
        ("a -> (b or c", 13, "expected ',' or '\\)'"),
        ("a AND b", 3, "lower case"),
        ("a & b", 3, "Did you mean 'and'"),
        ("x -> GO:1", 8, "double quotes"),
        ('a -> "b', 6, "never closed"),
        ("a -> (b, c)", 6, "only beside 'excludes'"),
        ("at most 1.5 of (a, b)", 9, "whole number"),
        ("at most 1 of (a, a)", 14, "counted 2 times"),
        ("* excludes *", 3, "cannot exclude itself"),
        ("first: b", 1, "line 1 has the name 'first' too"),
    ],
)
def test_a_syntax_error_shows_its_place_and_cause(line, column, cause):
    with pytest.raises(ParseError, match=f"line 2, column {column}: .*{cause}") as caught:
        RuleSet.parse(f"first: a\n{line}")
    assert (caught.value.line, caught.value.column) == (2, column)


@pytest.mark.parametrize(
    "text", ["(" * 5000 + "a" + ")" * 5000, "not " * 5000 + "a", "a -> " * 5000 + "a"]
)
def test_deep_nesting_is_refused(text):
    with pytest.raises(LimitError, match="levels deep"):
        RuleSet.parse(text)


def test_long_flat_rules_are_fine():
    names = [f"x{n}" for n in range(5000)]
    assert RuleSet.parse(" or ".join(names)).labels == tuple(names)


def test_printing_and_parsing_round_trip():
    rng = np.random.default_rng(0)
    rules = RuleSet([random_formula(rng, ("a", "or", "b c", 'q"\\', "1.5")) for _ in range(300)])
    assert RuleSet.parse(str(rules)) == rules == pickle.loads(pickle.dumps(rules))


@given(st.text(min_size=1), st.text(min_size=1))
def test_any_label_and_name_can_be_written(label, name):
    rules = RuleSet({name: Label(label) >> a})
    assert RuleSet.parse(str(rules)) == rules


@given(st.text() | st.lists(st.sampled_from(PIECES)).map(" ".join))
def test_any_text_gives_rules_or_our_error(text):
    try:
        rules = RuleSet.parse(text)
    except CpmlcError as error:
        assert "line" in str(error)
    else:
        assert RuleSet.parse(str(rules)) == rules


@given(st.text() | st.text("0123-pcnf y_ortn:.\n"), st.sampled_from([parse_dimacs, parse_pishield]))
def test_any_text_gives_clauses_or_our_error(text, parse):
    try:
        clauses, lines, labels = parse(text, "f")
    except CpmlcError as error:
        assert str(error).startswith("f")
    else:
        assert len(clauses) == len(lines)
        assert all(0 < abs(literal) <= labels for clause in clauses for literal in clause)


def test_dimacs_clauses_may_span_lines_and_end_abruptly():
    assert parse_dimacs("c x\np cnf 4 2\n1 -2 \n 3 0 -1\n2", "f") == (
        [[1, -2, 3], [-1, 2]],
        [3, 4],
        4,
    )
    with pytest.raises(ParseError, match="announces 3 clauses, but there are 1"):
        parse_dimacs("p cnf 2 3\n1 2 0", "f")
    with pytest.raises(ParseError, match="line 2, column 3: label 5 is beyond"):
        parse_dimacs("p cnf 2 1\n1 5 0", "f")


def test_both_pishield_notations_count_from_zero():
    parsed = parse_pishield("y_2 or not y_0 or y_1\n0.0 2 :- 0 n1\n0.0 n1 :- 0", "f")
    assert parsed.clauses == [[3, -1, 2], [3, -1, 2], [-2, -1]]


def test_clauses_become_rules_and_keep_the_column_order():
    rules = RuleSet.from_clauses([[-2, 1], [3]], ["x", "y", "z"])
    assert (str(rules), rules.column_order) == ("not y or x\nz", ("x", "y", "z"))
    with pytest.raises(InputError, match="Clause 1 holds 0"):
        RuleSet.from_clauses([[1, 0]], ["x"])
    with pytest.raises(InfeasibleError, match="Clause 2 is empty"):
        RuleSet.from_clauses([[1], []], ["x"])


def test_python_keywords_cannot_silently_drop_a_rule():
    with pytest.raises(InputError, match="no truth value"):
        RuleSet([a and b])


def test_an_unknown_label_suggests_the_nearest_column():
    rules = RuleSet.parse("dog -> aminal")
    with pytest.raises(InputError, match=r"\(line 1\) names 'aminal'.*Did you mean 'animal'"):
        rules.bind(["dog", "animal"])
    assert rules.bind(["animal", "dog"], derive=True).labels == ("animal", "dog", "aminal")


def test_a_column_may_carry_an_alias():
    rules = RuleSet(["a -> b"], aliases={"old": "a"})
    assert rules.bind(["b", "old"]).labels == ("b", "a")
    with pytest.raises(InputError, match="both the label 'a'"):
        rules.bind(["a", "b", "old"])


def test_a_rule_may_name_a_label_by_its_alias():
    hierarchy = RuleSet(["pet_dog -> pet"], derived=["pet_dog", "pet"], aliases={"dog": "pet_dog"})
    rules = hierarchy + "alone: dog excludes *\nat most 1 of (not dog, cat)"
    assert str(rules).splitlines()[1:] == [
        "alone: pet_dog excludes *",
        "at most 1 of (not pet_dog, cat)",
    ]
    assert rules.bind(["dog", "cat"]).labels == ("pet_dog", "cat", "pet")
    assert (rules + RuleSet(aliases={"dog": "wild_dog"})).aliases == {}


def test_a_rule_file_of_version_1_still_reads_as_it_did(root):
    dog, cat, animal, wild, tame, pet = map(Label, ["dog", "cat", "animal", "wild", "tame", "pet"])
    stored = RuleSet.read(root / "tests/logic/formats/language-1.rules")
    assert [rule.formula for rule in stored] == [
        (dog | cat) >> animal,
        ~(dog & cat),
        wild ^ tame,
        tame.iff(pet),
        cat.excludes(dog),
        excludes([dog, cat], ["oak", "elm"]),
        Label('no "finding"').excludes("*"),
        at_most(2, "*"),
        at_least(1, [wild, tame]),
        exactly(1, ["oak", "elm", ~animal]),
    ]
    assert (stored[0].name, stored[-1].name) == ("pets", "one-tree")
