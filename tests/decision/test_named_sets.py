"""Sets with names as options: from a dict, and from the nodes of a hierarchy."""

import json
from pathlib import Path

import numpy as np
import pytest

from cpmlc import (
    Cells,
    CpmlcWarning,
    DecisionProblem,
    DecisionRule,
    InputError,
    RuleSet,
    read_model,
)
from tests.decision import rule_reader

CLASSES = ["cat", "lion", "dog", "trout"]
TREE = "cat or lion -> feline\ndog -> canine\nfeline or canine -> mammal\nmammal or trout -> animal"
GOALS = {"minimize": "size", "subject_to": ["error <= 0.1"]}
SCORES = np.random.default_rng(0).dirichlet(np.full(4, 0.4), 300)


def held_by(options, classes=CLASSES):
    built = DecisionProblem(classes, options).options
    pairs = zip(built.labels, built.members, strict=True)
    return [(label, [classes[at] for at in members]) for label, members in pairs]


def test_named_sets_decide_as_the_same_sets_listed(tmp_path):
    named = {"cat": "cat", "feline": ("lion", "cat"), "other": ["dog", "trout"], "any": "reject"}
    listed = ["cat", ("cat", "lion"), ("dog", "trout"), "reject"]
    cells = Cells.from_scores(SCORES)
    own, plain = (DecisionProblem(CLASSES, x, **GOALS).solve(cells).rule for x in (named, listed))
    keys, names = range(len(SCORES)), dict(zip(listed, named, strict=True))
    expected = [names[option] for option in plain.decide(SCORES, keys=keys)]
    assert set(expected) == set(named)
    assert (own.sets(SCORES, keys=keys) == plain.sets(SCORES, keys=keys)).all()

    own.save(path := tmp_path / "rule.json")
    assert DecisionRule.load(path).decide(SCORES, keys=keys).tolist() == expected
    stored, draws = json.loads(path.read_text()), map(rule_reader.uniform, keys)
    assert [rule_reader.decide(stored, *x) for x in zip(SCORES, draws, strict=True)] == expected


def test_a_hierarchy_gives_its_nodes_from_the_narrowest():
    assert held_by(RuleSet.parse(TREE + "\nfrog -> amphibian\ncat excludes dog")) == [
        *((name, [name]) for name in CLASSES),
        ("canine", ["dog"]),
        ("feline", ["cat", "lion"]),
        ("mammal", ["cat", "lion", "dog"]),
        ("animal", CLASSES),
    ]


def test_a_class_may_be_an_inner_node_or_have_two_parents():
    rules = RuleSet.from_edges({1: 0, 2: ["odd one", 0]})
    assert held_by(rules, [0, 1, 2]) == [(0, [0, 1, 2]), (1, [1]), (2, [2]), ("odd one", [2])]


def test_a_rule_climbs_the_hierarchy_as_far_as_it_doubts():
    problem = DecisionProblem(CLASSES, RuleSet.parse(TREE), "error + 0.1 * size")
    rows = [[0, 0, 1, 0], [0.5, 0.5, 0, 0], [0.3, 0.3, 0.4, 0], [0.25] * 4]
    rule = problem.solve(Cells.from_scores(SCORES)).rule
    assert rule.decide(rows).tolist() == ["dog", "feline", "mammal", "animal"]
    assert rule.sets(rows).sum(axis=1).tolist() == [1, 2, 3, 4]


def test_a_node_can_be_named_in_a_term():
    bounds = ["error <= 0.1", "rate(mammal) <= 0.05", "reject <= 0.5"]
    problem = DecisionProblem(CLASSES, RuleSet.parse(TREE), "size", subject_to=bounds)
    rule = problem.solve(Cells.from_scores(SCORES)).rule
    shares = dict(zip(rule.options.labels, rule.distribution(SCORES).mean(axis=0), strict=True))
    assert shares["mammal"] == pytest.approx(0.05)


def test_a_class_outside_the_hierarchy_warns():
    with pytest.warns(CpmlcWarning, match="lacks .?trout"):
        assert held_by(RuleSet.parse("cat or lion or dog -> mammal"))[3] == ("trout", ["trout"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"feline": ("cat", "loin")}, r"feline.*Did you mean 'lion'"),
        ({"none": ()}, "one or more classes"),
        ({("a", "b"): "cat"}, "text or a number"),
        ({"reject": "cat"}, "another name"),
        ({}, "empty"),
        (RuleSet.parse("Cat -> feline"), "put none of"),
    ],
)
def test_bad_named_sets(options, cause):
    with pytest.raises(InputError, match=cause):
        DecisionProblem(CLASSES, options)


def test_model_files_name_sets_and_hierarchies(tmp_path):
    model = read_model(Path(__file__).parent / "formats" / "model-2.toml")
    decided = model.solve().rule.decide(model.cells().masses)
    assert decided.tolist() == ["cat", "feline", "dog", "animal"]

    (tmp_path / "tree.rules").write_text(TREE)
    (path := tmp_path / "model.toml").write_text(f'classes = {CLASSES}\noptions = "tree.rules"')
    assert read_model(path).problem().options.labels[-2:] == ("mammal", "animal")
