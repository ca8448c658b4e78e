"""Cells pass through every format unharmed, and a file appears whole or not at all."""

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

from cpmlc.errors import CpmlcWarning, InputError, LimitError
from cpmlc.files.tables import writers
from cpmlc.files.tables.readers import open_table
from cpmlc.files.tables.writers import answer_field, write_table

TEXTS = ["007", "=1+1", "+SUM(A1)", 'a "b", c', "two\nlines", "né", " pad ", "1e5", "#N/A"]
DATA = pa.table({"=id": TEXTS, "p": [n / 7 for n in range(len(TEXTS))]})
SUFFIXES = ["csv", "tsv", "csv.gz", "tsv.bz2", "jsonl", "json", "parquet", "xlsx"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_written_is_read_back(tmp_path, suffix):
    with write_table(path := tmp_path / f"t.{suffix}") as write:
        write(DATA[:4])
        write(DATA[4:4])
        write(DATA[4:])
    table = open_table(path)
    assert table.names == ["=id", "p"]
    assert table.head.texts(0).to_pylist() == TEXTS
    assert table.head.numbers([1])[:, 0] == pytest.approx(DATA["p"].to_numpy(), rel=1e-15)


def test_pandas_reads_the_same_text(tmp_path):
    with write_table(tmp_path / "t.csv") as write:
        write(DATA)
    assert pd.read_csv(tmp_path / "t.csv", dtype=str, na_filter=False)["=id"].tolist() == TEXTS


def test_text_never_becomes_a_formula_in_a_workbook(tmp_path):
    with write_table(tmp_path / "t.xlsx") as write:
        write(DATA)
    column = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in column] == [(t, "s") for t in ["=id", *TEXTS]]


def test_an_array_takes_the_answers_and_says_what_it_left_out(tmp_path):
    data = DATA.append_column(answer_field("y", pa.int8()), pa.array(range(len(TEXTS)), pa.int8()))
    with (
        pytest.warns(CpmlcWarning, match="no room for the columns =id, p"),
        write_table(tmp_path / "t.npy") as write,
    ):
        write(data)
        write(data)
    assert open_table(tmp_path / "t.npy").head.numbers([0])[:, 0].tolist() == [*range(9)] * 2


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_fault_midway_leaves_the_earlier_file(tmp_path, suffix, fault):
    (path := tmp_path / f"t.{suffix}").write_text("earlier")
    with pytest.raises((KeyboardInterrupt, InputError)), write_table(path) as write:
        write(DATA)
        raise fault
    assert (path.read_text(), list(tmp_path.iterdir())) == ("earlier", [path])


def test_a_sheet_is_never_cut_short(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "MAX_SHEET_ROWS", 5)
    with (
        pytest.raises(LimitError, match="at most 5 rows"),
        write_table(tmp_path / "t.xlsx") as write,
    ):
        write(DATA)
    assert not list(tmp_path.iterdir())
