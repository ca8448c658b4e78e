"""Scores that come with their names are read by name, and keep what stands beside them."""

import json
from pathlib import Path

import pandas as pd
import pytest

RULES = {"pets.rules": "dog -> animal\ncat excludes dog\n"}
OBO = {"go.obo": "[Term]\nid: GO:1\n\n[Term]\nid: GO:2\nis_a: GO:1\n\n[Term]\nid: GO:3\n"}
RANKED = {
    "s.txt": (
        "__label__dog 0.9 __label__cat 0.6\n\n__label__cat 0.7 __label__dog 0.2\n",
        "__label__dog 1 __label__cat 0 __label__animal 1\n\n__label__cat 1 __label__dog 0\n",
    ),
    "s.jsonl": (
        '{"n": 1, "labels": ["dog", "cat"], "scores": [0.9, 0.6]}\n'
        '{"n": 2, "labels": ["cat", "dog"], "scores": [0.7, 0.2]}\n',
        '{"n": 1, "labels": ["dog", "cat", "animal"], "scores": [1, 0, 1]}\n'
        '{"n": 2, "labels": ["cat", "dog"], "scores": [1, 0]}\n',
    ),
    "s.tsv": (
        "labels\tscores\ndog|cat\t.9|.6\ncat\t.7\n",
        "labels\tscores\ndog|cat|animal\t1|0|1\ncat\t1\n",
    ),
    "s.csv": (
        "id,label_1,score_1,label_2,score_2\na,dog,.9,cat,.6\nb,cat,.7,,\n",
        'id,scores\na,"{""dog"": 1, ""cat"": 0, ""animal"": 1}"\nb,"{""cat"": 1}"\n',
    ),
    "train.txt": (
        '__label__dog __label__cat __label__animal it says "woof", twice\n__label__cat purr\n',
        '__label__cat __label__animal it says "woof", twice\n__label__cat purr\n',
    ),
}


def written(cli, command, name, text, *options, rules=RULES):
    output, files = f"out.{name}", rules | ({name: text} if text else {})
    run = cli(command, name, "--rules", *rules, "-o", output, *options, files=files)
    assert run.status == 0, run.err
    return Path(output).read_text(errors="replace")


@pytest.mark.parametrize("name", RANKED)
def test_a_repair_goes_by_name_and_is_read_back(cli, name):
    text, expected = RANKED[name]
    found = written(cli, "repair", name, text, *["--fixed", "cat"] * (name == "train.txt"))
    assert found == expected
    assert cli("verify", name, f"out.{name}", "--rules", *RULES).status == 0


@pytest.mark.parametrize("name", ["s.jsonl", "s.tsv", "s.csv"])
def test_decisions_go_by_name(cli, name):
    files = {"m.toml": "classes = ['dog', 'cat', 'fox']", name: RANKED[name][0]}
    assert cli("solve", "m.toml", name, "-o", "r.json", files=files).status == 0
    assert cli("decide", "r.json", name, "-o", "d.csv").status == 0
    assert pd.read_csv("d.csv")["decision"].tolist() == ["dog", "cat"]


def test_lists_of_unequal_length_are_refused_by_line(cli):
    text = RANKED["s.jsonl"][0] + '{"n": 3, "labels": ["cat"], "scores": [0.7, 0.2]}\n'
    run = cli("repair", "s.jsonl", "--rules", *RULES, files=RULES | {"s.jsonl": text})
    assert "line 3: 1 labels stand beside 2 scores" in run.err


def test_parallel_lists_stay_nested_in_parquet(cli):
    pd.DataFrame({"labels": [["cat", "dog"]], "scores": [[0.6, 0.9]]}).to_parquet("s.parquet")
    written(cli, "repair", "s.parquet", None)
    row = pd.read_parquet("out.s.parquet").iloc[0]
    assert dict(zip(row.labels, row.scores, strict=True)) == {"cat": 0, "dog": 1, "animal": 1}


@pytest.mark.parametrize("name", ["s.jsonl", "s.parquet"])
@pytest.mark.parametrize(
    ("rule", "added"), [("dog -> animal", {"label": "animal"}), ('"u:1" -> "u:3"', {"uri": "u:3"})]
)
def test_records_keep_their_other_keys_and_may_go_by_any(cli, name, rule, added):
    frame = pd.DataFrame({"results": [[{"uri": "u:1", "label": "dog", "score": 0.9}]]})
    frame.to_json("s.jsonl", orient="records", lines=True)
    frame.to_parquet("s.parquet")
    text = written(cli, "repair", name, None, rules={"r.rules": rule})
    row = json.loads(text) if name == "s.jsonl" else pd.read_parquet(f"out.{name}").iloc[0]
    items = [{key: value for key, value in item.items() if value} for item in row["results"]]
    assert items == [{"uri": "u:1", "label": "dog", "score": 1}, added | {"score": 1}]


@pytest.mark.parametrize(
    ("lines", "added"),
    [
        ("0,3,Canis,dog,.9\n", "0,3,Canis,animal,1"),
        ("0,3,Canis,dog,.9\n3,6,Canis,dog,.2\n6,9,Felis,cat,.7\n", "0,3,,animal,1"),
        ("0,3,Felis,cat,.1\n0,3,Canis,dog,.9\n", "0,3,,animal,1"),
    ],
)
def test_a_new_line_has_the_cells_that_describe_its_row(cli, lines, added):
    text = written(cli, "repair", "s.csv", "Start,End,Latin,Name,Confidence\n" + lines)
    assert added in text.splitlines()


def test_a_cafa_submission_holds_no_zero(cli):
    lines = "T1\tGO:2\t0.5\nT1\tGO:3\t0.004\nT2\tGO:3\t0\n"
    fitted = written(cli, "consistent-scores", "s.tsv", lines, "--digits", 2, rules=OBO)
    assert fitted == "T1\tGO:2\t0.5\nT1\tGO:1\t0.5\n"
    older = f"AUTHOR me\nMODEL 1\n{lines}END\n"
    fitted = written(cli, "consistent-scores", "s.tsv", older, "--digits", 2, rules=OBO)
    assert fitted.splitlines()[2:] == ["T1\tGO:2\t0.50", "T1\tGO:1\t0.50", "END"]
    repaired = written(cli, "repair", "s.tsv", lines.replace("0.5", "0.9"), rules=OBO)
    assert repaired == "T1\tGO:2\t1\nT1\tGO:1\t1\n"
