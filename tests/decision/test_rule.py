"""Deciding, random draws, and rules on file."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from cpmlc import Cells, DecisionProblem, DecisionRule, InputError, Solution

SAMPLE = Path(__file__).parent / "formats" / "solution-1.json"
SCORES = np.repeat(np.arange(10) / 10 + 0.05, 10)
SCREENING = DecisionProblem(
    ["well", "ill"], maximize="recall(ill)", subject_to=["fpr(ill) <= 0.05"]
)


@pytest.fixture(scope="module")
def rule():
    """Flags scores above 0.75, and a fifth of those at 0.75."""
    return SCREENING.solve(Cells.from_scores(SCORES)).rule


def test_a_seeded_draw_depends_only_on_the_position(rule):
    tied = np.full(5000, 0.75)
    whole = rule.decide(tied, random_state=3)
    assert (whole == "ill").mean() == pytest.approx(0.2, abs=0.02)
    assert (rule.decide(tied[:700], random_state=3, first_row=1234) == whole[1234:1934]).all()
    mixed = np.where(np.arange(5000) % 2, tied, 0.1)
    assert (rule.decide(mixed, random_state=3)[1::2] == whole[1::2]).all()
    assert (rule.decide(tied, random_state=4) != whole).any()


def test_the_draws_are_not_those_of_data_made_from_the_same_seed(rule):
    decided = rule.decide(np.full(5000, 0.75), random_state=0) == "ill"
    assert abs(np.corrcoef(decided, np.random.default_rng(0).random(5000))[0, 1]) < 0.05


def test_one_row_at_a_time_draws_afresh(rule):
    assert {rule.decide([0.75])[0] for _ in range(200)} == {"well", "ill"}


def test_decisions_are_the_users_own_labels():
    problem = DecisionProblem([10, 20, 30], "subsets", "error + 0.2 * size")
    scores = [[1, 0, 0], [0.5, 0, 0.5], [1, 1, 1]]
    rule = problem.solve(Cells.from_masses(scores)).rule
    assert list(rule.decide(scores)) == [10, (10, 30), "reject"]
    assert rule.decide(pd.DataFrame({"id": ["r"], "30": [1], "20": [0], "10": [0]}))[0] == 30
    assert rule.decide(np.zeros((0, 3))).shape == (0,)
    assert (
        DecisionProblem([0, 1]).solve(Cells.from_scores([0.2])).rule.decide([0.9]).dtype.kind == "i"
    )


def test_groups_are_needed_only_where_they_matter():
    cells = Cells.from_scores(SCORES, groups=np.where(np.arange(100) % 7, "north", "south"))
    assert SCREENING.solve(cells).rule.decide([0.9])[0] == "ill"
    rule = DecisionProblem([0, 1], subject_to=["rate(1)[south] == 0"]).solve(cells).rule
    assert list(rule.decide([0.9, 0.9], ["north", "south"])) == [1, 0]
    with pytest.raises(InputError, match="pass groups"):
        rule.decide([0.9])
    with pytest.raises(InputError, match="Did you mean 'south'"):
        rule.decide([0.9], ["suoth"])


def test_two_classes_print_as_thresholds(rule):
    lines = str(rule).splitlines()
    assert lines[2].split() == ["below", "0.75", "well"]
    assert " ".join(lines[3].split()) == "at 0.75 at random: well 80%, ill 20%"
    assert lines[4].split() == ["above", "0.75", "ill"]


def test_a_rule_for_many_groups_prints_in_a_few_lines_and_whole_on_request():
    generator = np.random.default_rng(0)
    groups = np.array([f"g{k:02}" for k in range(50)]).repeat(40)
    cells = Cells.from_scores(generator.random(2000), groups=groups)
    solution = DecisionProblem([0, 1], subject_to=["max(rate(1)[*]) <= 0.31"]).solve(cells)
    assert len(str(solution.rule).splitlines()) < 15
    assert "g49" not in str(solution.rule)
    for whole in (solution.rule.details(), solution.details()):
        lines = [line for line in str(whole).splitlines() if re.match(r"  g\d+ +(below|any)", line)]
        assert len(lines) == 50
        assert all("; at 0." in line for line in lines if "at random" in line)
        assert "; at 0." in lines[0]


def test_a_threshold_that_components_share_is_printed_once():
    scores = np.r_[np.linspace(0.01, 0.99, 50), 0.7]
    y = (np.arange(51) % 7 < 7 * scores).astype(int)
    problem = DecisionProblem([0, 1], "reject", "error + 0.3 * reject")
    rule = problem.solve(Cells.from_scores(scores, y)).rule
    costs = np.array([rule.costs[0], rule.costs[0] * [1, 1 + 1e-11]])
    assert str(DecisionRule(rule.options, costs, np.array([0.5, 0.5]))) == str(rule)


def test_a_saved_rule_keeps_its_densities(tmp_path):
    rule = SCREENING.solve(Cells.from_densities([norm(), norm(2)], resolution=50)).rule
    rule.save(tmp_path / "rule.json")
    x = np.linspace(-3, 5, 500)
    loaded = DecisionRule.load(tmp_path / "rule.json")
    assert (loaded.distribution_points(x) == rule.distribution_points(x)).all()
    with pytest.raises(InputError, match="holds only a rule"):
        Solution.load(tmp_path / "rule.json")


def test_the_first_version_of_the_format_still_loads():
    flagged = DecisionRule.load(SAMPLE).distribution([0.65, 0.75, 0.85])[:, 1]
    assert flagged == pytest.approx([0, 0.2, 1])
    assert Solution.load(SAMPLE).check(Cells.from_scores(SCORES)).optimal


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: "[1, 2]", "not a saved decision rule"),
        (lambda text: "[" * 100_000, "too deeply nested"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "version 3"),
        (lambda text: text.replace('"weights"', '"wieghts"'), "'weights' is missing"),
        (lambda text: text.replace('"weights": [0.', '"weights": [1.'), "sum to one"),
    ],
)
def test_a_damaged_file_names_its_fault(edit, message, tmp_path):
    (path := tmp_path / "rule.json").write_text(edit(SAMPLE.read_text()))
    with pytest.raises(InputError, match=message):
        DecisionRule.load(path)


def places(node):
    """Every entry of a JSON document, as its container and its key."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.filterwarnings("error")
