import warnings
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cpmlc
from cpmlc.errors import InputError, LimitError
from cpmlc.logic import associations
from cpmlc.logic.formula import And, Not

pytestmark = pytest.mark.filterwarnings("ignore::cpmlc.CpmlcWarning")


def by_brute_force(y, support, confidence, minimal, max_body, negations):
    """From (body, head) to the rows for it and the rows of its body, in exact arithmetic."""
    labels = range(y.shape[1])
    values = (True, False) if negations else (True,)
    found = {}
    for choice in product((None, *values), repeat=len(labels)):
        body = frozenset((label, on) for label, on in enumerate(choice) if on is not None)
        if not 0 < len(body) <= (max_body or len(labels)):
            continue
        rows = y[np.all([y[:, label] == on for label, on in body], axis=0)]
        for label, on in product(labels, values):
            held = int((rows[:, label] == on).sum())
            enough = held >= max(support * len(y), confidence * len(rows), 1)
            if choice[label] is None and enough:
                found[body, (label, on)] = held, len(rows)
    return {
        (body, head): counts
        for (body, head), counts in found.items()
        if not (minimal and any(other < body and head == its for other, its in found))
    }


def as_items(rule):
    def item(formula):
        negated = isinstance(formula, Not)
        return int((formula.operand if negated else formula).name), not negated

    body = rule.formula.body
    parts = body.parts if isinstance(body, And) else [body]
    return frozenset(map(item, parts)), item(rule.formula.head)


def linked_labels(rng, rows, labels):
    hidden = rng.normal(size=(rows, 2)) @ rng.normal(size=(2, labels))
    return hidden + rng.normal(size=labels) + rng.random() * rng.normal(size=hidden.shape) > 0


@pytest.mark.parametrize("seed", range(120))
def test_rules_and_their_statistics_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    y = linked_labels(rng, rng.choice([1, 10, 20, 200]), rng.integers(1, 7))
    support = Fraction(int(rng.choice([0, 5, 10, 30])), 100)
    confidence = Fraction(int(rng.choice([50, 70, 90, 95, 100])), 100)
    minimal, max_body, negations = seed % 3 > 0, [None, None, 1, 3][seed % 4], seed % 5 > 0
    expected = by_brute_force(y, support, confidence, minimal, max_body, negations)
    rules = cpmlc.mine(
        y, float(support), float(confidence), minimal, max_body=max_body, negations=negations
    )
    assert len(rules) == len(expected)
    assert {as_items(rule) for rule in rules} == set(expected)
    counts = [expected[as_items(rule)] for rule in rules]
    for rule, (held, covered) in zip(rules, counts, strict=True):
        assert f"support {held / len(y):.4f}, confidence {held / covered:.4f}" in rule.comment
    strengths = [(Fraction(held, covered), held) for held, covered in counts]
    assert strengths == sorted(strengths, reverse=True)


def test_more_labels_than_a_machine_word_has_bits():
    y = np.random.default_rng(0).random((2000, 70)) < 0.5
    y[:, 69] = y[:, 3] & ~y[:, 66]
    rules = cpmlc.mine(y, 0.2, 1.0)
    assert {as_items(rule) for rule in rules} == {
        (frozenset(body), head)
        for body, head in [
            ([(69, True)], (3, True)),
            ([(69, True)], (66, False)),
            ([(3, False)], (69, False)),
            ([(66, True)], (69, False)),
            ([(3, True), (66, False)], (69, True)),
            ([(3, True), (69, False)], (66, True)),
            ([(66, False), (69, False)], (3, False)),
        ]
    }


def test_every_container_gives_the_same_rules():
    y = linked_labels(np.random.default_rng(1), 50, 4)
    names = list("abcd")
    expected = cpmlc.mine(y, labels=names)
    frame = pd.DataFrame(y, columns=names)
    assert len(expected)
    for given in (y.astype(float), y.astype(int).tolist(), sparse.csr_matrix(y)):
        assert cpmlc.mine(given, labels=names) == expected
    assert cpmlc.mine(frame.astype("boolean")) == expected
    assert cpmlc.mine(frame.assign(id="x")[["id", *"dcba"]], labels=names) == expected


