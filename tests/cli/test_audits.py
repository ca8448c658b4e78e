"""cpmlc check, verify, mine and consistent-scores."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cpmlc

RULES = {"pets.rules": "dog -> animal\ncat excludes dog\n"}
TREE = {"tree.edges": "dog,animal\ncat,animal\nanimal,thing\n"}
SCORES = "id,dog,cat,animal\na,0.9,0.1,0.4\nb,0.6,0.8,0.9\nc,0.1,0.2,0.3\n"
CHECK = ("check", "y.csv", "--rules", "pets.rules", "--json")
VERIFY = ("verify", "s.csv", "c.csv", "--rules", "pets.rules", "--json")


def test_rules_alone(cli):
    run = cli(
        "check",
        "--rules",
        "r.rules",
        "--json",
        files={"r.rules": "a -> b\na excludes b\nnot a or b"},
    )
    assert run.status == 0
    assert list(run.facts["never_on"]) == ["a"]
    assert run.facts["redundant"] == {"not a or b": ["a -> b"]}
    run = cli("check", "--rules", "r.rules", "--json", files={"r.rules": "a\nc\nnot a"})
    assert (run.status, run.facts["conflict"]) == (1, ["a", "not a"])


def test_rows_are_reported_by_rule_and_by_line_with_their_fix(cli):
    files = RULES | {"y.csv": "id,dog,cat,animal\na,1,1,0\nb,1,0,\nc,,,\nd,0,1,0\n"}
    run = cli(*CHECK, "-o", "fixed.csv", "--report", "rows.csv", files=files)
    assert (run.status, run.facts["broken"], run.facts["fix_changes"]) == (1, 1, 1)
    assert run.facts["by_rule"] == {"dog -> animal": 1, "cat excludes dog": 1}
    assert pd.read_csv("rows.csv")[["line", "id", "turn_off"]].to_numpy().tolist() == [
        [2, "a", "dog"]
    ]
    assert Path("fixed.csv").read_text().split()[1:] == ["a,0,1,0", "b,1,0,", "c,,,", "d,0,1,0"]
    assert cli("check", "fixed.csv", "--rules", "pets.rules").status == 0
    assert cli(*CHECK, "--missing", "zero").facts["broken"] == 2


def test_a_row_that_no_completion_saves_is_invalid(cli):
    files = {"pets.rules": "a -> b\nb -> c", "y.csv": "a,b,c\n1,,0\n"}
    run = cli(*CHECK, files=files)
    assert (run.status, run.facts["invalid"], run.facts["broken"]) == (1, 1, 0)


@pytest.mark.parametrize(
    ("text", "broken"),
    [
        ("id,labels\n1,dog\n2,dog|animal\n3,\n", 1),
        ("id,label\n1,dog\n2,dog\n2,animal\n", 1),
        ("id,label,value\n1,dog,1\n2,dog,1\n2,animal,0\n", 1),
        ("ranking\ndog | cat animal\n", 1),
        ("id,dog,cat,animal\n", 0),
    ],
)
def test_check_takes_every_shape(cli, text, broken):
    assert cli(*CHECK, files=RULES | {"y.csv": text}).facts["broken"] == broken


def test_check_in_chunks_equals_one_call(cli, small_chunks):
    y = pd.DataFrame(
        np.random.default_rng(0).integers(0, 2, (150, 3)), columns=["dog", "cat", "animal"]
    )
    run = cli(*CHECK, "--report", "rows.csv", files=RULES | {"y.csv": y.to_csv()})
    expected = cpmlc.check_labels(y, RULES["pets.rules"])
    assert run.facts["by_rule"] == expected.by_rule
    assert pd.read_csv("rows.csv")["row"].tolist() == np.flatnonzero(expected.broken).tolist()


def test_check_refuses_scores(cli):
    assert (
        "line 2, column 'dog': 0.9 is not 0 or 1"
        in cli(*CHECK, files=RULES | {"y.csv": SCORES}).err
    )


@pytest.mark.parametrize(
    "candidate",
    [
        "id,dog,cat,animal\na,0,0,0\nb,1,1,1\nc,0,0,0\n",
        "animal,name_id,cat,dog\n0,c,0,0\n0,a,0,0\n1,b,1,1\n",
        "0,0,0\n1,1,1\n0,0,0\n",
        ",0,1,2\n0,0,0,0\n1,1,1,1\n2,0,0,0\n",
        "id,labels\nb,dog|cat|animal\na,\nc,\n",
        "id,label\nb,dog\nb,cat\nb,animal\n",
    ],
)
def test_verify_finds_the_costlier_and_the_invalid_row(cli, small_chunks, candidate):
    files = RULES | {"s.csv": SCORES, "c.csv": candidate}
    run = cli(*VERIFY, "-o", "better.csv", "--report", "rows.csv", files=files)
    assert (run.status, run.facts["optimal"], run.facts["invalid"]) == (1, 1, 1)
    assert run.facts["total_gap"] == pytest.approx(np.log(9 / 1.5))
    assert [row["id"] for row in run.facts["worst"]] == ["b", "a"]
    assert pd.read_csv("rows.csv")["optimal"].tolist() == [False, False, True]
    assert cli("verify", "s.csv", "better.csv", "--rules", "pets.rules").status == 0


@pytest.mark.parametrize("scores", ["id,dog\na,0.9\n", "a,dog,0.9\n", "id,labels\na,dog\n"])
def test_verify_accepts_a_repair_with_derived_labels(cli, scores):
    for options in ([], ["--add-derived"]):
        cli(
            "repair",
            "s.csv",
            "--rules",
            *TREE,
            "-o",
            "c.csv",
            *options,
            files=TREE | {"s.csv": scores},
        )
        assert cli("verify", "s.csv", "c.csv", "--rules", *TREE).status == 0


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        ("dog,cat,animal\n1,0,1\n", "fewer than s.csv"),
        ("dog,cat,animal\n" + "1,0,1\n" * 4, "more than s.csv"),
        ("id,dog,cat,animal\na,1,0,1\nb,1,0,1\nx,1,0,1\n", "no row with the identifier 'c'"),
        ("id,dog,cat,animal\nb,1,0,1\na,1,0,1\na,1,0,1\nc,1,0,1\n", "occurs twice"),
        ("id,label\nx,dog\n", "shares no identifier with s.csv"),
        ("dog,cat\n1,0\n1,0\n1,0\n", "lacks the labels animal"),
        ("dog,cat,animal\n1,0,1\n1,,1\n1,0,1\n", "line 3, column 'cat': the cell is blank"),
        ("id,labels\na,dog|aminal\n", "Did you mean 'animal'"),
    ],
)
def test_a_candidate_that_does_not_match_is_refused(cli, candidate, message):
    run = cli(*VERIFY, files=RULES | {"s.csv": SCORES, "c.csv": candidate})
    assert run.status == 2
    assert message in run.err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("y.csv", "id,category,dog,animal\n0,x,1,1\n1,y,1,1\n2,x,0,1\n3,x,0,0\n4,y,,0\n"),
        ("y.csv", "id,text,y\n0,a b,dog|animal\n1,c d,dog|animal\n2,e f,animal\n3,g,\n"),
        (
            "y.arff",
            "@relation 'r: -C 2'\n@attribute dog {0,1}\n@attribute animal {0,1}\n"
            "@attribute x real\n@data\n1,1,0\n1,1,0\n0,1,0\n0,0,0\n",
        ),
    ],
)
def test_mined_rules_are_written_with_their_statistics(cli, name, text):
    run = cli("mine", name, "--min-support", 0.5, "-o", "m.rules", "--json", files={name: text})
    assert (run.facts["rows"], run.facts["rules"], run.facts["labels"]) == (4, 1, ["dog", "animal"])
    assert Path("m.rules").read_text().startswith("dog -> animal  # support 0.5000")


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("id,dog,animal,x\n1,.75,.25,.50\n", [], "id,dog,animal,x\n1,0.5,0.5,.50\n"),
        ("id;dog;animal\n1;0,75;0,25\n", [], "id;dog;animal\n1;0,5;0,5\n"),
        ("dog,animal\n3,\n", ["--add-derived"], "dog,animal,cat,thing\n3,3,0,3\n"),
        ("a,dog,.7\na,animal,.1\n", ["--digits", 2], "a,dog,0.4\na,animal,0.4\na,thing,0.4\n"),
    ],
)
def test_consistent_scores_keep_the_shape(cli, text, options, expected):
    files = TREE | {"s.csv": text}
    run = cli("consistent-scores", "s.csv", "--rules", *TREE, "-o", "o.csv", *options, files=files)
    assert run.status == 0, run.err
    assert Path("o.csv").read_text() == expected


def test_the_ecg_truth_has_forty_broken_rows(cli, shared):
    truth, rules = shared / "cases/ecg_test_truth.csv.gz", shared / "cases/ecg.rules"
    assert cli("check", truth, "--rules", rules, "--json").facts["broken"] == 40


def test_audioset_has_13243_rows_that_break_an_edge(cli, shared):
    data = np.load(shared / "data/audioset/eval_truth_and_hard_predictions.npz")
    pd.DataFrame(data["y_true"], columns=data["names"]).to_parquet("y.parquet")
    run = cli("check", "y.parquet", "--rules", shared / "data/audioset/ontology.json", "--json")
    assert (run.status, run.facts["rows"], run.facts["broken"]) == (1, 20_371, 13_243)


@pytest.mark.parametrize("name", ["pred_1.tsv", "pred_2.tsv"])
def test_cafa_scores_come_out_consistent(cli, shared, name):
    ontology = shared / "data/cafa/IDPO_disorder_function.obo"
    cli(
        "consistent-scores",
        shared / "data/cafa" / name,
        "--rules",
        ontology,
        "-o",
        "o.tsv",
        "--digits",
        3,
    )
    scores = (
        pd.read_csv("o.tsv", sep="\t", header=None).pivot(index=0, columns=1, values=2).fillna(0)
    )
    bound = cpmlc.RuleSet.read(ontology).bind()
    scores = scores.reindex(columns=bound.labels, fill_value=0).to_numpy()
    assert all(bound.valid(scores >= cut).all() for cut in np.unique(scores))