def test_any_damaged_entry_is_refused_or_harmless(tmp_path):
    document, path, refused = json.loads(SAMPLE.read_text()), tmp_path / "rule.json", 0
    for container, key in list(places(document)):
        sound = container[key]
        for damage in (None, [], "text", -7, {"a": [1]}):
            container[key] = damage
            path.write_text(json.dumps(document))
            try:
                solution = Solution.load(path)
                assert solution.rule.distribution([0.3]).sum() == pytest.approx(1)
                solution.check(Cells.from_scores(SCORES))
            except InputError:
                refused += 1
        container[key] = sound
    assert refused > 200


@pytest.mark.parametrize(
    "groups", [pd.cut(SCORES, 2), pd.to_datetime(["2020-01-01", "2021-01-01"] * 50)]
)
def test_a_rule_is_saved_with_groups_that_are_intervals_or_dates(groups, tmp_path):
    problem = DecisionProblem([0, 1], subject_to="rate(1)[*] == 0.33")
    rule = problem.solve(Cells.from_scores(SCORES ** (1 + np.arange(100) % 2), groups=groups)).rule
    rule.save(tmp_path / "rule.json")
    loaded = DecisionRule.load(tmp_path / "rule.json")
    assert (loaded.distribution(SCORES, groups) == rule.distribution(SCORES, groups)).all()


def test_a_stored_rule_with_densities_still_decides_points():
    stored = DecisionRule.load(SAMPLE.with_name("densities-rule-1.json"))
    assert stored.decide_points([1.0, 14.0]).tolist() == ["healthy", "malignant"]
