"""Tell a table's format by its content, and open it."""

import atexit
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from cpmlc.errors import InputError, listing, suggestion
from cpmlc.files.tables.binary import ArrayTable, ParquetTable, WorkbookTable
from cpmlc.files.tables.cells import is_value
from cpmlc.files.tables.columns import ColumnTable
from cpmlc.files.tables.delimited import DelimitedTable
from cpmlc.files.tables.headings import (
    Row,
    is_header,
    is_identifier,
    is_index,
    is_label_heading,
    is_list_heading,
    is_score_heading,
    known_labels,
)
from cpmlc.files.tables.labelled import LabelTable, Request, is_binary, is_probability
from cpmlc.files.tables.list_cells import Style, style_of
from cpmlc.files.tables.records import JsonTable
from cpmlc.files.tables.table import Chunk, TableFile
from cpmlc.files.tables.wide import WideTable, like_labels, read_wide
from cpmlc.files.text import FilePath, format_suffix, open_file, open_text
from cpmlc.validation import Names, folded

_NOT_TABLES = {
    ".npz": "save one of its arrays with numpy.save",
    ".ods": "save it as .xlsx or .csv",
    ".zip": "unpack it first",
    ".arff": "cpmlc mine and cpmlc check read it",
}


def open_table(
    path: FilePath,
    header: bool | None = None,
    sheet: str | None = None,
    known: Names | None = None,
) -> TableFile:
    """Open a CSV, TSV, JSON Lines, xlsx, Parquet or ``.npy`` file, or a folder of Parquet files.

    ``header`` says whether the first row of a text table or a sheet names the columns; by
    default its cells tell, with the help of the ``known`` labels. ``sheet`` is the title of a
    workbook's sheet.
    """
    name, file, known = str(path), Path(path), known or known_labels()
    if advice := _NOT_TABLES.get(format_suffix(path)):
        raise InputError(f"{name}: this format is not read as a table; {advice}.")
    if os.path.isdir(path) and (parts := _parts(file)):  # noqa: PTH112 (never raises)
        return ParquetTable(parts, name, file)
    with open_file(path) as stream:
        if stream.seekable():
            return _open(file, name, header, sheet, known)
        # A pipe can be read only once, and a table is read several times.
        descriptor, copy = tempfile.mkstemp(prefix="cpmlc-")
        atexit.register(Path(copy).unlink, missing_ok=True)
        with os.fdopen(descriptor, "wb") as target:
            shutil.copyfileobj(stream, target)
    return _open(Path(copy), name, header, sheet, known)


def _open(file: Path, name: str, header: bool | None, sheet: str | None, known: Names) -> TableFile:
    def has_header(first: Row, body: Sequence[Row]) -> bool:
        return is_header(first, body, known) if header is None else header

    suffix = format_suffix(name)
    with open_file(file) as stream:
        magic = stream.read(8)
    if magic.startswith(b"PK\x03\x04"):
        return WorkbookTable(file, name, has_header, sheet)
    if magic.startswith(b"PAR1\x15") or (magic.startswith(b"PAR1") and suffix == ".parquet"):
        return ParquetTable([file], name)
    if magic.startswith(b"\x93NUMPY"):
        return ArrayTable(file, name)
    with open_text(file, None, name) as text:
        lines = filter(str.strip, iter(text.line, ""))
        first, second = next(lines, "").strip(), next(lines, "")
    nested = first.startswith(("{", "["))
    whole_line = nested and _is_json(first)
    if suffix == ".json" and nested and (not whole_line or (first[0] == "[" and not second)):
        return JsonTable(file, name, known, one_document=True)
    if whole_line or suffix in (".jsonl", ".ndjson"):
        return JsonTable(file, name, known, one_document=first == "[")
    return DelimitedTable(file, name, has_header)


