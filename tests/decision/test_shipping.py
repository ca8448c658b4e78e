"""A rule away from its solver: one row at a time, by keys, as SQL, and read from its JSON."""

import json
import sqlite3
from dataclasses import replace
from itertools import product

import duckdb
import numpy as np
import pandas as pd
import pytest

from cpmlc import (
    Cells,
    DecisionProblem,
    DecisionRule,
    InputError,
    LimitError,
    MultilabelProblem,
    MultilabelRule,
)
from cpmlc.decision.calibration import Calibration
from cpmlc.decision.modelling.options import Options
from tests.decision import rule_reader

CLASSES = ["it's", 'a "b"', "x');\n--", "4"]
GROUPS = ("north", "o'south")
KINDS = [
    (family, classes, options)
    for family in ("thresholds", "costs", "tied costs", "calibrated", "steep", "amounts")
    for classes, options in [(2, "classes"), (2, "reject"), (3, "subsets"), (4, "reject")]
]
every_kind = pytest.mark.parametrize(("family", "classes", "options"), KINDS)


def random_rule(family, classes, options, components, groups=GROUPS):
    generator, options = np.random.default_rng(0), Options.build(CLASSES[:classes], options)
    weights, shape = generator.dirichlet(np.ones(components)), (components, len(groups or "*"))
    if family == "thresholds":
        cuts = generator.choice([0, 0.25, 0.5, 0.61, 0.75, 1, np.inf], (*shape, classes))
        cuts[0, 0] = [0.75, 0.5, 0.25, 0.61][:classes]
        return DecisionRule.from_thresholds(options, cuts, weights, groups)
    plain = ~options.holds + 0.25 * options.holds.sum(axis=1, keepdims=True)
    noise = generator.lognormal(0, 0 if family == "tied costs" else 0.2, (*shape, *plain.shape))
    rule = DecisionRule(options, plain * noise, weights, groups)
    if family in ("costs", "tied costs"):
        return rule
    matrix = None if classes == 2 else generator.normal(0, 0.1, (classes, classes))
    biases = generator.normal(0, 0.3, (shape[1], classes))
    calibration = Calibration(900 if family == "steep" else 0.7, 1e-6, biases, matrix)
    rule = replace(rule, calibration=calibration, calibrated=np.arange(components) != 1)
    if family == "amounts":
        costs = np.concatenate([rule.costs, ~options.holds * noise], axis=3)
        return replace(rule, costs=costs, quantities={"amount": 64.0})
    return rule


def cases(classes):
    """Random scores, then every row of 0, a half and 1, which has ties and a row of zeros."""
    generator = np.random.default_rng(1)
    grid = list(product([0, 0.5, 1], repeat=classes))
    scores = np.vstack([generator.dirichlet(np.ones(classes), 120), grid, grid])
    amounts = {"amount": generator.lognormal(3, 2, len(scores)).round()}
    return scores, np.resize(GROUPS, len(scores)), amounts


def run_sql(engine, expression, frame):
    frame = frame.assign(position=range(len(frame)))
    if engine == "duckdb":
        database = duckdb.connect(config={"threads": 1})
        database.register("cases", frame)
    else:
        frame.to_sql("cases", database := sqlite3.connect(":memory:"))
    rows = database.execute(f"SELECT {expression} FROM cases ORDER BY position").fetchall()
    database.close()
    return [value for (value,) in rows]


def as_text(rule, decisions):
    names = dict(zip(rule.options.labels, rule.options.names, strict=True))
    return [names[decision] for decision in decisions]


@every_kind
@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_sql_decides_as_the_rule_does(engine, family, classes, options):
    rule, (scores, groups, amounts) = random_rule(family, classes, options, 1), cases(classes)
    frame = pd.DataFrame(scores, columns=rule.classes).assign(area=groups, sum=amounts["amount"])
    expression = rule.to_sql(groups="area", quantities={"amount": "sum"} if rule.quantities else {})
    expected = as_text(rule, rule.decide(scores, groups, quantities=amounts))
    assert run_sql(engine, expression, frame) == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
@pytest.mark.parametrize("family", ["thresholds", "costs", "calibrated", "amounts"])
def test_sql_takes_one_column_and_gives_null_for_what_is_unknown(engine, family):
    rule = random_rule(family, 2, "reject", 1)
    frame = pd.DataFrame({"p": [0, 0.25, 0.5, 1, None, 0.5], "amount": 30})
    frame["area"] = ["north"] * 5 + ["west"]
    known = as_text(rule, rule.decide(frame.p[:4], frame.area[:4], quantities=frame[:4]))
    assert run_sql(engine, rule.to_sql("p", "area"), frame) == [*known, None, None]
    first = rule.to_sql({CLASSES[0]: "p"}, "area")
    assert run_sql(engine, first, frame.assign(p=1 - frame.p))[:4] == known


