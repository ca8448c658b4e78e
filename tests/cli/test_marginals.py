"""cpmlc marginals gives the answers of a LabelModel."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cpmlc

RULES = "dog -> animal\ncat excludes dog\n"
RANDOM = np.random.default_rng(0)
TRUTH = pd.DataFrame(
    np.array([[1, 0, 1], [0, 1, 1], [0, 0, 0]])[RANDOM.integers(3, size=60)],
    columns=["dog", "cat", "animal"],
).rename_axis("id")
SCORES = (0.3 * TRUTH + RANDOM.uniform(0.05, 0.65, TRUTH.shape)).round(3)
FILES = {"pets.rules": RULES, "s.csv": SCORES.to_csv(), "y.csv": TRUTH.to_csv()}
PLAIN = ("marginals", "s.csv", "--rules", "pets.rules", "-o", "out.csv", "--json")
MODEL = cpmlc.LabelModel(RULES)


def written():
    return pd.read_csv("out.csv", index_col="id")


def test_marginals_in_chunks(cli, small_chunks):
    run = cli(*PLAIN, files=FILES)
    pd.testing.assert_frame_equal(written(), expected := MODEL.marginals(SCORES))
    assert (run.status, run.facts["rows"]) == (0, 60)
    assert run.facts["mean_size"] == pytest.approx(expected.sum(axis=1).mean())


def test_the_best_sets(cli, small_chunks):
    assert cli(*PLAIN, "--top", 6, files=FILES).status == 0
    sets, chances = MODEL.top_k(SCORES, 6)
    np.testing.assert_allclose(written().filter(like="probability"), chances)
    best = ["|".join(SCORES.columns[row]) for row in sets[:, 0]]
    assert written()["set_1"].fillna("").tolist() == best
    assert written()["set_6"].isna().all()


@pytest.mark.parametrize(("flags", "fill"), [((), 0), (("--missing", "free"), np.nan)])
def test_a_long_table_with_gaps(cli, monkeypatch, flags, fill):
    monkeypatch.setattr("cpmlc.cli.commands.marginals._CELLS_AT_ONCE", 20)
    gaps = SCORES.assign(cat=SCORES["cat"].where(SCORES.index % 3 > 0))
    long = gaps.reset_index().melt("id", var_name="label", value_name="score").dropna()
    assert cli(*PLAIN, *flags, files=FILES | {"s.csv": long.to_csv(index=False)}).status == 0
    found = written().pivot(columns="label", values="score")[SCORES.columns].fillna(0)
    np.testing.assert_allclose(found, MODEL.marginals(gaps.fillna(fill)))


def test_a_fit_is_saved_and_serves_columns_in_another_order(cli):
    other = SCORES[["animal", "dog", "cat"]]
    fit = ("--fit", "s.csv", "--truth", "y.csv", "--save", "m.json")
    run = cli("marginals", "t.csv", *PLAIN[2:], *fit, files=FILES | {"t.csv": other.to_csv()})
    expected = cpmlc.LabelModel(RULES).fit(SCORES, TRUTH).marginals(other)
    pd.testing.assert_frame_equal(written(), expected, atol=1e-9)
    assert run.facts["trials"][0]["part"] == "each label alone"
    first = Path("out.csv").read_text()
    assert cli("marginals", "t.csv", "--model", "m.json", "-o", "-").out == first


def test_rows_whose_fixed_cells_break_the_rules_are_named(cli):
    run = cli(*PLAIN, "--fixed", "dog,animal", files=FILES)
    broken = (SCORES["dog"] > 0.5) & (SCORES["animal"] <= 0.5)
    assert (run.status, run.facts["infeasible"]) == (1, broken.sum())
    assert run.facts["infeasible_rows"][0]["row"] == broken.argmax()
    assert written()["cat"].isna().tolist() == broken.tolist()


def test_heads_in_both_commands(cli):
    files = {
        "r.rules": "b1 excludes (a2, a3)",
        "s.csv": "id,a1,a2,a3,b1,b2,b3\nr,0.03,0.45,0.52,0.88,0.11,0.01\n",
        "sets.csv": "id,a1,a2\nr,1,1\n",
    }
    flags = ("s.csv", "--rules", "r.rules", "--heads", "a1,a2,a3", "--heads", "b*", "-o", "-")
    assert cli("repair", *flags, files=files).out.endswith("r,0,0,1,0,1,0\n")
    assert cli("marginals", *flags, "--top", 1, "--digits", 2).out.endswith("r,a3|b2,0.39\n")
    assert cli("repair", "sets.csv", "--heads", "a*", "--json").facts["repaired"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["s.csv"], "--rules"),
        (["s.csv", "--fit", "s.csv"], "--truth"),
        (["s.csv", "--model", "m.json", "--rules", "pets.rules"], "drop --rules"),
        (["s.csv", "--model", "pets.rules"], "not valid JSON"),
        (["s.csv", "--heads", "dog,cta"], "--heads: 'cta'"),
        (["s.csv", "--rules", "pets.rules", "--top", 10**9], "Lower --top"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(cli, arguments, message):
    run = cli("marginals", *arguments, "-o", "out.csv", files=FILES)
    assert (run.status, Path("out.csv").exists()) == (2, False)
    assert message in run.err


def test_columns_that_only_a_pattern_names_are_labels(cli):
    files = {"r.rules": "exactly 1 of (x_*)\nx_a -> b", "s.csv": "b,x_a,x_c\n0.5,0.5,1\n"}
    run = cli("marginals", "s.csv", "--rules", "r.rules", "--json", files=files)
    assert (run.facts["labels"], run.facts["notes"]) == (["b", "x_a", "x_c"], [])