def _parts(folder: Path) -> list[Path]:
    """The Parquet files in a folder and below it, without what Spark and editors hide there."""
    names = [part.relative_to(folder) for part in folder.rglob("*.parquet") if part.is_file()]
    shown = [name for name in names if not any(step[0] in "._" for step in name.parts)]
    return [folder / name for name in sorted(shown, key=_natural_order)]


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _natural_order(part: Path) -> list[tuple[str, int]]:
    """part.2 comes before part.10."""
    return [(text, int(digits or 0)) for text, digits in re.findall(r"(\D*)(\d*)", str(part))]


_SAMPLE_CELLS = 500


def read_shape(table: TableFile, request: Request) -> LabelTable:
    """The table as rows by labels. What the request leaves open, the first chunk tells."""
    candidates = request.candidates(table)
    if request.shape == "wide" or (not request.shape and _is_wide(table, request, candidates)):
        return read_wide(table, request)
    chosen = [table.index(name) for name in request.columns]
    column = chosen[0] if chosen else _label_column(table, request, candidates)
    if column is None and not request.shape:
        return read_wide(table, request)
    if column is None or len(chosen) > (1 if request.shape == "lists" else 2):
        raise InputError(
            f"{table.name}: name the column of labels with --columns, and in a long table that of "
            f"scores after it. The columns are {table.listed()}."
        )
    style = style_of(_sample(table, column), request.known)
    # These two load scipy and pandas, which a wide table does not need.
    from cpmlc.files.tables.lists import ListTable
    from cpmlc.files.tables.long import LongTable

    if request.shape == "lists" or (
        not request.shape and len(chosen) < 2 and _has_lists(table, column, style)
    ):
        table.note(f"Each row's labels were read from {table.title(column)}.")
        return ListTable(table, request, column, style)
    others = [other for other in candidates if other != column]
    score = [*chosen, None][1] if chosen else _score_column(table, request, others)
    return LongTable(table, request, column, score)


def _is_wide(table: TableFile, request: Request, candidates: list[int]) -> bool:
    if request.columns:
        column = table.index(request.columns[0])
        numbers = all(map(is_value, _sample(table, column)[:1]))
        return numbers and (len(request.columns) > 2 or not is_label_heading(table.names[column]))
    if not table.dialect.header:
        return False
    names = [table.names[column] for column in candidates]
    if any(map(request.known.get, names)) or set(names) & set(request.labels):
        return True
    # With no rules to go by, two columns of 0 and 1 outweigh a column of text.
    sets = replace(request, values="sets")
    return not request.known.texts and len(like_labels(table, sets, candidates, [])) > 1


class _Merit(NamedTuple):
    """The signs that a column names labels, the strongest first."""

    scored: bool
    headed: bool
    known: int
    listed: bool


def _label_column(table: TableFile, request: Request, candidates: list[int]) -> int | None:
    """The column whose cells name labels, if there is one."""
    values, unreadable = table.head.try_numbers(candidates)
    merits = {}
    for column, is_text in zip(candidates, unreadable.sum(axis=0), strict=True):
        name = table.names[column]
        if not ((headed := is_label_heading(name) or is_list_heading(name)) or is_text):
            continue
        texts = _sample(table, column)
        style = style_of(texts, request.known)
        names = [name for text in texts for name in _names(style, text)]
        known = len(set(map(request.known.get, names)) - {None})
        merit = _Merit(style.kind != "names", headed, known, len(names) > len(texts))
        # Without rules, text names labels only by its heading or its lists.
        unruled = is_text and not request.known.texts and (any(merit) or not style.separator)
        if known or unruled or style.kind == "vector" or not texts:
            merits[column] = merit
    if merits:
        return _best(table, merits)
    if table.dialect.header or len(candidates) > 3:
        return candidates[0] if len(candidates) == 1 and unreadable.any() else None
    column = min(1, len(candidates) - 1)
    named = unreadable[:, column:][:, :1].sum() > len(values) / 2
    return candidates[column] if named or _are_numbered_pairs(values, request) else None