@pytest.mark.parametrize("engine", ["sqlite", "duckdb"])
def test_sql_of_a_fitted_rule_with_whole_numbers_and_two_group_columns(engine):
    generator = np.random.default_rng(2)
    frame = pd.DataFrame(generator.integers(0, 9, (300, 3)), columns=["c", "a", "b"])
    frame = frame.assign(sex=np.resize(["f", "m"], 300), band=np.resize([1, 2, 3], 300))
    scores, groups = frame[["a", "b", "c"]] + 0, frame[["sex", "band"]]
    y = (scores + generator.normal(0, 3, (300, 3))).idxmax(axis=1)
    problem = DecisionProblem(list("abc"), "reject", "error + 0.3 * reject")
    rule = problem.solve(Cells.from_scores(scores + 1e-9, y, groups), randomize=False).rule
    expression = rule.to_sql(["c", "a", "b"], ["sex", "band"])
    assert run_sql(engine, expression, frame) == rule.decide(scores, groups).tolist()


def test_sql_is_refused_with_the_remedy():
    with pytest.raises(InputError, match="randomize=False"):
        random_rule("costs", 2, "reject", 2).to_sql()
    with pytest.raises(InputError, match="name their column in groups"):
        random_rule("costs", 2, "reject", 1).to_sql()
    with pytest.raises(InputError, match="each of the 4 classes"):
        random_rule("costs", 4, "reject", 1, None).to_sql(["p", "q"])
    with pytest.raises(LimitError, match="read its JSON"):
        DecisionRule(Options.build(range(300)), np.zeros((1, 1, 300, 300)), np.ones(1)).to_sql()


@every_kind
def test_a_reader_of_the_format_page_decides_alike(family, classes, options, tmp_path):
    rule, (scores, groups, amounts) = random_rule(family, classes, options, 3), cases(classes)
    rule.save(path := tmp_path / "rule.json")
    document, keys = json.loads(path.read_text()), [f"é{at}" for at in range(len(scores))]
    theirs = [
        rule_reader.decide(document, row, rule_reader.uniform(key, 7), group, {"amount": amount})
        for row, key, group, amount in zip(scores, keys, groups, amounts["amount"], strict=True)
    ]
    for own in (rule, DecisionRule.load(path)):
        assert own.decide(scores, groups, 7, keys=keys, quantities=amounts).tolist() == theirs


@pytest.mark.parametrize("family", ["costs", "thresholds"])
def test_a_reader_of_the_format_page_gives_the_same_label_sets(family, tmp_path):
    generator = np.random.default_rng(3)
    scores, groups = generator.random((300, 3)), np.resize(GROUPS, 300)
    y = generator.random((300, 3)) < scores
    y[:, 1] |= y[:, 0]
    problem = MultilabelProblem(
        "dog -> pet", subject_to="recall(dog) >= 0.83", labels=["dog", "pet", "old"]
    )
    rule = problem.solve(scores, y, groups).rule
    if family == "thresholds":
        cuts = [[[0.3, 0.6, np.inf], [0, 0.5, 0.2]], [[0.4, np.inf, 0.1], [0.2, 0.5, 0.2]]]
        rule = rule.from_thresholds(rule.rules, rule.labels, cuts, [0.7, 0.3], rule.goals, GROUPS)
    rule.save(path := tmp_path / "rule.json")
    document, obeys = json.loads(path.read_text()), lambda own: own[1] or not own[0]
    theirs = [
        list(rule_reader.label_set(document, row, rule_reader.uniform(key), obeys, group))
        for key, (row, group) in enumerate(zip(scores, groups, strict=True))
    ]
    assert MultilabelRule.load(path).decide(scores, groups, keys=range(300)).tolist() == theirs


@every_kind
@pytest.mark.parametrize("components", [1, 3])
def test_one_row_gets_the_decision_that_it_has_in_a_batch(family, classes, options, components):
    rule = random_rule(family, classes, options, components)
    scores, groups, amounts = cases(classes)
    whole = rule.decide(scores, groups, keys=range(len(scores)), quantities=amounts)
    shares = rule.distribution(scores, groups, quantities=amounts)
    for at in range(0, len(scores), 3):
        row = scores[[at]] if at % 2 else [scores[at].tolist()]
        known = {"groups": groups[[at]], "quantities": {"amount": amounts["amount"][[at]]}}
        assert rule.decide(row, keys=[at], **known)[0] == whole[at]
        assert shares[at, rule.options.labels.index(rule.decide(row, **known)[0])] > 0


@pytest.mark.parametrize(
    "row", [[[np.nan, 1]], [[-1, 2]], [[np.inf, 1]], [["a", "b"]], [[1, 2, 3]], [1.5], [[[1], [2]]]]
)
def test_one_bad_row_is_refused_as_a_batch_would_be(row):
    with pytest.raises(InputError):
        random_rule("costs", 2, "reject", 1, None).decide(row)


