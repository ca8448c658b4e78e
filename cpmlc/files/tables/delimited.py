"""Read CSV, TSV and CAFA files.

Arrow parses each block of lines. A block that it cannot take line for line (blank or ragged rows,
cells that span lines) goes to Python's ``csv``, which knows the line of every row.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from cpmlc.errors import InputError
from cpmlc.files.tables.cells import has_decimal_commas, is_value
from cpmlc.files.tables.headings import SAMPLE_ROWS, Judge, find_start, is_identifier
from cpmlc.files.tables.table import (
    MOST_CHUNK_ROWS,
    Chunk,
    Chunks,
    Dialect,
    TableFile,
    positional_names,
)
from cpmlc.files.text import MAX_LINE_CHARACTERS, TextStream, open_text

_BLOCK_CHARACTERS = 2_000_000
_BLOCK_CHARACTERS_PER_COLUMN = 1_000
_SAMPLE_CHARACTERS = 1_000_000
_STATED = re.compile(r'"?sep=(.)"?\n')
_CAFA_LINE = re.compile(r"(AUTHOR|MODEL|KEYWORDS|ACCURACY)[ \t]|END\s*$")

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class _Splitter(NamedTuple):
    """Parts the lines of a file into cells. ``padded`` says that a quote may follow spaces."""

    name: str
    delimiter: str
    padded: bool

    def rows(self, lines: Iterable[str], done: int = 0) -> Iterator[tuple[int, int, list[str]]]:
        """Each row with its first and last line."""
        spaced = self.delimiter == " "
        if spaced:
            lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
        elif self.padded:
            closing_quote = re.compile(f'" +(?={re.escape(self.delimiter)}|$)')
            lines = (closing_quote.sub('"', line) for line in lines)
        reader = csv.reader(
            lines, delimiter=self.delimiter, skipinitialspace=spaced or self.padded, strict=True
        )
        first = done + 1
        try:
            for cells in reader:
                yield first, done + reader.line_num, cells
                first = done + reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"{self.name}, line {first}: a quote opens a cell here and does not close it. "
                'Within quotes, a quote is written twice: "5"" nail".'
            ) from None


class DelimitedTable(TableFile):
    """A text table. Every cell is kept as the text that was typed."""

    unit = "line"

    def __init__(self, path: Path, name: str, has_header: Judge) -> None:
        self.name, self._path = name, path
        with open_text(path, None, name) as stream:
            lines = self._sample(stream)
        opening = _cafa_opening(lines)
        self._cafa = bool(opening)
        stated = _STATED.match(lines[0]) if lines else None
        if stated or opening:
            lines = ["\n" if self._is_remark(line) else line for line in lines]
        self._delimiter = stated[1] if stated else _sniff(lines)
        # Quotes after padding are quotes only if the padding is skipped, which Arrow cannot do.
        padded = any(f'{self._delimiter} "' in line for line in lines[:5])
        self._splitter = _Splitter(name, self._delimiter, padded)
        rows = list(islice(self._sample_rows(lines), SAMPLE_ROWS))
        if not rows:
            raise InputError(f"{name}: the file is empty.")
        start = find_start([[cell.strip() for cell in cells] for _, _, cells in rows])
        (first_line, last_line, first), body = rows[start], [row[2] for row in rows[start + 1 :]]
        if self._lacks_index_name(first, body, lines[rows[-1][0] - 1]):
            first = ["", *first]
        header = has_header(_stripped([first])[0], _stripped(body))
        self._skipped = last_line if header else first_line - 1
        names = (
            [re.sub("^# ", "", first[0]), *first[1:]] if header else positional_names(len(first))
        )
        comma = has_decimal_commas(cell for row in body for cell in row[-500:])
        dialect = Dialect("csv", header, self._delimiter, comma, opening, ("END",) * self._cafa)
        super().__init__(name, pa.schema([(column, pa.string()) for column in names]), dialect)
        if start:
            self.notes.append(f"The table starts at line {first_line}; the title was skipped.")

    def chunks(self) -> Chunks:
        with open_text(self._path, None, self.name) as stream:
            for _ in range(self._skipped):
                stream.readline()
            done = self._skipped
            wide = min(_BLOCK_CHARACTERS_PER_COLUMN * len(self.schema), MAX_LINE_CHARACTERS)
            reach = max(_BLOCK_CHARACTERS, wide)
            while block := stream.read(reach):
                block += stream.line()
                block += "" if block.endswith("\n") else "\n"
                count = block.count("\n")
                if (cells := self._parse_quickly(block, count)) is not None:
                    lines = np.arange(done + 1, done + count + 1)
                    done += count
                else:
                    cells, lines, done = self._parse_carefully(block, stream, done)
                chunk = self._without_blank_rows(Chunk(self, cells, lines, stream.progress))
                for start in range(0, len(chunk), MOST_CHUNK_ROWS):
                    yield chunk.take(slice(start, start + MOST_CHUNK_ROWS))

    def _parse_quickly(self, block: str, count: int) -> pa.Table | None:
        last = block[block.rfind("\n", 0, -1) + 1 :]
        if (
            self._splitter.padded
            or last.count('"') % 2
            or (self._cafa and self._has_remarks(block))
        ):
            return None
        if self._delimiter == " " and re.search(r"\t|  |^ | $", block, re.MULTILINE):
            return None
        data, names = block.encode(), positional_names(len(self.schema))
        try:
            cells = arrow_csv.open_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                arrow_csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=True),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            ).read_all()
        except (pa.ArrowInvalid, ValueError):
            return None
        return cells.rename_columns(self.schema.names) if len(cells) == count else None

    def _parse_carefully(
        self, block: str, stream: TextStream, done: int
    ) -> tuple[pa.Table, np.ndarray, int]:
        """The block's rows and their lines, and the last line read: a cell may outrun the block."""
        lines = [line + "\n" for line in block[:-1].split("\n")]
        rest = iter(stream.line, "")
        rows, numbers, end = [], [], done + len(lines)
        for first, last, cells in self._splitter.rows(chain(lines, rest), done):
            if (row := self._fitted(cells, first)) is not None:
                rows.append(row)
                numbers.append(first)
            if last >= end:
                end = last
                break
        columns = zip(*rows, strict=True) if rows else [()] * len(self.schema)
        arrays = [pa.array(column, pa.string()) for column in columns]
        return pa.table(arrays, schema=self.schema), np.array(numbers, int), end

    def _fitted(self, cells: list[str], line: int) -> list[str] | None:
        """A row with as many cells as the table has columns, or None if it holds no data."""
        width, text = len(self.schema), self._delimiter.join(cells)
        if not self.dialect.header and _CAFA_LINE.match(text) and (self._cafa or len(cells) == 1):
            if text.startswith("MODEL"):
                raise InputError(
                    f"{self.name}, line {line}: a second model starts. Split the file."
                )
            return None
        if len(cells) >= width and not "".join(cells[width:]).strip():
            return cells[:width]
        if not "".join(cells).strip(" \t\x1a") or text.startswith("#"):
            return None
        if self._delimiter == "\t" and not self.dialect.header and len(text.split()) == width:
            return text.split()
        advice = (
            f"Put a cell that holds {self._delimiter!r} in double quotes."
            if len(cells) > width
            else "Is the file cut short, or is this line a footer?"
        )
        raise InputError(
            f"{self.name}, line {line}: the table has {width} columns, "
            f"and this line has {len(cells)}. {advice}"
        )

    def _without_blank_rows(self, chunk: Chunk) -> Chunk:
        if len(self.schema) == 1:  # There, "" is a row with a blank cell.
            return chunk
        blank = np.arange(len(chunk))
        for column in chunk.data.itercolumns():
            cells = column if len(blank) == len(chunk) else column.take(blank)
            blank = blank[pc.binary_length(pc.utf8_trim_whitespace(cells)).to_numpy() == 0]
            if not len(blank):
                return chunk
        if not any("blank cells" in note for note in self.notes):
            line = chunk.lines[blank[0]]
            self.notes.append(f"Rows with only blank cells were skipped, first at line {line}.")
        return chunk.take(np.delete(np.arange(len(chunk)), blank))

    def _sample(self, stream: TextStream) -> list[str]:
        lines: list[str] = []
        size = filled = 0
        while filled < SAMPLE_ROWS and (size < _SAMPLE_CHARACTERS or filled < 6):
            if not (line := stream.line()):
                break
            lines.append(line)
            size += len(line)
            filled += not line.isspace()
        return lines

    def _sample_rows(self, lines: list[str]) -> Iterator[tuple[int, int, list[str]]]:
        rows = (row for row in self._splitter.rows(lines) if "".join(row[2]).strip())
        yield from islice(rows, 1)
        try:
            yield from rows
        except InputError:  # The sample may end within a cell; a real fault is met again later.
            return

    def _is_remark(self, line: str) -> bool:
        return bool(_CAFA_LINE.match(line)) if self._cafa else line.lstrip('"').startswith("sep=")

    @staticmethod
    def _has_remarks(block: str) -> bool:
        return any(word in block for word in ("AUTHOR", "MODEL", "KEYWORDS", "ACCURACY", "END"))

    def _lacks_index_name(self, first: list[str], body: list[list[str]], last_line: str) -> bool:
        """R leaves the column of row names out of the header. It quotes them, or uses no commas."""
        like_r = last_line.startswith('"') or (
            self._delimiter in " \t" and not is_identifier(first[0])
        )
        if not like_r or any(len(row) != len(first) + 1 for row in body):
            return False
        row_names = {row[0] for row in body if row[-1] and not re.fullmatch(r"\d+\.\d+", row[0])}
        return len(row_names) == len(body) > 0