def _best(table: TableFile, merits: dict[int, _Merit]) -> int:
    best = max(merits, key=merits.__getitem__)
    rivals = [at for at, merit in merits.items() if merit[:2] == merits[best][:2] and merit.known]
    if len(rivals) > 1 and (table.dialect.header or merits[best].listed):
        raise InputError(
            f"{table.name}: several columns hold labels: "
            f"{listing(table.names[column] for column in rivals)}. Choose one with --columns."
        )
    return best


def _are_numbered_pairs(values: np.ndarray, request: Request) -> bool:
    """Whether columns of bare numbers are identifiers and labels, and not values."""
    pairs = values[:, :2]
    whole = pairs.size and (pairs == np.round(pairs)).all() and request.values != "numbers"
    return bool(whole and values.shape[1] > 1 and pairs[:, 1].max() > 1)


def _score_column(table: TableFile, request: Request, others: list[int]) -> int | None:
    names = table.names
    if not (likely := [column for column in others if is_score_heading(names[column])]):
        others = [at for at in others if not is_identifier(names[at]) and not is_index(names[at])]
        others = [at for at in others if table.dialect.header or at > 0 or request.ids]
        values, unreadable = table.head.try_numbers(others)
        fits = (~np.isnan(values)).sum(axis=0) > unreadable.sum(axis=0)
        if table.dialect.header:  # A column of counts or ages is no score.
            fractions = np.nan_to_num(values) % 1 != 0
            fits &= fractions.any(axis=0) | is_probability(values).all(axis=0)
        likely = np.array(others, int)[fits].tolist()
    if len(likely) > 1:
        raise InputError(
            f"{table.name}: several columns may hold the scores of a long table: "
            f"{listing(names[column] for column in likely)}. Say which with "
            "--columns LABEL,SCORE; or add --shape lists if none does."
        )
    return likely[0] if likely else None


def _has_lists(table: TableFile, column: int, style: Style) -> bool:
    """Whether cells are lists. Where each names one label, their heading or a blank one tells."""
    if style.separator is None or len(table.names) == 1 or is_list_heading(table.names[column]):
        return True
    if any(len(_names(style, text)) > 1 for text in _sample(table, column)):
        return True
    return "" in table.head.words(column) and not any(map(is_score_heading, table.names))


def _names(style: Style, text: str) -> list[str]:
    try:
        return [name for name, _ in style.read(text)]
    except ValueError:
        return []


def _sample(table: TableFile, column: int) -> list[str]:
    """Distinct filled cells from the start of a column."""
    distinct = table.head.texts(column).unique()[: _SAMPLE_CELLS + 1].to_pylist()
    return [text for text in distinct if text.strip()]


Found = list[tuple[str, int]]

_ADVICE = "Name the columns of scores, in class order, with --columns."


def read_classes(table: TableFile, request: Request, classes: Sequence[object]) -> LabelTable:
    """The table with ``classes`` as its labels, in their order.

    Columns match by name, also behind a common prefix or suffix such as ``p_``; columns without
    names match by position. With two classes one column will do, and is then the only label of the
    result. If its name is no class, it is the second class's score.
    """
    names = [str(name) for name in classes]
    request = replace(request, known=known_labels(names), only_known=True, order=names)
    found = [] if request.shape in ("long", "lists") else _by_name(table, request)
    if not found and (request.shape or _shape(table, request)) != "wide":
        source = read_shape(table, replace(request, labels=request.labels or names))
        if source.labels == names and source.unlisted == "free":
            return source
        stranger = next((label for label in source.labels if label not in names), None)
        cause = f"{stranger!r} is no class.{suggestion(stranger, names)}"
        raise InputError(f"{table.name}: {cause if stranger else 'no scores are in class order.'}")
    found = found or _by_position(table, request)
    present = [name for name, _ in found]
    if (absent := [name for name in names if name not in present]) and len(names) > 2:
        raise InputError(
            f"{table.name}: the class {absent[0]!r} has no column."
            f"{suggestion(absent[0], set(table.names) - set(present))} {_ADVICE}"
        )
    found.sort(key=lambda pair: names.index(pair[0]))
    return WideTable(table, request, [at for _, at in found], [name for name, _ in found])


