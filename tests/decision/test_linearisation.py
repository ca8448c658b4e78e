"""What each term means, against its definition on a random table."""

import numpy as np
import pandas as pd
import pytest

from cpmlc import Cells, DecisionProblem
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.terms import ClassVocabulary
from cpmlc.errors import CpmlcWarning, InputError

OPTIONS = Options.build(list("abc"), ["a", "b", "c", ("a", "b"), "reject", "ask"])
A, B, C, AB, REJECT, ASK = range(6)
TABLE = np.random.default_rng(0).dirichlet(np.ones(36)).reshape(2, 6, 3)
VOCABULARY = ClassVocabulary(OPTIONS, TABLE.sum(axis=1), ["f", "m"])


def errors(t):
    return t[:3].sum() - np.trace(t[:3]) + t[AB, C]


DEFINITIONS = {
    "error": errors,
    "reject": lambda t: t[REJECT].sum(),
    "accuracy": lambda t: np.trace(t[:3]),
    "size": lambda t: t.sum(axis=1) @ [1, 1, 1, 2, 3, 3],
    "selective_error": lambda t: errors(t) / (1 - t[REJECT].sum()),
    "error / (1 - reject)": lambda t: errors(t) / (1 - t[REJECT].sum()),
    "recall(a)": lambda t: t[A, A] / t[:, A].sum(),
    "miss(a)": lambda t: (t[B, A] + t[C, A]) / t[:, A].sum(),
    "miss(c)": lambda t: (t[A, C] + t[B, C] + t[AB, C]) / t[:, C].sum(),
    "fpr(a)": lambda t: t[A, 1:].sum() / t[:, 1:].sum(),
    "precision(b)": lambda t: t[B, B] / t[B].sum(),
    "1 - 2 * precision(b)": lambda t: 1 - 2 * t[B, B] / t[B].sum(),
    "f1(b)": lambda t: 2 / (t[B].sum() / t[B, B] + t[:, B].sum() / t[B, B]),
    "rate(ask)": lambda t: t[ASK].sum(),
    "rate({b, a})": lambda t: t[AB].sum(),
    "rate({a, b, c})": lambda t: t[REJECT].sum(),
    "P(decide=(a, {a, b}), true=(b, c))": lambda t: t[A, 1:].sum() + t[AB, 1:].sum(),
    "P(decide=(a, a))": lambda t: t[A].sum(),
    "P(decide=a | true=(b, c))": lambda t: t[A, 1:].sum() / t[:, 1:].sum(),
    "P(true=c | decide=(ask, reject))": lambda t: t[4:, C].sum() / t[4:].sum(),
    "P(true=b) * P(decide=a | true=b)": lambda t: t[A, B],
    "P(true=a) * miss(b) + 1": lambda t: t[:, A].sum() * t[[A, C], B].sum() / t[:, B].sum() + 1,
    "recall(a) / (recall(a) + P(decide=b | true=a))": lambda t: t[A, A] / (t[A, A] + t[B, A]),
    "P(true=a | decide=a) - P(true=b | decide=a)": lambda t: (t[A, A] - t[A, B]) / t[A].sum(),
    "1 / precision(a)": lambda t: t[A].sum() / t[A, A],
    "error / (reject - 1)": lambda t: errors(t) / (t[REJECT].sum() - 1),
    "max(recall(*)) / 2": lambda t: max(np.diag(t) / t.sum(axis=0)) / 2,
    "abs(reject - 0.5) - min(error, 0.1)": lambda t: abs(t[4].sum() - 0.5) - min(errors(t), 0.1),
}


def constraints(subject_to):
    return Specification.parse(subject_to=subject_to).compile(VOCABULARY).constraints


@pytest.mark.parametrize("text", DEFINITIONS)
@pytest.mark.parametrize("group", ["", "[m]"])
def test_a_term_has_its_defined_value(text, group):
    table = TABLE[1] / TABLE[1].sum() if group else TABLE.sum(axis=0)
    objective = Specification.parse(f"({text}){group}").compile(VOCABULARY).objective
    assert objective(TABLE) == pytest.approx(DEFINITIONS[text](table), rel=1e-12)
    # The form that statistical tests read must state the same value.
    for piece in objective.pieces:
        shares = (
            x.coefficient * x.numerator(TABLE) / (x.denominator(TABLE) if x.denominator else 1)
            for x in piece.terms
        )
        stated = piece.offset + sum(shares)
        assert np.isnan(piece.offset) or stated == pytest.approx(piece(TABLE), rel=1e-12)