class LineTable(TableFile):
    """A text file whose every line is one cell, as fastText writes. A blank line is a row too."""

    unit = "line"

    def __init__(self, path: Path, name: str) -> None:
        self._path = path
        dialect = Dialect("csv", header=False, delimiter="\t", quoting=False)
        super().__init__(name, pa.schema([("labels", pa.string())]), dialect)

    def chunks(self) -> Chunks:
        with open_text(self._path, None, self.name) as stream:
            done = 0
            while block := stream.read(_BLOCK_CHARACTERS) + stream.line():
                lines = block.removesuffix("\n").split("\n")
                numbers = np.arange(done + 1, (done := done + len(lines)) + 1)
                yield Chunk(self, pa.table([lines], self.schema.names), numbers, stream.progress)


def split_rows(text: str, name: str) -> list[tuple[int, list[str]]]:
    """The cells of each row of a table of names, with its line. Rows may differ in length."""
    lines = [line + "\n" for line in text.split("\n")]
    if stated := _STATED.match(text):
        lines[0] = "\n"
    splitter = _Splitter(name, stated[1] if stated else _sniff_among_names(lines), padded=True)
    return [(line, cells) for line, _, cells in splitter.rows(lines)]


def _stripped(rows: list[list[str]]) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in rows]


def _cafa_opening(lines: list[str]) -> tuple[str, ...]:
    """The AUTHOR, MODEL and KEYWORDS lines of an older CAFA submission."""
    opening: list[str] = []
    for line in filter(str.strip, lines):
        if not _CAFA_LINE.match(line):
            # A header may also begin with a column called MODEL; scores then stand in its line.
            fields = line.split()
            return tuple(opening) if len(fields) == 3 and ":" in fields[1] else ()
        opening.append(line.rstrip())
    return ()


