"""The flags that say how to read a taxonomy, and which values are unknown."""

from pathlib import Path

import pytest

SCORES = "id,dog,animal\na,0.9,0.4\n"


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("t.csv", "source,target\nanimal,dog\n", "--child target --parent source"),
        ("t.csv", "animal,dog\n", "--child 1 --parent 0"),
        ("t.csv", "Reich;Art\nanimal;dog\n", "--levels Reich,Art"),
        ("t.csv", "nr,up,wort\n1,-1,animal\n2,1,dog\n", "--child nr --parent up --name wort"),
        ("t.json", '{"w": "animal", "k": [{"w": "dog"}]}', "--name w --children k"),
    ],
)
def test_flags_say_what_a_taxonomy_does_not(cli, name, text, flags):
    line = f"repair s.csv --rules {name} --unknown -1 -o out.csv {flags}"
    assert cli(*line.split(), files={name: text, "s.csv": SCORES}).status == 0
    assert Path("out.csv").read_text() == "id,dog,animal\na,1,1\n"


def test_a_refusal_names_the_flags(cli):
    run = cli("check", "--rules", "t.csv", files={"t.csv": "source,target\nanimal,dog\n"})
    assert run.status == 2
    assert "--child and --parent, or --levels" in run.err


@pytest.mark.parametrize(("cell", "word"), [("-1", "-1"), ("-1.0", "-1"), ("Unsure", "unsure")])
def test_a_named_value_is_unknown(cli, cell, word):
    files = {"y.csv": f"id,dog,animal\na,1,{cell}\nb,1,0\nc,0,1\n", "r.rules": "dog -> animal"}
    assert cli("check", "y.csv", "--rules", "r.rules", files=files).status == 2
    facts = cli("check", "y.csv", "--rules", "r.rules", "--unknown", word, "--json").facts
    assert (facts["rows"], facts["invalid"], facts["first_rows"][0]["id"]) == (3, 1, "b")