def _by_name(table: TableFile, request: Request) -> Found:
    """The columns named after classes. Of several such families, one must be the likeliest."""
    if not table.dialect.header:
        return []
    families = _families(table, request)
    merits = {
        affix: (not _are_flags(table, [at for _, at in found]), len(found), affix == ("", ""))
        for affix, found in families.items()
    }
    best = [families[affix] for affix, merit in merits.items() if merit == max(merits.values())]
    rivals = [found[0][1] for found in best]
    if len(best) == 1 and len(best[0]) == 1 and not request.columns and _are_flags(table, rivals):
        rivals += _fractions(table, request)  # A class's 0 and 1 beside scores may be the truth.
    if len(rivals) > 1:
        raise InputError(
            f"{table.name}: the scores may be in {' or in '.join(map(table.title, rivals[:3]))}. "
            + _ADVICE
        )
    return best[0] if best else []


def _families(table: TableFile, request: Request) -> dict[tuple[str, str], Found]:
    """For each prefix and suffix, the columns that have a class's name between the two."""
    classes, chosen = request.order, [table.index(name) for name in request.columns]
    headings = {at: folded(table.names[at]) for at in chosen or request.candidates(table)}
    affixes = [("", "")] + [
        (parts[0], parts[2])
        for heading in headings.values()
        for name in classes[-2:]
        for parts in (heading.partition(folded(name)), heading.rpartition(folded(name)))
        if parts[1]
    ]
    # pandas numbers its columns from 0, whatever the classes are called.
    misnumbered = "0" in headings.values() and request.known.get("0") is None
    families = {}
    for prefix, suffix in dict.fromkeys(affixes):
        cores = {
            at: heading[len(prefix) :].removesuffix(suffix) if prefix or suffix else table.names[at]
            for at, heading in headings.items()
            if heading.startswith(prefix) and heading.endswith(suffix)
        }
        found = [(name, at) for at, core in cores.items() if (name := request.known.get(core))]
        word = (prefix + suffix).strip("_.()[]=")
        lone = "_" not in word and is_score_heading(word) if prefix or suffix else not misnumbered
        if len(found) >= (len(chosen) or (1 if lone else len(classes))):
            families[prefix, suffix] = found
    return families


def _are_flags(table: TableFile, columns: list[int]) -> bool:
    return bool(is_binary(table.head.try_numbers(columns)[0]).all())


def _fractions(table: TableFile, request: Request) -> list[int]:
    """The columns that look like scores: not all whole numbers, and in range."""
    columns = like_labels(table, replace(request, values="numbers"), request.candidates(table), [])
    return like_labels(table, request, columns, []) or columns


def _by_position(table: TableFile, request: Request) -> Found:
    classes = list(request.order)
    columns = [table.index(name) for name in request.columns] or _score_columns(table, request)
    names = [request.known.spelling(label) for label in request.labels] or classes
    if strangers := [name for name in names if name not in classes]:
        raise InputError(
            f"--labels: {strangers[0]!r} is no class.{suggestion(strangers[0], classes)}"
        )
    if len(columns) == 1 and len(classes) == 2:
        names = names[-1:]
        table.note(f"Took {table.title(columns[0])} as the score of the class {names[0]!r}.")
    elif len(columns) != len(names):
        raise InputError(
            f"{table.name}: expected a column of scores for each of the {len(names):,} classes "
            f"({listing(names)}); the {len(table.names):,} columns are {table.listed()}. " + _ADVICE
        )
    return list(zip(names, columns, strict=True))