@pytest.mark.parametrize(
    ("text", "value", "lower", "upper"),
    [
        ("0.2 >= error", "error", -np.inf, 0.2),
        ("recall(a) >= error + 0.1", "recall(a) - error", 0.1, np.inf),
        ("error == 0.2", "error", 0.2, 0.2),
        ("0.3 >= error >= 0.2", "error", 0.2, 0.3),
        ("error - 0.1 <= reject <= error + 0.2", "reject - error", -0.1, 0.2),
        ("abs(error[f] - error) <= 0.1", "error[f] - error", -0.1, 0.1),
    ],
)
def test_a_bound_stays_as_it_was_written(text, value, lower, upper):
    ((row,),) = (constraint.rows for constraint in constraints([text]))
    assert (row.lower, row.upper) == (lower, upper)
    expected = Specification.parse(value).compile(VOCABULARY).objective(TABLE)
    assert row.quantity(TABLE) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("subject_to", "names"),
    [
        (["miss(*)<=0.05"], ["miss(a)<=0.05", "miss(b)<=0.05", "miss(c)<=0.05"]),
        ({"safe": "miss(*) <= 2 * fpr(*)"}, ["safe[a]", "safe[b]", "safe[c]"]),
        (["error[*] <= 0.1"], ["error[f] <= 0.1", "error[m] <= 0.1"]),
        ({"x": "max(miss(*)[*]) <= 0.1"}, ["x"]),
        ({"x": "miss(*)[*] <= 0.1"}, [f"x[{c}, {g}]" for c in "abc" for g in "fm"]),
    ],
)
def test_a_star_gives_one_constraint_each(subject_to, names):
    assert [constraint.name for constraint in constraints(subject_to)] == names


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("0.1 + error * reject <= 1", "'error * reject' is not linear"),
        ("precision(a) + error <= 1", "'precision(a) + error' is not linear"),
        ("precision(a) >= precision(b)", "'precision(a) >= precision(b)' is not linear"),
        ("precision(a) / error <= 1", "'precision(a) / error' is not linear"),
        ("error / (reject - 0.5) <= 1", "positive under one rule and negative"),
        ("max(error, reject) >= 0.1", "small side"),
        ("abs(error - reject) == 0.1", "small side"),
        ("max(min(error, reject), size) <= 1", "'max(min(error, reject), size)' is not linear"),
        ("error * max(error, reject) <= 1", "only be scaled by a number"),
        ("error / (2 - 2) <= 1", "divides by zero"),
        ("1e200 * 1e200 * error <= 1", "too large"),
        ("1e-200 * error <= 1", "too small"),
        ("error <= 0.3 <= 1", "middle of a range"),
        ("1 <= 2", "only numbers"),
        ("recal(a) >= 1", "Did you mean 'recall'?"),
        ("rate(asks) >= 1", "Did you mean 'ask'?"),
        ("recall(d) >= 1", "Unknown class 'd'"),
        ("error[M] <= 1", "Did you mean 'm'?"),
        ("error[f][m] <= 1", "second group"),
        ("rate({a, c}) <= 1", "{a, c} is not an option"),
        ("recall >= 1", "as in recall(a)"),
        ("error(a) <= 1", "takes no class"),
    ],
)
def test_a_refusal_shows_the_offending_part(text, shown):
    with pytest.raises(InputError) as caught:
        constraints([text])
    assert shown in str(caught.value)
    assert text in str(caught.value)


@pytest.mark.parametrize("classes", [[0, 1], [0.0, 1.0], ["0", "1"], [False, True], np.arange(2)])
def test_a_number_finds_its_class_in_any_type(classes):
    problem = DecisionProblem(classes, maximize="recall(1)", subject_to=["fpr(1.0) <= 0.25"])
    assert problem.solve(Cells.from_masses([[3, 1], [1, 3]])).objective == pytest.approx(0.75)


def test_a_rate_of_a_class_without_mass_is_refused():
    problem = DecisionProblem(["a", "b"], subject_to=["miss(b) <= 0.1"])
    with pytest.raises(InputError, match=r"miss\(b\) is undefined"):
        problem.solve(Cells.from_masses([[1, 0]]))


def test_a_group_needs_groups():
    problem = DecisionProblem(["a", "b"], subject_to=["error[f] <= 0.1"])
    with pytest.raises(InputError, match="groups="):
        problem.solve(Cells.from_masses([[1, 2]]))


def test_reject_without_that_option_warns():
    with pytest.warns(CpmlcWarning, match="options='reject'"):
        DecisionProblem(["a", "b"], minimize="error + reject")


def test_a_range_that_runs_backwards_is_refused():
    with pytest.raises(InputError, match="range is empty"):
        DecisionProblem([0, 1], subject_to="0.5 <= error <= 0.2")


def test_a_reordered_table_of_costs_is_still_matched_by_name():
    cost = pd.DataFrame([[0, 5], [1, 0]]).iloc[::-1]
    solution = DecisionProblem([0, 1], cost=cost).solve(Cells.from_masses([[1, 1]]))
    assert solution.equivalent_costs.tolist() == [[0, 5], [1, 0]]