class TestKeys:
    rule = DecisionRule.from_thresholds(Options.build([0, 1]), [[[0, 0.4]], [[0, 0.6]]], [0.3, 0.7])
    tied = np.full(20_000, 0.5)

    def test_a_case_fares_alike_in_any_batch_and_order(self):
        keys, order = np.arange(20_000), np.random.default_rng(0).permutation(20_000)[:500]
        whole = self.rule.decide(self.tied, keys=keys)
        for spelled in (order, order.astype(float), order.astype(str), pd.Series(order)):
            assert (self.rule.decide(self.tied[:500], keys=spelled) == whole[order]).all()
        assert whole.mean() == pytest.approx(0.3, abs=0.015)
        other = self.rule.decide(self.tied, random_state=1, keys=keys)
        assert abs(np.corrcoef(whole, other)[0, 1]) < 0.03

    def test_on_dask_they_give_what_they_give_in_memory(self):
        da = pytest.importorskip("dask.array")
        scores, keys = da.from_array(self.tied[:900], chunks=250), np.arange(900) * 7
        lazy = self.rule.sets(scores, keys=da.from_array(keys, chunks=400))
        assert (lazy.compute()[:, 1] == self.rule.decide(self.tied[:900], keys=keys)).all()

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ({"keys": ["a", None]}, "keys is missing in row 1"),
            ({"keys": ["a"]}, "one entry for each of the 2 rows"),
            ({"keys": [1, 2], "random_state": np.random.default_rng(0)}, "whole number"),
        ],
    )
    def test_bad_ones_are_refused(self, arguments, message):
        with pytest.raises(InputError, match=message):
            self.rule.decide([0.5, 0.5], **arguments)


def test_groups_may_come_from_several_columns():
    groups = pd.DataFrame({"sex": list("ffmm") * 5, "age": [1, 2] * 10})
    problem = DecisionProblem([0, 1], subject_to=['rate(1)["f & 2"] == 0'])
    rule = problem.solve(Cells.from_scores(np.full(20, 0.9), groups=groups)).rule
    assert rule.groups == ("f & 1", "f & 2", "m & 1", "m & 2")
    for given in (groups[:4], groups[:4].to_numpy(), groups[:4].astype({"age": float})):
        assert rule.decide([0.9] * 4, given).tolist() == [1, 0, 1, 1]
    assert rule.decide([0.9], [("f", 2)]).tolist() == [0]
    with pytest.raises(InputError, match="read alike"):
        Cells.from_scores([0.1, 0.2], groups=[("a & b", "c"), ("a", "b & c")])


def test_thresholds_read_as_numbers():
    options = Options.build(list("abc"), "reject")
    cuts = [[[0.5, -np.inf, np.inf]], [[0.7, 0, 2]]]
    rule = DecisionRule.from_thresholds(options, cuts, [0.25, 0.75])
    assert rule.thresholds.to_dict() == {"a": 0.7, "b": 0, "c": np.inf}
    lines = [line.split() for line in str(rule).splitlines()[-3:]]
    assert lines == [["a", "0.5", "(25%)", "or", "0.7", "(75%)"], ["b", "any"], ["c", "never"]]
    assert list(random_rule("thresholds", 4, "reject", 1).thresholds.columns) == list(GROUPS)
    assert random_rule("costs", 4, "reject", 1).thresholds is None


@pytest.mark.parametrize("options", ["classes", "reject"])
def test_two_class_thresholds_have_cost_tables_that_decide_alike(options):
    rule, scores = random_rule("thresholds", 2, options, 12), np.linspace(0.003, 0.997, 200)
    by_costs, groups = replace(rule, cuts=None), np.resize(GROUPS, 200)
    assert by_costs.distribution(scores, groups) == pytest.approx(rule.distribution(scores, groups))


def test_the_samples_of_version_2_decide_as_they_did(root):
    scores = [
        [0.9, 0.05, 0.05],
        [0.1, 0.8, 0.1],
        [0.35, 0.4, 0.25],
        [0.02, 0.28, 0.7],
        [0.5, 0.45, 0.05],
    ]
    groups, amounts = ["north", "south", "north", "south", "north"], [1, 1000, 1, 10, 100]
    expected = {
        "thresholds-solution-2.json": ["cat", "dog", "reject", "fox", "cat"],
        "costs-rule-2.json": ["cat", "reject", "dog", "fox", "reject"],
    }
    for name, decisions in expected.items():
        rule = DecisionRule.load(path := root / "tests/decision/formats" / name)
        assert rule.decide(scores, groups, quantities={"amount": amounts}).tolist() == decisions
        document, rows = json.loads(path.read_text()), zip(scores, groups, amounts, strict=True)
        theirs = [rule_reader.decide(document, s, 0.5, g, {"amount": x}) for s, g, x in rows]
        assert theirs == decisions
    sets = MultilabelRule.load(root / "tests/multilabel/rule_version_2.json").decide(scores)
    assert np.argwhere(sets).tolist() == [[3, 1], [3, 2]]
