"""cpmlc repair gives the answers of the Python call, and passes on every control."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cpmlc

RULES = {"pets.rules": "dog -> animal\ncat excludes dog\n"}
SCORES = "id,dog,cat,animal\n007,0.9,0.1,0.4\n008,0.6,0.8,0.9\n009,0.1,0.2,0.3\n"
REPAIR = ("repair", "s.csv", "--rules", "pets.rules", "-o", "out.csv", "--json")


def repaired(cli, *options, scores=SCORES, **files):
    files = {name.replace("_", "."): text for name, text in files.items()}
    run = cli(*REPAIR, *options, files=RULES | {"s.csv": scores} | files)
    assert run.status == 0, run.err
    return [line.split(",", 1)[1] for line in Path("out.csv").read_text().splitlines()[1:]]


def test_the_report_and_the_output(cli):
    run = cli(*REPAIR, files=RULES | {"s.csv": SCORES})
    assert Path("out.csv").read_text() == "id,dog,cat,animal\n007,1,0,1\n008,0,1,1\n009,0,0,0\n"
    assert (run.status, run.err) == (0, "")
    assert (run.facts["rows"], run.facts["repaired"]) == (3, 2)
    assert run.facts["total_cost"] == pytest.approx(2 * np.log(1.5))
    assert (run.facts["turned_on"], run.facts["turned_off"]) == (1, 1)
    assert run.facts["passed_through"] == ["id"]


@pytest.mark.parametrize("objective", ["likelihood", "flips", "nls"])
def test_chunks_give_the_answer_of_one_call(cli, small_chunks, objective):
    scores = pd.DataFrame(
        np.random.default_rng(0).random((60, 3)), columns=["dog", "cat", "animal"]
    )
    scores.iloc[:20] = scores.iloc[:20].round()  # The first chunks look like label sets.
    run = cli(
        *REPAIR, "--objective", objective, files=RULES | {"s.csv": scores.to_csv(index=False)}
    )
    expected = cpmlc.repair(scores, RULES["pets.rules"], objective)
    assert (pd.read_csv("out.csv") == expected.relevant).all(axis=None)
    assert run.facts["total_cost"] == pytest.approx(expected.total_cost)
    assert cli(*REPAIR).facts["objective"] == "likelihood"


@pytest.mark.parametrize(
    ("options", "first_row"),
    [
        (["--solver", "cpsat"], "1,0,1"),
        (["--threshold", "0.95"], "0,0,0"),
        (["--threshold", "dog=0.95"], "0,0,0"),
        (["--threshold", "0.95", "--threshold", "Animal=30%"], "0,0,1"),
        (["--threshold", "0.95,0.05,0.5"], "0,1,0"),
        (["--threshold", "t.csv"], "0,0,0"),
        (["--threshold", "t.json"], "0,0,0"),
        (["--weights", "animal=10"], "0,0,0"),
        (["--weights-on", "10"], "0,0,0"),
        (["--weights-off", "dog=0.1"], "0,0,0"),
        (["--weights", "animal=10", "--weights-on", "cat=2"], "0,0,0"),
        (["--weights", "10", "--weights-off", "1"], "0,0,0"),
        (["--weights-off", "10"], "1,0,1"),
        (["--fixed", "animal"], "0,0,0"),
        (["--fixed", "f.csv"], "0,0,0"),
        (["--fixed", "g.csv"], "0,0,0"),
    ],
)
def test_controls(cli, options, first_row):
    files = {
        "t_csv": "label,threshold\ndog,0.95\ncat,0.5\n",
        "t_json": '{"dog": 0.95, "cat": 0.5}',
        "f_csv": "id,animal\n009,0\n008,\n007,yes\n",
        "g_csv": "id,label\n007,animal\n",
    }
    assert repaired(cli, *options, **files)[0] == first_row


def test_missing_scores_are_free_unless_zero(cli):
    scores = "id,dog,cat,animal\n1,0.6,0.1,\n"
    assert repaired(cli, scores=scores) == ["1,0,1"]
    assert cli(*REPAIR).facts["changes_on_missing"] == 1
    assert repaired(cli, "--missing", "zero", scores=scores) == ["0,0,0"]


def test_logits_need_their_option(cli):
    scores = "id,dog,cat,animal\n1,0.5,0.1,1.00001\n2,2.5,-3,-0.5\n"
    run = cli(*REPAIR, files=RULES | {"s.csv": scores})
    assert run.status == 2
    assert "s.csv, line 3, column 'dog': 2.5 is not a probability" in run.err
    assert "--logits" in run.err
    assert repaired(cli, "--logits", scores=scores) == ["1,0,1", "1,0,1"]


def test_derived_labels(cli):
    scores = "id,dog,cat\n1,0.9,0.2\n"
    assert "--derive" in cli(*REPAIR, files=RULES | {"s.csv": scores}).err
    assert repaired(cli, "--derive", scores=scores) == ["1,0"]
    assert repaired(cli, "--derive", "--add-derived", scores=scores) == ["1,0,1"]


def test_hierarchy_options_and_several_rule_files(cli):
    files = {"tree.paths": "animal > dog\nanimal > cat\n", "more.rules": "not cat\n"}
    files["s.csv"] = "dog,cat,animal\n0.7,0.8,0.9\n0.2,0.3,0.99\n"
    command = ("repair", "s.csv", "-o", "out.csv", "--rules", "tree.paths")
    for options, rows in [
        ([], "1,1,1 0,0,1"),
        (["--exclusive-siblings"], "0,1,1 0,0,1"),
        (["--parent-needs-child"], "1,1,1 0,1,1"),
        (["--parent-needs-child", "--rules", "more.rules"], "1,0,1 1,0,1"),
    ]:
        assert cli(*command, *options, files=files).status == 0
        assert Path("out.csv").read_text().split()[1:] == rows.split()


def test_numbered_clauses_take_the_names_of_the_columns(cli):
    files = {"r.cnf": "p cnf 3 1\n-1 3 0\n", "s.csv": SCORES}
    run = cli("repair", "s.csv", "--rules", "r.cnf", "--report", "why.txt", files=files)
    assert "its columns in order: dog, cat, animal" in run.out
    assert "animal was turned on, because dog is on" in Path("why.txt").read_text()


def test_rows_that_cannot_be_repaired_are_named_and_kept(cli):
    run = cli(*REPAIR, "--fixed", "dog,animal", files=RULES | {"s.csv": SCORES})
    assert (run.status, run.err) == (1, "")
    assert run.facts["unrepaired_rows"] == [
        {"row": 0, "line": 2, "id": "007", "status": "infeasible"}
    ]
    assert "007,1,0,0" in Path("out.csv").read_text()


def test_statuses_under_a_time_limit_agree_with_the_output(cli):
    run = cli(*REPAIR, "--time-limit", 0, "--solver", "cpsat", files=RULES | {"s.csv": SCORES})
    broken = cli("check", "out.csv", "--rules", "pets.rules", "--json").facts["broken"]
    assert run.facts["statuses"]["unknown"] == broken
    assert run.status == (broken > 0)


def test_explanations_cite_rules_and_lines(cli, small_chunks):
    scores = SCORES + "".join(f"{n},0.1,0.1,0.1\n" for n in range(40)) + "last,0.9,0.1,0.4\n"
    repaired(cli, "--report", "why.txt", scores=scores)
    text = Path("why.txt").read_text()
    assert "s.csv, line 45 (last)\nRow 43 was repaired" in text
    assert "dog -> animal  (pets.rules:1)" in text
    repaired(cli, "--report", "why.csv", scores=scores)
    changes = pd.read_csv("why.csv", dtype=str)[["id", "label", "turned", "because"]]
    assert changes.to_numpy().tolist()[1:] == [
        ["008", "dog", "off", "cat"],
        ["last", "animal", "on", "dog"],
    ]


def test_rankings_and_preferences_keep_their_form(cli):
    files = {"r.rules": "B -> C", "s.csv": "id,ranking\n1,AB|CD\n2,DC|BA\n"}
    command = ("repair", "s.csv", "--rules", "r.rules", "-o", "out.csv", "--json")
    assert cli(*command, files=files).facts["total_cost"] == 1
    assert Path("out.csv").read_text().split()[1:] in (
        ["1,A|BCD", "2,DC|BA"],
        ["1,ABC|D", "2,DC|BA"],
    )
    assert "line 3" in cli(*command, files={"s.csv": "id,ranking\n1,AB|CD\n2,DC|BX\n"}).err
    files["s.csv"] = "id,C>B,B>|,C>|\n1,0,1,0\n2,0,0,1\n"
    for objective in ("ps", "nls"):
        run = cli(*command, "--objective", objective, files=files)
        written = pd.read_csv("out.csv")
        assert (run.facts["repaired"], list(written)) == (1, ["id", "C>B", "B>|", "C>|"])
        assert written.iloc[1].tolist() == [2, 0, 0, 1]
        assert (
            cli("verify", "s.csv", "out.csv", "--rules", "r.rules", "--objective", objective).status
            == 0
        )


def test_scores_can_be_written_as_rankings(cli):
    assert repaired(cli, "--rankings")[0] == "dog animal | cat"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--threshold", "dgo=0.3"], "Did you mean 'dog'"),
        (["--threshold", "absent.csv"], "an existing file"),
        (["--threshold", "0,3"], "Decimals take a point"),
        (["--threshold", "1.5"], "between 0 and 1"),
        (["--fixed", "dgo"], "Did you mean 'dog'"),
        (["--objective", "ps"], "needs Preferences"),
        (["--objective", "nls", "--weights", "2"], "weights"),
        (["--labels", "dog,cta"], "Did you mean 'cat'"),
        (["--report", "out.csv"], "also another output"),
        (["-o", "s.csv"], "also an input"),
        (["-o", "no/out.csv"], "there is no folder"),
        (["-o", "out.xls"], "not written"),
    ],
)
def test_bad_options_are_named(cli, options, message):
    run = cli(*REPAIR, *options, files=RULES | {"s.csv": SCORES})
    assert (run.status, run.facts["status"]) == (2, "error")
    assert message in run.err
    assert sorted(path.name for path in Path().iterdir()) == ["pets.rules", "s.csv"]


def test_label_sets_are_refused_an_objective_that_needs_scores(cli):
    files = RULES | {"s.csv": "dog,cat,animal\n1,0,0\n"}
    assert cli(*REPAIR, files=files).facts["objective"] == "flips"
    assert "Use 'flips'" in cli(*REPAIR, "--objective", "likelihood").err


def test_contradictory_rules_are_the_answer_no(cli):
    run = cli(*REPAIR, files={"pets.rules": "dog\ncat\ndog -> animal\nnot animal", "s.csv": SCORES})
    assert (run.status, run.facts["status"]) == (1, "infeasible")
    assert sorted(run.facts["conflict"]) == ["dog", "dog -> animal", "not animal"]
    assert not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("objective", "cost"), [("likelihood", 135.6647), ("nls", 287), ("flips", 218)]
)
def test_the_ecg_case(cli, shared, objective, cost):
    scores, rules = shared / "cases/ecg_test_scores.csv.gz", shared / "cases/ecg.rules"
    facts = cli("repair", scores, "--rules", rules, "--objective", objective, "--json").facts
    assert (facts["rows"], facts["repaired"], len(facts["labels"])) == (2203, 210, 71)
    assert facts["total_cost"] == pytest.approx(cost, abs=1e-4)


def test_most_specific_leaves_out_what_is_implied(cli):
    assert repaired(cli, "--most-specific") == ["1,0,0", "0,1,1", "0,0,0"]
    assert "does not go with rankings" in cli(*REPAIR, "--most-specific", "--rankings").err
    rules = "pug -> dog\ndog -> animal"
    tags = "id,tags\n1,animal|pug\n2,animal\n"
    assert repaired(cli, "--most-specific", "--derive", scores=tags, pets_rules=rules) == [
        "pug",
        "animal",
    ]


@pytest.mark.parametrize(
    "scores",
    [
        "id,colour_red,colour_blue,big\n1,0.9,0.6,0.7\n",
        "id,Colour Red, COLOUR_blue,big\n1,0.9,0.6,0.7\n",
        "id,label,score\n1,colour_red,0.9\n1,Colour_blue,0.6\n1,big,0.7\n",
        "id,tags\n1,colour_red|big\n2,colour_blue|big\n",
    ],
)
def test_a_pattern_finds_its_labels_in_any_table(cli, scores):
    rules = "exactly 1 of (colour_*)\n2 * big + colour_* >= 3"
    run = cli(*REPAIR, files={"pets.rules": rules, "s.csv": scores})
    assert (run.status, run.facts["unknown_labels"]) == (0, [])
    assert run.facts["turned_off"] == (0 if "tags" in scores else 1)
