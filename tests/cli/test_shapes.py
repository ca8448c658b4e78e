"""Every shape is recognised, read alike, and written back as it came."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import cpmlc

RULES = {"pets.rules": "dog -> animal\ncat excludes dog\n"}
TREE = {"tree.edges": "dog,animal\ncat,animal\nanimal,thing\n"}


def repaired(cli, name, text, *options, rules=RULES):
    output = "out" + Path(name).suffix
    run = cli("repair", name, "--rules", *rules, "-o", output, *options, files=rules | {name: text})
    assert run.status == 0, run.err
    return Path(output).read_text()


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        # Wide.
        ("s.csv", ",Animal , DOG,cat\n0,.4,.9,.1\n", ",Animal , DOG,cat\n0,1,1,0\n"),
        (
            "s.csv",
            "id;dog;cat;animal;kg\n1;0,9;10 %;0,4;2,5\n",
            "id;dog;cat;animal;kg\n1;1;0;1;2,5\n",
        ),
        (
            "s.csv",
            "id,dog,cat,animal\n0,no,TRUE,1.0\n1,yes,F,Y\n",
            "id,dog,cat,animal\n0,0,1,1\n1,1,0,1\n",
        ),
        (
            "s.csv",
            "dog,cat,animal,fish,seen,weight\n.9,.1,.4,.7,1,.5\n",
            "dog,cat,animal,fish,seen,weight\n1,0,1,1,1,.5\n",
        ),
        ("s.csv", "id,dog,cat,animal\n", "id,dog,cat,animal\n"),
        (
            "s.tsv",
            'n\tdog\tcat\tanimal\n"a\nb"\t.9\t.1\t.4\n',
            'n\tdog\tcat\tanimal\n"a\nb"\t1\t0\t1\n',
        ),
        (
            "s.jsonl",
            '{"id": "01", "dog": 0.9, "cat": null, "animal": 0.4, "m": {"a": [1]}}\n',
            '{"id": "01", "dog": 1, "cat": 0, "animal": 1, "m": {"a": [1]}}\n',
        ),
        # Long.
        (
            "s.csv",
            "id,label,score\n01,dog,.9\n02,cat,.8\n01,cat,.6\n02,animal,.1\n",
            "id,label,score\n01,dog,1\n02,cat,1\n01,cat,0\n01,animal,1\n02,animal,0\n",
        ),
        (
            "s.csv",
            "prob,class,image,by\n.9,Dog,a,me\n.2,cat,a,me\n",
            "prob,class,image,by\n1,Dog,a,me\n0,cat,a,me\n1,animal,a,me\n",
        ),
        ("s.csv", "1,dog,.9\n1,animal,.4\n2,cat,.3\n", "1,dog,1\n1,animal,1\n2,cat,0\n"),
        ("s.txt", "a  dog\t.2\na dog .9\na cat .6\n", "a dog 1\na cat 0\na animal 1\n"),
        ("s.tsv", "a\tdog\na\tcat\nb\tanimal\n", "a\tcat\nb\tanimal\n"),
        ("s.csv", "id,label,score\n", "id,label,score\n"),
        (
            "s.jsonl",
            '{"id": 1, "label": "dog", "score": 0.9}\n',
            '{"id": 1, "label": "dog", "score": 1}\n{"id": 1, "label": "animal", "score": 1}\n',
        ),
        # Lists.
        (
            "s.csv",
            "id,labels\n1,dog|cat\n2,\n3, animal | dog\n",
            "id,labels\n1,cat\n2,\n3, animal | dog\n",
        ),
        ("s.csv", 'id,x\n1,"dog, cat, fish"\n2,animal\n', 'id,x\n1,"cat, fish"\n2,animal\n'),
        ("s.csv", "image,tags\n1,dog cat fish\n2,animal\n", "image,tags\n1,cat fish\n2,animal\n"),
        ("s.csv", 'labels\ndog|cat\n""\nanimal\n', 'labels\ncat\n""\nanimal\n'),
        ("s.txt", "cat\ndog|cat\nanimal\n", "cat\ncat\nanimal\n"),
        (
            "s.csv",
            "id,y\n1,['dog' 'cat']\n2,[]\n3,['animal']\n",
            'id,y\n1,"[""cat""]"\n2,[]\n3,[\'animal\']\n',
        ),
        ("s.jsonl", '["dog", "cat"]\n[]\n["animal"]\n', '["cat"]\n[]\n["animal"]\n'),
        (
            "s.jsonl",
            '{"id": 1, "y": {"dog": 0.9, "cat": 0.6}}\n',
            '{"id": 1, "y": {"dog": 1, "cat": 0, "animal": 1}}\n',
        ),
        (
            "s.jsonl",
            '{"dog": 0.9, "cat": 0.6}\n{"cat": 0.7}\n',
            '{"dog": 1, "cat": 0, "animal": 1}\n{"cat": 1}\n',
        ),
        (
            "s.jsonl",
            '[{"label": "dog", "score": 0.9}]\n[]\n',
            '[{"label": "dog", "score": 1}, {"label": "animal", "score": 1}]\n[]\n',
        ),
    ],
)
def test_the_output_keeps_the_shape(cli, name, text, expected):
    assert repaired(cli, name, text) == expected


def test_values_without_names_take_them_from_the_option(cli):
    names = ("--labels", "dog,cat,animal")
    assert repaired(cli, "s.csv", ".9,.1,.4\n.1,.1,.1\n", *names) == "1,0,1\n0,0,0\n"
    assert repaired(cli, "s.csv", "7,.9,.1,.4\n8,.1,.1,.1\n", *names) == "7,1,0,1\n8,0,0,0\n"
    assert repaired(cli, "s.csv", "0,1,2\n.9,.1,.4\n", *names) == "0,1,2\n1,0,1\n"
    assert repaired(cli, "s.jsonl", "[0.9, 0.1, 0.4]\n", *names) == "[1, 0, 1]\n"
    assert (
        repaired(cli, "s.csv", "a,b,c\n.9,.1,.4\n", "--columns", "a,b,c", *names)
        == "a,b,c\n1,0,1\n"
    )
    np.save("s.npy", np.array([[0.9, 0.1, 0.4]], np.float32))
    assert "--labels" in cli("repair", "s.npy", "--rules", *RULES).err
    Path("names.txt").write_text("dog\ncat\nanimal\n")
    assert (
        cli("repair", "s.npy", "--rules", *RULES, "--labels", "names.txt", "-o", "o.npy").status
        == 0
    )
    assert np.load("o.npy").tolist() == [[1, 0, 1]]
    cli("repair", "s.npy", "--rules", *RULES, *names, "-o", "o.csv")
    assert Path("o.csv").read_text() == "dog,cat,animal\n1,0,1\n"


@pytest.mark.parametrize("suffix", ["txt", "csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize(
    "text", ["1 dog .9\n1 cat .6\n", '{"dog": 0.9}\n{"cat": 1, "animal": 0}\n']
)
def test_a_repair_in_any_format_is_read_back_as_optimal(cli, text, suffix):
    cli("repair", "s.txt", "--rules", *TREE, "-o", f"o.{suffix}", files=TREE | {"s.txt": text})
    assert cli("verify", "s.txt", f"o.{suffix}", "--rules", *TREE).status == 0


def test_numbered_labels(cli):
    rules = {"r.rules": '"3" -> "12"'}
    assert (
        repaired(cli, "s.csv", "id,3,12\n1,1,1\n2,0,0\n", rules=rules) == "id,3,12\n1,1,1\n2,0,0\n"
    )
    assert repaired(cli, "s.csv", "3,12,.2\n3,3,.9\n", rules=rules) == "3,12,1\n3,3,1\n"
    assert (
        repaired(cli, "s.jsonl", '{"y": [3, 12]}\n{"y": [7]}\n', rules=rules).split("\n")[1]
        == '{"y": [7]}'
    )


def test_ancestors_are_added_to_lists_and_long_tables(cli):
    assert (
        repaired(cli, "s.csv", "id,labels\n1,dog\n", rules=TREE)
        == "id,labels\n1,dog|animal|thing\n"
    )
    assert repaired(cli, "s.csv", "id,dog\n1,0.9\n", rules=TREE) == "id,dog\n1,1\n"
    cafa = "AUTHOR me\nMODEL 1\nKEYWORDS machine learning.\n"
    cafa += "T1 GO:2 0.9\nT1 GO:9 0.7\nT2 GO:3 0.8\nEND\n"
    obo = {"go.obo": "[Term]\nid: GO:1\n\n[Term]\nid: GO:2\nalt_id: GO:3\nis_a: GO:1\n"}
    lines = repaired(cli, "s.txt", cafa, rules=obo).splitlines()
    assert lines[3:] == ["T1 GO:2 1", "T1 GO:9 1", "T1 GO:1 1", "T2 GO:3 1", "T2 GO:1 1", "END"]
    assert lines[:3] == cafa.splitlines()[:3]
    assert cli("repair", "s.txt", "--rules", "go.obo", "--json").facts["unknown_labels"] == ["GO:9"]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_long_tables_in_any_order_equal_the_wide_one(cli, small_chunks, shuffled, suffix):
    random = np.random.default_rng(1)
    wide = pd.DataFrame(random.random((70, 3)), columns=["dog", "cat", "animal"])
    wide = wide.mask(random.random(wide.shape) < 0.2).dropna(how="all").rename_axis("id")
    long = (
        wide.melt(var_name="label", value_name="score", ignore_index=False).dropna().reset_index()
    )
    long = long.sample(frac=1, random_state=0) if shuffled else long.sort_values("id")
    getattr(long.assign(n=range(len(long))), f"to_{suffix}")(f"s.{suffix}", index=False)
    run = cli("repair", f"s.{suffix}", "--rules", *RULES, "-o", "out.csv", "--json", files=RULES)
    expected, written = cpmlc.repair(wide, RULES["pets.rules"]), pd.read_csv("out.csv")
    assert (run.facts["rows"], run.facts["total_cost"]) == (
        len(wide),
        pytest.approx(expected.total_cost),
    )
    assert written["n"].dropna().unique().tolist() == list(range(len(long)))
    found = written.pivot(index="id", columns="label", values="score").fillna(0)
    assert (found[wide.columns] == expected.relevant).all(axis=None)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (pa.array([["dog", "cat"], ["animal"], None]), [["cat"], ["animal"], []]),
        (pa.array([{"dog": 0.9, "cat": 0.6}]), [{"dog": 1, "cat": 0, "animal": 1}]),
        (
            pa.array([{"dog": 0.9}], pa.map_(pa.string(), pa.float32())),
            [[("dog", 1), ("animal", 1)]],
        ),
    ],
)
def test_nested_parquet_cells_stay_nested(cli, cells, expected):
    parquet.write_table(pa.table({"y": cells}), "s.parquet")
    assert cli("repair", "s.parquet", "--rules", *RULES, "-o", "o.parquet", files=RULES).status == 0
    assert parquet.read_table("o.parquet")["y"].to_pylist() == expected


def test_a_folder_of_parquet_files_is_a_table(cli):
    Path("parts").mkdir()
    for part in range(11):
        frame = pd.DataFrame({"id": [part], "dog": 0.9, "cat": 0.1, "animal": 0.4})
        frame[frame.columns[:: -1 if part % 2 else 1]].to_parquet(f"parts/part.{part}.parquet")
    for _ in range(2):
        assert cli("repair", "parts", "--rules", *RULES, "-o", "out", files=RULES).status == 0
    assert Path("out").is_dir()
    assert pd.read_parquet("out").to_numpy().tolist() == [[part, 1, 0, 1] for part in range(11)]
    frame.assign(year=2020).to_parquet("years", partition_cols=["year"])
    assert "other Parquet files" in cli("repair", "years", "--rules", *RULES, "-o", "parts").err
    cli("repair", "years", "--rules", *RULES, "-o", "out.jsonl")
    assert json.loads(Path("out.jsonl").read_text())["year"] == "2020"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "id,dog,cat,animal\n1,.9,.1,.4\n2,.9,oops,.4\n",
            "line 3, column 'cat': 'oops' is not a number",
        ),
        ("id,dog,cat,animal\n1,.9,.1,.4\n2,.9,.1\n", "line 3: the table has 4 columns"),
        ("dog,cat,animal,dog\n.9,.1,.4,.2\n", "columns 1 and 4 both stand for 'dog'"),
        ("id,dgo,cat,animal\n1,.9,.1,.4\n", "Did you mean 'dgo'"),
        ("id,label,score\n1,dogs,.9\n1,cat,.1\n", "Did you mean 'dogs'"),
        ("id,label,score\n1,dog,.9\n,cat,.1\n", "line 3, column 'id': the cell is blank"),
        ("id,model,label,score\n1,a,dog,.9\n1,b,dog,.1\n", "name all that do with --id"),
        ("id,label,a,b\n1,dog,.9,.2\n", "--columns LABEL,SCORE"),
        ("id,true_labels,found_labels\n1,dog|cat,dog\n", "Choose one with --columns"),
        (
            'id,y\n1,"{""dog"": 0.9}"\n2,"{""dog"": 7}"\n',
            "line 3, column 'y': 7 is not a probability",
        ),
        ('id,y\n1,"{""dog"": 0.9}"\n2,dog\n', "line 3, column 'y': 'dog' is not an object"),
        ("name,town\nAnn,Oslo\n", "no column looks like a label such as 'dog'"),
        ("", "the file is empty"),
    ],
)
def test_what_is_faulty_or_ambiguous_is_refused_by_place(cli, text, message):
    run = cli("repair", "s.csv", "--rules", *RULES, files=RULES | {"s.csv": text})
    assert run.status == 2
    assert "s.csv" in run.err
    assert message in run.err


@pytest.mark.parametrize("text", ["dog,cat,animal\n.9,.1,.4\n", "1,dog,.9\n", "y\ndog|cat\n"])
def test_the_work_on_a_block_can_be_sent_to_another_process(cli, monkeypatch, text):
    from cpmlc.cli import streaming
    from cpmlc.cli.commands import repair

    def stream(title, work, *tables, **options):
        def remote(*arguments):
            function, arguments = pickle.loads(pickle.dumps((work, arguments)))
            return pickle.loads(pickle.dumps(function(*arguments)))

        return streaming.stream(title, remote, *tables, **options)

    local = repaired(cli, "s.csv", text, "--report", "why.txt")
    monkeypatch.setattr(repair, "stream", stream)
    assert repaired(cli, "s.csv", text, "--report", "why.txt") == local
