"""The metric language as text and as objects: what is read, and how the rest is refused."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cpmlc import Cells, DecisionProblem, metrics
from cpmlc.decision.modelling.parser import MAX_TEXT_LENGTH, parse_constraint, parse_objective
from cpmlc.errors import InfeasibleError, InputError, LimitError, ParseError
from cpmlc.metrics import P, error, f1, maximum, minimum, miss, rate, recall, reject
from cpmlc.syntax import MAX_NESTING

CLASSES = ["cat", "dog", "sea lion"]
CELLS = Cells.from_masses(np.random.default_rng(0).random((8, 3)), list("gh" * 4))


@pytest.mark.parametrize(
    ("built", "text"),
    [
        (error + 0.3 * reject <= 0.1, "error + 0.3 * reject <= 0.1"),
        (np.float32(0.1) * error >= -reject, "0.1 * error >= -reject"),
        (sum(miss(c) for c in (1, -1)) / 2 <= 1, "(miss(1) + miss(-1)) / 2 <= 1"),
        (error - (reject - 1) == 1, "error - (reject - 1) == 1"),
        (1 / (2 * error) <= 9, "1 / (2 * error) <= 9"),
        (recall("sea lion")["over 60"] >= 0.5, 'recall("sea lion")["over 60"] >= 0.5'),
        (abs(f1("*")["*"]) <= 1, "abs(f1(*)[*]) <= 1"),
        (reject.between(0.1, 0.2), "0.1 <= reject <= 0.2"),
        (rate({"b", "a"}) <= 1e-9, "rate({a, b}) <= 1e-09"),
        (
            P(decide=[{"a", "b"}, "c"], true=("a", "b")) <= 1,
            "P(decide=({a, b}, c), true=(a, b)) <= 1",
        ),
        (P(decide="a").given(true="b") <= 1, "P(decide=a | true=b) <= 1"),
        (P(true="b").given(decide="a") <= 1, "P(true=b | decide=a) <= 1"),
        (maximum([error, reject]) <= minimum(error, 1), "max(error, reject) <= min(error, 1)"),
        (recall() >= metrics.errors, "recall >= errors"),
    ],
    ids=str,
)
def test_objects_print_as_text_that_parses_back(built, text):
    assert str(built) == text
    assert str(parse_constraint(text).constraint) == text


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("miss(“sea lion”) ≤ 5%", 'miss("sea lion") <= 0.05'),
        ("2×error − reject≥.5  # why", "2 * error - reject >= 0.5"),
        ("error\n  + reject <= 1.", "error + reject <= 1"),
        ("--error * -2 <= 1e-3", "error * -2 <= 0.001"),
        ("P(true=a, decide=b) <= 1", "P(decide=b, true=a) <= 1"),
        ("recall() >= 1", "recall >= 1"),
    ],
)
def test_text_as_people_type_it(typed, meant):
    assert str(parse_constraint(typed).constraint) == meant


@given(st.text(min_size=1).filter(lambda name: name != "*"))
def test_any_name_survives_printing(name):
    assert parse_objective(str(miss(name)[name])).inner.argument == name


@pytest.mark.parametrize(
    ("text", "line", "column", "cause"),
    [
        ("error <= ", 1, 10, "expected a term or a number"),
        ("error < 0.1", 1, 7, "write <= instead"),
        ("error = 0.1", 1, 7, "'=='"),
        ("error", 1, 6, "expected '<='"),
        ("0.3 reject <= 1", 1, 5, r"Write \* between"),
        ("miss(sea lion) <= 1", 1, 10, "double quotes"),
        ('miss("cat) <= 1', 1, 6, "never closed"),
        ("error <= 1 and reject <= 1", 1, 12, "entry of its own"),
        ("0 <= error >= 1", 1, 12, "a range is written"),
        ("error ** 2 <= 1", 1, 7, "not linear"),
        ("error <= 1e999", 1, 10, "too large"),
        ("P(pick=cat) <= 1", 1, 3, "'decide' or 'true'"),
        ("error <= 1 # why\n + reject", 1, 12, "comment"),
        ("error +\n  * reject <= 1", 2, 3, "expected a term"),
    ],
)
def test_a_syntax_error_has_its_place(text, line, column, cause):
    with pytest.raises(ParseError, match=cause) as caught:
        DecisionProblem(CLASSES, "reject", subject_to=[text])
    assert (caught.value.line, caught.value.column) == (line, column)
    assert f"line {line}, column {column}" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause"), [("error <= 1", "no comparison"), ("miss(*)", "inside max, min or mean")]
)
def test_an_objective_is_one_value(text, cause):
    with pytest.raises(ParseError, match=cause):
        parse_objective(text)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: 0 <= error <= 1,
        lambda: (error <= 1) and (reject <= 1),
        lambda: max(error, reject),
        lambda: error < 1,
        lambda: error**2,
        lambda: error <= float("nan"),
        lambda: error <= 10**400,
        lambda: error + recall,
        lambda: error + "reject",
        lambda: P(),
        lambda: P(decide="a").given(decide="b"),
        lambda: maximum([]),
    ],
)
def test_python_cannot_lose_or_bend_a_constraint_silently(misuse):
    with pytest.raises(InputError):
        misuse()


@pytest.mark.parametrize(
    "text",
    [
        "(" * (MAX_NESTING + 1) + "error" + ")" * (MAX_NESTING + 1),
        "max(" * 5000,
        "error" + " * 1" * 5000,
        "error" + "[g]" * 5000,
        "error" + " " * MAX_TEXT_LENGTH,
        " + ".join(["max(miss(*))"] * 20),
    ],
    ids=["brackets", "calls", "factors", "groups", "length", "pieces"],
)
def test_limits(text):
    with pytest.raises(LimitError):
        DecisionProblem(CLASSES, minimize=text)


def test_the_table_is_limited():
    with pytest.raises(LimitError, match="options × classes"):
        DecisionProblem(range(20_000))


def test_long_and_deep_expressions_within_the_limits():
    deep = "max(0, " * (MAX_NESTING - 2) + "error" + ")" * (MAX_NESTING - 2)
    assert str(DecisionProblem(CLASSES, minimize=deep).goals.objective) == deep
    assert len(DecisionProblem(CLASSES, minimize=sum([error] * 500)).goals.objective.parts) == 500


NAMES = st.sampled_from(["cat", "dog", '"sea lion"', "*", "{cat, dog}", "reject", "cow"])
ATOMS = st.one_of(
    st.sampled_from(["error", "reject", "size", "selective_error", "0", "1", "0.5", "1e308"]),
    st.builds("{}({})".format, st.sampled_from(["miss", "precision", "f1", "rate"]), NAMES),
    st.builds("P(decide={} {} true={})".format, NAMES, st.sampled_from(",|"), NAMES),
    st.builds("P(true={})".format, NAMES),
)
FORMS = ["{} + {}", "({} - {})", "{} * {}", "{} / ({})", "max({}, {})", "min({}, {})"]
FORMS += ["abs({})", "({})[g]", "({})[*]", "-{}"]
EXPRESSIONS = st.recursive(
    ATOMS, lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=5
)
COMPARISONS = st.sampled_from(["{} <= {}", "{} >= {}", "{} == {}", "{} <= {} <= {}"])
PIECES = [*'()[]{},|=*/+-"#%\n', "<=", ">=", "==", "P", "decide", "true", "max", "miss", "cat", "1"]
TEXTS = st.one_of(
    st.text(max_size=30),
    st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join),
    st.builds(str.format, COMPARISONS, EXPRESSIONS, EXPRESSIONS, EXPRESSIONS),
    EXPRESSIONS,
)


@settings(max_examples=500)
@given(TEXTS, st.sampled_from(["minimize", "maximize", "subject_to"]))
def test_any_text_gives_a_solution_or_one_of_our_errors(text, argument):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            solution = DecisionProblem(CLASSES, "subsets", **{argument: text}).solve(CELLS)
        except (InputError, InfeasibleError) as fault:
            assert str(fault)
        else:
            assert solution.status in str(solution).lower()
