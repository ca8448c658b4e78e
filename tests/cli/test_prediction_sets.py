"""Sets over many classes, from a model file to the verdict on a file of decisions."""

import pandas as pd
import pytest

from cpmlc import DecisionRule
from tests.decision.test_prediction_sets import draw

MODEL = """
classes = 16
options = "subsets"
max_size = 9
minimize = "size"
subject_to = "error <= 0.1"
"""


def test_solve_decide_and_verify(cli, small_chunks):
    scores, y = draw(120)
    files = {
        "m.toml": MODEL,
        "s.csv": pd.DataFrame(scores).add_prefix("p_").assign(y=y).to_csv(index=False),
    }
    truth = ("s.csv", "--truth", "y", "--json")
    solved = cli("solve", "m.toml", *truth, "--family", "thresholds", "-o", "r.json", files=files)
    decided = cli("decide", "r.json", *truth, "-o", "d.csv").facts
    sets = DecisionRule.load("r.json").sets(scores)
    written = pd.read_csv("d.csv", dtype=str)["decision"].str.get_dummies().rename(columns=int)
    assert (written.reindex(columns=range(16), fill_value=0).to_numpy() == sets).all()
    assert decided["counts"]["size 2"] == (sets.sum(axis=1) == 2).sum()
    assert decided["objective"]["value"] == pytest.approx(solved.facts["objective"])
    verdict = cli("verify", "s.csv", "d.csv", "--model", "m.toml", *truth[1:]).facts
    assert verdict["feasible"] and verdict["objective"] == pytest.approx(sets.sum(axis=1).mean())