def test_written_rules_read_back_with_their_statistics(tmp_path):
    y = pd.DataFrame({"not": [1, 1, 0, 0], "a b # c": [1, 1, 1, 0]})
    rules = cpmlc.mine(y, 0.25, 1.0)
    rules.save(tmp_path / "mined.rules")
    read = cpmlc.RuleSet.read(tmp_path / "mined.rules")
    assert read == rules
    assert read[0].comment == "support 0.5000, confidence 1.0000 (2 of 2 rows)"


RARE = pd.DataFrame({"a": [1, 0] * 20, "rare": [1, 1] + [0] * 38})


def test_a_label_that_is_ruled_out_is_named_with_the_cause():
    with pytest.warns(cpmlc.CpmlcWarning, match="always off: rare.*\n.*drop_weakest") as caught:
        rules = cpmlc.mine(RARE, 0.1, 0.9)
    assert "'a -> not rare'" in str(caught[0].message)
    assert rules.notes[0] in str(caught[0].message)


def test_a_contradiction_is_named():
    with pytest.warns(cpmlc.CpmlcWarning, match="contradict each other"):
        rules = cpmlc.mine([[0, 0], [0, 1], [1, 0], [1, 1]], 0.1, 0.5)
    assert cpmlc.check_rules(rules).conflict


@pytest.mark.parametrize("seed", range(20))
def test_dropping_the_weakest_equals_a_greedy_pass_over_all_label_sets(seed):
    y = linked_labels(np.random.default_rng(seed), 60, 5)
    every_set = np.array(list(product([False, True], repeat=5)))
    rules = cpmlc.mine(y, 0.05, 0.6)
    kept, allowed = [], np.ones(len(every_set), bool)
    for rule, broken in zip(rules, rules.bind().broken(every_set).toarray().T, strict=True):
        left = every_set[allowed & ~broken]
        if left.any(axis=0).all() and not left.all(axis=0).any():
            kept.append(rule)
            allowed &= ~broken
    with warnings.catch_warnings(action="error"):
        harmless = cpmlc.mine(y, 0.05, 0.6, drop_weakest=True)
        with_longer = cpmlc.mine(y, 0.05, 0.6, minimal=False, drop_weakest=True)
    assert list(harmless) == kept
    assert f"Dropped the {len(rules) - len(kept)} weakest" in harmless.notes[0]
    assert (with_longer.bind().valid(every_set) == allowed).all()


@pytest.mark.parametrize(("limit", "excess"), [("MAX_STEPS", "steps"), ("MAX_RULES", "rules")])
def test_a_search_that_explodes_stops_with_advice(monkeypatch, limit, excess):
    monkeypatch.setattr(associations, limit, 5000)
    y = np.random.default_rng(0).random((500, 30)) < 0.02
    with pytest.raises(LimitError, match=f"more than 5,000 {excess}.*max_body=.*min_support"):
        cpmlc.mine(y, minimal=False)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (RARE, {"min_support": 60}, "fraction from 0 to 1, such as 0.6"),
        (RARE, {"min_confidence": np.nan}, "min_confidence must be"),
        (RARE, {"max_body": 0}, "max_body must be"),
        (RARE, {"labels": ["rar"]}, "Did you mean 'rare'"),
        (RARE.replace(0, np.nan), {}, "row 1 has nan in column 'a'"),
        (RARE.assign(id="x"), {}, "'id' of y holds string"),
        ([[0.3, 1]], {}, "has 0.3"),
        ([[0, 1], [1]], {}, "rows differ in length"),
        ([0, 1], {}, "rows × labels"),
        ([[0, 1]], {"labels": ["a"]}, "2 columns, but there are 1 labels"),
    ],
)
def test_bad_input_is_refused(y, options, message):
    with pytest.raises(InputError, match=message):
        cpmlc.mine(y, **options)
