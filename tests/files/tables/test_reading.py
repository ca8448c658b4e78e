"""A table as people save it gives the cells of the clean one."""

import bz2
import gzip
import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cpmlc.errors import InputError, LimitError
from cpmlc.files.tables import cells, delimited
from cpmlc.files.tables.headings import known_labels
from cpmlc.files.tables.readers import open_table, read_shape
from cpmlc.files.tables.schema import Request

CLEAN = "id,café,b\n007,0.25,1\n008,0.457,0\n009,,1\n"
VALUES = [[0.25, 1], [0.457, 0], [np.nan, 1]]
KNOWN = known_labels(["café", "b"])


def read(path, content=None, known=KNOWN):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_shape(open_table(path, known=known), Request(known))


def workbook(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"id": str})
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.25", '"0,25"').replace("0.457", '"0,457"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "a stated separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n008", "\n\n,,\n008") + "\n,,\n",
    "a title": "Scores of 3 May, second run\n\n" + CLEAN,
    "a padded title": "Scores,,\n,,\n" + CLEAN,
    "comments": "# model 7\n" + CLEAN,
    "padding and case": CLEAN.replace(",", " , ").replace("café", "CAFÉ"),
    "truth values": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",no\n"),
    "percentages": CLEAN.replace("0.25", "25%").replace("0.457", "45.7 %"),
    "words for blank": CLEAN.replace(",,", ",NA,"),
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "an index": FRAME.to_csv(),
    "R's row names": '"id","café","b"\n"1",007,0.25,1\n"2",008,0.457,0\n"3",009,NA,1\n',
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "JSON Lines": FRAME.to_json(orient="records", lines=True),
    "Parquet": FRAME.to_parquet(),
    "xlsx": workbook(
        ["Title"],
        [],
        ["id", "café", "b"],
        ["007", 0.25, True],
        ["008", "45.7%", 0],
        ["009", None, 1],
    ),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, content):
    source = read(tmp_path / "table", content)
    block = source.whole()
    assert source.labels == ["café", "b"]
    np.testing.assert_array_equal(block.values, VALUES)
    assert block.ids.to_pylist() == ["007", "008", "009"]


@pytest.mark.parametrize("size", [1, 7, 30, 1000])
def test_cells_that_span_lines_survive_any_cut_between_blocks(tmp_path, monkeypatch, size):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", size)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS_PER_COLUMN", 0)
    notes = ["plain", 'say "hi"', "a\nb", "1,2\n3,4\n", '"', "x\n\ny", '5" nail\n1,"'] * 3
    text = pd.DataFrame({"b": np.arange(len(notes)) / 100, "note": notes}).to_csv(index=False)
    block = read(tmp_path / "t.csv", text).whole()
    assert block.rows.texts(1).to_pylist() == notes
    starts = np.cumsum([2] + [note.count("\n") + 1 for note in notes])[:-1]
    assert block.rows.lines.tolist() == starts.tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + '010,"0.5,1\n011,0.5,1\n', "line 5: a quote opens a cell"),
        (CLEAN + "010,0,5,1\n", "line 5: the table has 3 columns, and this line has 4"),
        (gzip.compress(CLEAN.encode() * 99)[:-20], "damaged or cut short"),
        (FRAME.to_parquet()[:-20], "not a Parquet file"),
        (workbook(["café", "b"], [0.5, "=A2"]), "row 2, column 2: this formula has no saved value"),
        ('{"b": 1, "café": 0}\n{"b": 1, "b": 0}\n', "line 2: the key 'b' occurs twice"),
        ('{"b": 1, "café": 0}\n{"b": 1,\n', "line 2, column 9: this is not JSON"),
        (b"\x80\x04\x95\x00", "a pickle, which is never loaded"),
    ],
    ids=range(8),
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "table", content).whole()


def test_a_mark_that_may_part_thousands_is_not_guessed(tmp_path):
    (tmp_path / "t.csv").write_text('b,count\n0.5,"1,234"\n')
    with pytest.raises(InputError, match="'1,234' is not a number"):
        open_table(tmp_path / "t.csv").head.numbers([1])
    (tmp_path / "t.csv").write_text("b;count\n0,5;1,234\n")
    assert open_table(tmp_path / "t.csv").head.numbers([1]).tolist() == [[1.234]]
    (tmp_path / "t.csv").write_text("b;count\n0,5;1.234\n")
    with pytest.raises(InputError, match=r"'1\.234' is not a number"):
        open_table(tmp_path / "t.csv").head.numbers([1])