def _sniff(lines: list[str]) -> str:
    """The delimiter that splits the most lines into the same number of cells."""
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    if not lines:
        return ","
    decimals = all(re.fullmatch(r"\s*-?\d+(,\d+)?\s*", line) for line in lines[1:])
    if len(lines) > 1 and decimals and not re.search("[,;\t ]", lines[0].strip()):
        return ";"  # One column, with decimal commas.
    agreement = {delimiter: _agreement(lines, delimiter) for delimiter in "\t;,| "}
    best = max(agreement, key=agreement.__getitem__)
    if agreement[best]:
        return best
    return next((unused for unused in ",;\t" if not any(unused in line for line in lines)), ",")


def _sniff_among_names(lines: list[str]) -> str:
    """The delimiter in the most lines. Commas and spaces stand within names, so they come last."""
    bare = [re.sub(r'"[^"]*"', "", line.rstrip()) for line in lines[:1000]]
    uses = {mark: sum(mark in line for line in bare) for mark in "\t;|,"}
    return max(uses, key=uses.__getitem__) if any(uses.values()) else " "


def _agreement(lines: list[str], delimiter: str) -> int:
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return 0
    widths = Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    if delimiter in "| ":  # These also stand within cells: they must part numbers or CAFA terms.
        typical = next(row for row in reversed(rows) if len(row) == width)
        parted = any(map(is_value, typical)) or (delimiter == " " and ":" in typical[-1])
        if len(rows[0]) == 1 or not parted or (delimiter == " " and "," in typical[0]):
            return 0
    if width == 1:  # The header may be the only line that is whole.
        return 0
    return widths[width]
