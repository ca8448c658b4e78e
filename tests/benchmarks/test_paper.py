import pytest

import cpmlc
from benchmarks.mulan import load, predicted_preferences
from benchmarks.paper.mined import PRINTED, minimal_rules

pytestmark = [
    pytest.mark.usefixtures("shared"),
    pytest.mark.filterwarnings("ignore::cpmlc.CpmlcWarning"),
]


def name_of(line):
    return f"{line.confidence}-{line.support}"


@pytest.mark.parametrize("line", PRINTED["yeast"], ids=name_of)
def test_table_6_matches_in_both_columns(line):
    y = load("yeast", "train").labels
    every = cpmlc.mine(y, line.support / 100, line.confidence / 100, minimal=False)
    assert (len(every), len(minimal_rules("yeast", line))) == (line.rules, line.minimal)


@pytest.mark.parametrize("line", PRINTED["tmc2007"], ids=name_of)
def test_table_7_matches_in_its_minimal_rules(line):
    assert len(minimal_rules("tmc2007", line)) == line.minimal


@pytest.mark.parametrize("objective", ["nls", "ps"])
@pytest.mark.slow
def test_yeast_is_repaired_under_the_rules_that_the_paper_gave_up_on(objective):
    preferences, rules = (
        predicted_preferences("yeast"),
        minimal_rules("yeast", PRINTED["yeast"][-1]),
    )
    result = cpmlc.repair(preferences, rules, objective)
    assert set(result.status) == {"valid", "optimal"}
    of_record = cpmlc.repair(preferences[:25], rules, objective, "cpsat")
    assert (result.cost[:25] == of_record.cost).all()
