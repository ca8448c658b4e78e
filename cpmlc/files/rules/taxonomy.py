"""Hierarchies written as a table of ``child, parent``, perhaps with a relation column."""

import csv
import os
import re
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from cpmlc.errors import CpmlcWarning
from cpmlc.files.rules.hierarchy import Hierarchy, Relations, content_lines, relation_name
from cpmlc.files.text import FilePath

DELIMITERS = "\t,;|"

_SAMPLE_LINES = 200
_TITLE_ROWS = 10
_SUFFIX = r"s?(?: ?(?:id|code|name|label|term|class|category|node|key))?"
_PARENT = re.compile(rf"(?:parent|broader|super ?class|hypernym|ancestor){_SUFFIX}|.* parent")
# In order of preference.
_CHILD = [
    re.compile(rf"(?:child|children|narrower|sub ?class|hyponym|descendant){_SUFFIX}|.* child"),
    re.compile(r"(?:\w+ )?(?:id|code|key)"),
    re.compile(rf"(?:label|term|class|category|node|name|concept){_SUFFIX}"),
]
_RELATION = re.compile(r"(?:relation|relationship|rel|predicate|edge)(?: ?type)?")
_COMMENTED_HEADER = re.compile(r"#\s*(?:child|parent)\w*(?:[\s,;|]+(?:child|parent|rel)\w*)+", re.I)
_UNDIRECTED = [{"source", "target"}, {"from", "to"}, {"subject", "object"}]
_NO_PARENT = frozenset({"", "NULL", "null", "NA", "N/A", "#N/A", "NaN", "nan", "None", "\\N", "-"})

Row = tuple[int, list[str]]


class _Columns(NamedTuple):
    child: int
    parent: int
    relation: int | None


def parse_edge_list(
    text: str, source: str | None = None, relations: Iterable[str] | None = None
) -> Hierarchy:
    """The edges of a table. A header may name the columns; without one the child comes first."""
    hierarchy = Hierarchy(source)
    return _with_edges(hierarchy, _rows(text, hierarchy), Relations(relations))


def read_edge_table(path: FilePath, relations: Iterable[str] | None = None) -> Hierarchy:
    """The edges of a workbook or a Parquet file."""
    from cpmlc.files.tables.readers import open_table

    table = open_table(path, header=False)
    rows = [(1, table.names)] if table.dialect.header else []
    for chunk in table.chunks():
        cells = zip(*map(chunk.words, range(len(table.names))), strict=True)
        rows += zip(chunk.lines.tolist(), map(list, cells), strict=True)
    return _with_edges(Hierarchy(os.fspath(path)), _trimmed(rows), Relations(relations))


def _with_edges(hierarchy: Hierarchy, rows: list[Row], chosen: Relations) -> Hierarchy:
    columns, width, rows = _layout(rows, chosen, hierarchy)
    children = {_cell(cells, columns.child) for _, cells in rows}
    for line, cells in rows:
        child, parent = _cell(cells, columns.child), _cell(cells, columns.parent)
        if not child or len(cells) > width or "\n" in child + parent:
            raise hierarchy.error(
                f"expected a child and its parent in {width} columns, found {str(cells)[:200]}. "
                "A name that holds the delimiter goes in double quotes, and none spans lines.",
                line,
            )
        hierarchy.add_label(child, line)
        if parent in _NO_PARENT and parent not in children:
            continue
        hierarchy.add_label(parent, line)
        relation = relation_name(_cell(cells, columns.relation) or "is_a")
        if columns.relation is None or chosen.follows(relation):
            hierarchy.add_link(child, relation, parent, line)
    if all(not _cell(cells, columns.parent) for _, cells in rows):
        raise hierarchy.error("there are no edges: a line should be 'child, parent'.")
    chosen.report(hierarchy)
    return hierarchy


def _rows(text: str, hierarchy: Hierarchy) -> list[Row]:
    """The numbered rows of delimited text, without comments. A header may be written as one."""
    lines = [
        (number, line.lstrip(" #") if _is_comment(line) else line)
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip() and not line.startswith("sep=")
        if not _is_comment(line) or _COMMENTED_HEADER.fullmatch(line.strip())
    ]
    sample = [re.sub(r'"[^"]*"', "", line.rstrip()) for _, line in lines[:_SAMPLE_LINES]]
    # Commas are common inside names, so any other delimiter that is as frequent wins.
    uses = {mark: sum(mark in line for line in sample) for mark in DELIMITERS}
    delimiter = max(DELIMITERS, key=lambda mark: (uses[mark], mark != ","))
    # One more line, which is a row of its own unless a quote was left open.
    texts = [*(line.rstrip() + "\n" for _, line in lines), "end"]
    reader = csv.reader(
        texts, delimiter=delimiter if uses[delimiter] else " ", skipinitialspace=True
    )
    rows, taken = [], 0
    try:
        for cells in islice(reader, len(lines)):
            if taken < len(lines) < reader.line_num:
                raise csv.Error("a quote is never closed")
            if taken < len(lines):
                rows.append((lines[taken][0], cells))
            taken = reader.line_num
    except csv.Error as error:
        raise hierarchy.error(f"this is not a row of a table ({error}).", lines[taken][0]) from None
    return _trimmed(rows)


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def _trimmed(rows: list[Row]) -> list[Row]:
    """The rows that hold something, without padding and without their trailing empty cells."""
    for _, cells in rows:
        cells[:] = map(str.strip, cells)
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in rows if row[1]]