def _score_columns(table: TableFile, request: Request) -> list[int]:
    candidates, count = request.candidates(table), len(request.order)
    columns = _fractions(table, request)
    if not table.dialect.header and len(candidates) in (count, 1):
        # Beside one column of scores, whole numbers are identifiers or true classes.
        return columns if count == 2 and len(columns) == 1 else candidates
    headed = [at for at in candidates if is_score_heading(table.names[at])]
    headed = [at for at in headed if at in columns or not (columns and _are_flags(table, [at]))]
    if count == 2 and len(headed) == 1:
        return headed
    numbered = [table.names[at] for at in columns] == [str(at) for at in range(len(columns))]
    # Columns with names of their own may stand in any order, so their position says nothing.
    return columns if len(columns) == 1 or numbered or not table.dialect.header else []


def _shape(table: TableFile, request: Request) -> str:
    """Long if the identifiers repeat beside a column of classes; lists if cells are nested."""
    head, candidates = table.head, request.candidates(table)
    unreadable = head.take(slice(1)).try_numbers(candidates)[1].sum(axis=0)
    texts = [at for at, text in zip(candidates, unreadable, strict=True) if text]
    if any(head.texts(at)[0].as_py().lstrip().startswith(("[", "{")) for at in texts):
        return "lists"
    ids = [table.index(name) for name in request.ids]
    ids = ids or [at for at in candidates if is_identifier(table.names[at])]
    ids = ids or [at for at in candidates if not is_index(table.names[at])]
    ids = ids if table.dialect.header else [0] * (len(table.names) == 3 and bool(texts))
    for column in set(candidates[:10]) - set(ids[:1]) if ids else ():
        words = head.words(column)
        pairs = set(zip(head.words(ids[0]), words, strict=True))
        known = [request.known.get(word) is not None for word in set(words)]
        if len(pairs) == len(head) and sum(known) > len(known) / 2 and _repeats(table, ids[0]):
            return "long"
    return "wide"


def _repeats(table: TableFile, column: int) -> bool:
    """Whether most of the first identifiers come again, perhaps far down in the file."""
    first, lines = table.head.texts(column).unique(), 0
    for chunk in table.chunks():
        lines += pc.sum(pc.is_in(chunk.texts(column), first)).as_py()
        if lines >= 1.5 * len(first):
            return True
    return False


def read_label_values(table: TableFile) -> list[tuple[str | None, str]]:
    """A number for each label, as text, with the label if the table names it."""
    rows = Chunk.joined([*table.chunks()] or [table.head])
    columns = {at: words for at in range(len(table.names)) if any(words := rows.words(at))}
    numeric = [at for at in columns if is_value(columns[at][0])]
    if len(rows) == 1 and len(numeric) == len(columns):  # One row, under the labels.
        named = table.dialect.header
        return [(table.names[at] if named else None, columns[at][0]) for at in numeric]
    if len(columns) > 2 and table.names[0] == "" and 0 in numeric:
        del columns[0], numeric[0]  # The index that pandas wrote.
    if not 1 <= len(numeric) <= 2 or (len(numeric) == 2 < len(columns)):
        raise InputError(
            f"{table.name}: expected two columns, label and value, or one row under labels."
        )
    rows.numbers(numeric[-1:])  # Names the line of a faulty cell.
    others = [at for at in columns if at not in numeric] + numeric[:-1]
    names = columns[others[0]] if others else [None] * len(rows)
    return list(zip(names, columns[numeric[-1]], strict=True))


def read_column(
    table: TableFile, request: Request, main: TableFile, headings: Sequence[str]
) -> LabelTable:
    """A second table of which one column is wanted, by default one of ``headings``."""
    return ColumnTable(table, request, main, headings)


def label_like_columns(table: TableFile, request: Request) -> list[str]:
    """The names of the columns whose values look like those of labels."""
    return [table.names[at] for at in like_labels(table, request, request.candidates(table), [])]