def test_pickled_arrays_are_never_loaded(tmp_path):
    np.save(tmp_path / "t.npy", np.array([{"a": 1}]), allow_pickle=True)
    with pytest.raises(InputError, match="never loaded"):
        open_table(tmp_path / "t.npy")


def test_a_line_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("cpmlc.files.text.MAX_LINE_CHARACTERS", 100)
    with pytest.raises(LimitError, match="at most 100 characters"):
        read(tmp_path / "t.csv", "a" * 200)


@pytest.mark.parametrize(
    "text", ["x\tb\t0.5\t\ny\tb\t0.25\t\n", "x,0.5,b\ny,0.25,b\n", "x,b,0.5,me\ny,b,0.25,me\n"]
)
def test_long_tables_without_a_header_keep_their_scores(tmp_path, text):
    assert read(tmp_path / "t.txt", text).whole().dense().tolist() == [[0.5], [0.25]]


@pytest.mark.parametrize(
    "text", ["x,b,oops\ny,b,0.25\nz,b,0.5\n", "id,label,s\nx,b,0.1\ny,b,0.25\nz,b,oops\n"]
)
def test_one_faulty_score_neither_hides_its_column_nor_makes_a_header(tmp_path, text):
    with pytest.raises(InputError, match="'oops' is not a number"):
        read(tmp_path / "t.txt", text)


PIECES = [
    *'\n\n\n,,,;\t |"#[]{}:',
    "b",
    "café",
    "id",
    "label",
    "score",
    "0",
    "1",
    "0.5",
    "7",
    "yes",
]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.booleans())
def test_any_text_gives_rows_or_one_of_our_errors(tmp_path_factory, text, ruled):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    try:
        source = read(path, text, KNOWN if ruled else known_labels())
        block = source.whole()
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert block.values.shape == (len(block), len(source.labels))


@given(st.text("0123456789.,-+e% ynatf", max_size=4))
def test_a_cell_reads_the_same_alone_and_in_a_column(text):
    (value,), (unreadable,) = cells.numbers(pa.chunked_array([[text]]), decimal_comma=True)
    alone = cells.number(text)
    assert unreadable == (alone is None)
    np.testing.assert_equal(value, np.nan if alone is None else alone)


def test_every_public_table_has_the_shape_that_pandas_or_numpy_finds(shared):
    suffixes = ("*.csv", "*.csv.gz", "*.tsv", "*.tsv.gz", "*.npy")
    paths = [path for suffix in suffixes for path in shared.rglob(suffix)]
    paths = [path for path in paths if not {"faults", "taxonomies"} & set(path.parts)]
    assert len(paths) > 20
    for path in paths:
        if path.suffix == ".npy":
            expected = np.load(path).reshape(len(np.load(path)), -1)
        else:
            header = None if path.parent.name == "cafa" else 0
            expected = pd.read_csv(path, sep="\t" if ".tsv" in path.name else ",", header=header)
        table = open_table(path)
        assert (sum(map(len, table.chunks())), len(table.names)) == expected.shape, path


def test_workbooks_read_in_threads_leave_the_warnings_alone(tmp_path, monkeypatch):
    (tmp_path / "t.xlsx").write_bytes(SAVED["xlsx"])
    filters, seen, load = list(warnings.filters), [], openpyxl.load_workbook

    def watched(*arguments, **options):
        seen.append(list(warnings.filters))
        return load(*arguments, **options)

    monkeypatch.setattr(openpyxl, "load_workbook", watched)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(open_table, [tmp_path / "t.xlsx"] * 8))
    assert seen and all(each == filters for each in [*seen, warnings.filters])


@pytest.mark.parametrize(
    "text",
    [
        "café,b\n-1.0,1\n0, U\n",
        '{"café": -1, "b": 1}\n{"café": 0, "b": "u"}\n',
        '{"y": {"café": -1, "b": 1}}\n{"y": {"café": 0, "b": "u"}}\n',
        "id,label,value\n1,café,-1\n1,b,1\n2,café,0\n2,b,u\n",
    ],
)
def test_any_value_may_be_said_to_mean_unknown(tmp_path, text):
    (tmp_path / "t").write_text(text)
    table = open_table(tmp_path / "t", known=KNOWN, unknown=["-1", "u"])
    values = read_shape(table, Request(KNOWN, "sets")).whole().dense(0)
    np.testing.assert_array_equal(values, [[np.nan, 1], [0, np.nan]])