def _layout(
    rows: list[Row], chosen: Relations, hierarchy: Hierarchy
) -> tuple[_Columns, int, list[Row]]:
    """Which column is which, how many there are, and the rows below any header."""
    for position, (line, cells) in enumerate(rows[:_TITLE_ROWS]):
        names = [" ".join(re.split(r"[\s_.-]+", cell.casefold())) for cell in cells]
        if any(pair <= set(names) for pair in _UNDIRECTED):
            raise hierarchy.error(
                f"the header {cells[:8]} does not say which way the edges point. "
                "Name the columns 'child' and 'parent'.",
                line,
            )
        if columns := _named_columns(names):
            hierarchy.note(
                f"read as edges from the child in column {cells[columns.child]!r} to the parent "
                f"in column {cells[columns.parent]!r}."
            )
            return columns, len(cells), [row for row in rows[position + 1 :] if row[1] != cells]
        if len(cells) > 1 and position + 1 < len(rows) and len(rows[position + 1][1]) <= len(cells):
            break  # A title is narrower than the header below it, so the edges have begun.
    hierarchy.note("read as edges with the child first, since no header names a parent column.")
    columns, width = _unnamed_columns(rows, chosen, hierarchy)
    children, parents = ({_cell(cells, column) for _, cells in rows} for column in columns[:2])
    if len(parents) == len(rows) >= max(2 * len(children), 4):
        warnings.warn(
            f"{hierarchy.source} was read with the child first, but it looks like a tree with the "
            "parent first. If it is, add the header 'parent, child'.",
            CpmlcWarning,
            stacklevel=7,
        )
    return columns, width, rows


def _named_columns(names: list[str]) -> _Columns | None:
    def find(pattern: re.Pattern[str]) -> list[int]:
        return [column for column, name in enumerate(names) if pattern.fullmatch(name)]

    if not (parents := find(_PARENT)):
        return None
    parent, relation = parents[0], next(iter(find(_RELATION)), None)
    # "parent code" refers to the column "code".
    kind = names[parent].removeprefix("parent").strip()
    candidates = [
        *find(_CHILD[0]),
        *(column for column, name in enumerate(names) if kind and name == kind),
        *(column for pattern in _CHILD[1:] for column in find(pattern)),
        *(column for column, name in enumerate(names) if name),
    ]
    child = next((column for column in candidates if column not in (*parents, relation)), None)
    return None if child is None else _Columns(child, parent, relation)


def _unnamed_columns(
    rows: list[Row], chosen: Relations, hierarchy: Hierarchy
) -> tuple[_Columns, int]:
    widest = max(rows, key=lambda row: len(row[1]), default=(0, []))
    if len(widest[1]) <= 2:
        return _Columns(0, 1, None), 2
    for columns in _Columns(0, 1, 2), _Columns(0, 2, 1):
        used = {_cell(cells, columns.relation) for _, cells in rows}
        if any(map(chosen.is_known, used)):
            return columns, len(widest[1])
    raise hierarchy.error(
        f"expected 'child, parent', found {len(widest[1])} columns. Add a header that names the "
        "columns 'child', 'parent' and perhaps 'relation'.",
        widest[0],
    )


def _cell(cells: list[str], column: int | None) -> str:
    return cells[column] if column is not None and column < len(cells) else ""


_JOINTS = (" > ", ">", "/")
_NUMBERED = re.compile(r"(\d+) - (.+)")


def parse_path_list(text: str, source: str | None = None) -> Hierarchy:
    """Each path and each beginning of one is a label, since a name may occur under two parents.

    A last name that occurs only once is an alias of its path. So is the path written in another
    usual way, and the number in front where every line has one (``5 - A > B``).
    """
    hierarchy = Hierarchy(source)
    lines = {number: _unquoted(line) for number, line in content_lines(text)}
    if not lines:
        raise hierarchy.error("there are no paths.")
    mark, separator = (">", " > ") if any(">" in line for line in lines.values()) else ("/", "/")
    numbered = all(_NUMBERED.fullmatch(line) for line in lines.values())
    aliases = []
    for number, line in lines.items():
        code, written = line.split(" - ", 1) if numbered else ("", line)
        names = [name.strip() for name in written.strip("/" if mark == "/" else "").split(mark)]
        path = hierarchy.add_path(names, separator, number)
        aliases += [(code, path), (written, path)]
    for path in hierarchy.labels:
        names = path.split(separator)
        aliases += [(joint.join(names), path) for joint in _JOINTS] + [(names[-1], path)]
    hierarchy.add_aliases(aliases)
    hierarchy.note(
        f"read as paths from the top down, split at {mark!r}. A label goes by its whole path, "
        "or by its last name where no other has the same."
    )
    return hierarchy


def _unquoted(line: str) -> str:
    """Spreadsheets put a line that has a comma in quotes."""
    if len(line) > 1 and line[0] == line[-1] == '"':
        return line[1:-1].replace('""', '"')
    return line
