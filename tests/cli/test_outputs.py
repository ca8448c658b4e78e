"""No output replaces an input or another output, and each can go to standard output."""

import io
import json
import os
from pathlib import Path

import pandas as pd
import pytest

import cpmlc

FILES = {
    "pets.rules": "dog -> animal\n",
    "pets.edges": "dog,animal\n",
    "pets.cnf": "p cnf 2 1\n-1 2 0\n",
    "names.txt": "dog\nanimal\n",
    "relations.txt": "is_a\n",
    "scores.csv": "id,dog,animal\na,0.9,0.4\nb,0.1,0.2\n",
    "sets.csv": "id,dog,animal\na,1,1\nb,0,0\n",
    "fixed.csv": "id,dog\na,1\nb,0\n",
    "values.csv": "label,value\ndog,0.3\nanimal,0.6\n",
    "cases.csv": "id,well,ill\na,.9,.1\nb,.2,.8\n",
    "facts.csv": "id,truth,site,weight\na,well,x,1\nb,ill,x,2\n",
    "model.toml": 'classes = ["well", "ill"]\n',
    "joint.toml": 'rules = ["pets.rules"]\n',
    "data.arff": "@relation r\n@attribute dog {0,1}\n@attribute animal {0,1}\n@data\n1,1\n0,1\n",
    "data.xml": '<labels><label name="dog"/><label name="animal"/></labels>',
}
REPAIR = "repair scores.csv --rules pets.rules"
TRUTH = "--truth facts.csv:truth"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def run(cli):
    """Run a command line among the files, and a rule that was solved on them."""
    assert cli("solve", "model.toml", "cases.csv", "-o", "rule.json", files=FILES).status == 0
    return lambda line: cli(*line.split())


@pytest.fixture
def refused(run):
    def check(line, message="is also an input"):
        before, done = contents(), run(line)
        assert (done.status, contents()) == (2, before)
        assert message in done.err

    return check


@pytest.mark.parametrize(
    ("line", "inputs"),
    [
        (f"{REPAIR} --labels names.txt -o", "scores.csv pets.rules names.txt"),
        (f"{REPAIR} --fixed fixed.csv --threshold values.csv --report", "fixed.csv values.csv"),
        (f"{REPAIR} --weights-on values.csv -o", "values.csv"),
        ("repair scores.csv --rules pets.cnf --rule-labels names.txt --report", "names.txt"),
        ("repair scores.csv --rules pets.edges --relations relations.txt -o", "relations.txt"),
        ("check sets.csv --rules pets.rules --labels names.txt --report", "sets.csv names.txt"),
        ("verify scores.csv sets.csv --rules pets.rules -o", "scores.csv sets.csv pets.rules"),
        ("consistent-scores scores.csv --rules pets.edges --labels names.txt -o", "names.txt"),
        ("mine data.arff -o", "data.arff data.xml"),
        (f"solve model.toml cases.csv {TRUTH} -o", "model.toml cases.csv facts.csv"),
        ("solve joint.toml scores.csv --truth sets.csv -o", "pets.rules sets.csv"),
        ("decide rule.json cases.csv --sample-weight facts.csv -o", "rule.json facts.csv"),
    ],
)
def test_no_input_is_replaced(run, refused, line, inputs):
    for name in inputs.split():
        refused(f"{line} {name}")
    assert run(f"{line} elsewhere").status == 0


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_a_file_is_known_under_any_name(refused):
    Path("soft.csv").symlink_to("scores.csv")
    Path("hard.csv").hardlink_to("scores.csv")
    Path("here").symlink_to(".")
    Path("ahead.csv").symlink_to("new.csv")
    for name in ("soft.csv", "hard.csv", "here/scores.csv", Path("scores.csv").absolute()):
        refused(f"{REPAIR} -o {name}")
    refused("repair soft.csv --rules pets.rules -o scores.csv")
    for name in ("new.csv", "here/new.csv", "ahead.csv"):
        refused(f"{REPAIR} -o new.csv --report {name}", "is also another output")


def test_the_parts_of_a_folder_are_inputs(run, refused):
    Path("parts").mkdir()
    pd.read_csv("scores.csv").to_parquet("parts/part.0.parquet")
    refused("repair parts --rules pets.rules -o parts")
    refused("repair parts --rules pets.rules -o parts/part.0.parquet")
    refused("repair parts/part.0.parquet --rules pets.rules -o parts")
    for _ in range(2):  # An earlier output may be replaced.
        assert run("repair parts --rules pets.rules -o out --report parts/why.txt").status == 0


def test_a_device_may_take_several_outputs(run):
    assert run(f"{REPAIR} -o {os.devnull} --report {os.devnull}").status == 0


@pytest.mark.parametrize(
    "line",
    [
        f"{REPAIR} -o",
        f"{REPAIR} --report",
        "check sets.csv --rules pets.rules -o",
        "verify scores.csv sets.csv --rules pets.rules -o",
        "verify scores.csv sets.csv --rules pets.rules --report",
        "consistent-scores scores.csv --rules pets.edges -o",
        "mine sets.csv -o",
        "solve model.toml cases.csv -o",
        "decide rule.json cases.csv -o",
    ],
)
def test_an_output_can_be_piped(run, line):
    to_file, piped = run(f"{line} out"), run(f"{line} -")
    assert (piped.status, piped.out) == (0, Path("out").read_text())
    assert piped.err.splitlines() == [x for x in to_file.out.splitlines() if x != "Wrote out."]
    assert not Path("-").exists()


def test_a_pipe_gets_text_and_nothing_else(run, refused):
    Path("parts").mkdir()
    pd.read_csv("scores.csv").to_parquet("parts/a.parquet")
    piped = run("repair parts --rules pets.rules -o - --json")
    assert pd.read_csv(io.StringIO(piped.out)).equals(pd.read_csv("sets.csv"))
    assert json.loads(piped.err)["repaired"] == 1
    for line in ("repair absent.csv --rules pets.rules", "repair scores.csv --jobs many"):
        failed = run(f"{line} -o - --json")
        assert (failed.status, failed.out, '"status": "error"' in failed.err) == (2, "", True)
    refused(f"{REPAIR} -o - --report -", "Standard output is also another output")
    assert cpmlc.RuleSet(run("models digits -o -").out)
