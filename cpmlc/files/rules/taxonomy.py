"""Taxonomies as rows: of a child and its parent, of levels, or of a parent and its children.

Headings or the user's options say which column is which. Values never do.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from unicodedata import normalize

from cpmlc.errors import CpmlcWarning, listing, parameter, suggestion
from cpmlc.files.rules.hierarchy import (
    JOINTS,
    Hierarchy,
    HierarchyOptions,
    Relations,
    content_lines,
    relation_name,
)
from cpmlc.files.text import FilePath, format_suffix

_TITLE_ROWS = 10
_KIND = r"s?(?: ?(?:id|code|name|label|term|class|category|node|key))?"
_PARENT = re.compile(
    rf"(?:parent|broader|super ?(?:class|category)|hypernym|ancestor|consequent){_KIND}|.* parent"
)
# In order of preference.
_CHILD = [
    rf"(?:child|children|narrower|sub ?(?:class|category)|hyponym|descendant|antecedent){_KIND}",
    r".* child",
    r"(?:\w+ )?(?:id|code|key)",
    rf"(?:label|term|class|category|node|name|concept){_KIND}",
]
_NAME = r"(?:(?:child|display|pref|preferred|class|category|term|tag|label) ?)?(?:name|label|title)"
_RELATION = r"(?:relation|relationship|rel|predicate|edge)(?: ?type)?"
_NUMBERED_LEVEL = re.compile(r"(.*(?:level|tier|lvl|depth|category)|cat|l) ?(\d{1,3})(?: name)?")
_SUB_LEVEL = re.compile(r"(?:main |top )?((?:sub ?)*)(.*)")
_LEVEL_WORD = r"\d|category|class|topic|type|group|genre|field|domain|section|sector|label|tag"
_COMMENTED_HEADER = re.compile(r"#\s*(?:child|parent)\w*(?:[\s,;|]+(?:child|parent|rel)\w*)+", re.I)
_UNDIRECTED = [{"source", "target"}, {"from", "to"}, {"subject", "object"}]
_NO_PARENT = {"", "NULL", "null", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "\\N", "-"}
_WITHDRAWN = frozenset({"deleted", "retired", "rejected", "pending", "inactive", "obsolete"})
_FLOAT = re.compile(r"-?\d{1,15}\.0|\d(?:\.\d+)?[eE]\+\d\d")
_NUMBERED = re.compile(r"(\d+) - (.+)")
_SAY_WHICH = (
    "Say which columns to read with "
    + parameter("child", ...)
    + " and "
    + parameter("parent", ...)
    + ", or "
    + parameter("levels", ...)
    + " from the top down. Columns without a header are called 0, 1 and so on."
)


class TaxonomyRow(NamedTuple):
    """The cells of a row, without padding and without the blank ones at its end."""

    line: int | None
    cells: list[str]

    def cell(self, column: int | None) -> str:
        """A cell, which is blank beyond the row's end and in a column that is absent."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class _Roles(NamedTuple):
    """The columns of a table of edges or, if there are ``levels``, of paths."""

    child: int | None = None
    parent: int | None = None
    relation: int | None = None
    name: int | None = None
    status: int | None = None
    levels: Sequence[int] = ()


def trimmed(rows: Iterable[tuple[int | None, Iterable[str]]]) -> list[TaxonomyRow]:
    """The rows that hold something. A name keeps the way in which it first encodes its accents."""
    spellings: dict[str, str] = {}

    def spelled(cell: str) -> str:
        return spellings.setdefault(normalize("NFC", cell), cell)

    stripped = [TaxonomyRow(line, [spelled(x.strip()) for x in cells]) for line, cells in rows]
    for _, cells in stripped:
        while cells and not cells[-1]:
            cells.pop()
    return [row for row in stripped if row.cells]


def text_rows(text: str, source: str) -> list[TaxonomyRow]:
    """The rows of delimited text, without comments. A header may be written as one."""
    from cpmlc.files.tables.delimited import split_rows  # Arrow is slow to import.

    def uncommented(comment: re.Match[str]) -> str:
        return comment[0].lstrip(" #") if _COMMENTED_HEADER.fullmatch(comment[0].strip()) else ""

    return trimmed(split_rows(re.sub(r"(?m)^[ \t]*#.*", uncommented, text), source))


def table_rows(path: FilePath, sheet: str | None) -> tuple[list[TaxonomyRow], list[str]]:
    """The rows of a workbook, a Parquet file or JSON Lines, with any header first; and notes."""
    from cpmlc.files.tables.readers import open_table

    table = open_table(path, header=False, sheet=sheet)
    rows: list[tuple[int | None, Iterable[str]]] = [(None, table.names)] * table.dialect.header
    for chunk in table.chunks():
        cells = zip(*map(chunk.words, range(len(table.names))), strict=True)
        rows += zip(chunk.lines.tolist(), cells, strict=True)
    notes = (note.replace("--sheet", "sheet= or --rules-sheet") for note in table.notes)
    return trimmed(rows), [f"{table.name}: {note}" for note in notes]


def parse_table(rows: list[TaxonomyRow], source: str, options: HierarchyOptions) -> Hierarchy:
    """The taxonomy in a table of edges or of levels."""
    hierarchy, relations = Hierarchy(source), Relations(options.relations)
    if headed := _header(rows, options, hierarchy):
        titles, roles = headed
        header, *rows = rows[len(titles) :]
        rows = [row for row in rows if row.cells != header.cells]
        if roles.levels:
            levels = listing(map(header.cell, roles.levels))
            hierarchy.note(f"read as paths from the top down, in the columns {levels}.")
        else:
            hierarchy.note(
                f"read as edges from the child in column {header.cell(roles.child)!r} to the "
                f"parent in column {header.cell(roles.parent)!r}."
            )
        # A last column may lack a name, if the title above reaches over it.
        _require_width(rows, max(len(row.cells) for row in [*titles, header]), hierarchy)
    elif options.child or options.parent or options.levels:
        roles = _numbered_roles(rows, options, hierarchy)
    else:
        roles = _bare_roles(rows, relations, hierarchy)
    rows = _in_force(rows, roles, hierarchy)
    if roles.levels:
        _add_levels(hierarchy, rows, roles, options.unknown)
    else:
        _add_edges(hierarchy, rows, roles, relations, options.unknown)
    return hierarchy


def parse_families(rows: list[TaxonomyRow], source: str) -> Hierarchy:
    """The taxonomy in rows of a parent and then its children. ``Root`` stands for the top."""
    hierarchy = Hierarchy(source)
    for line, (parent, *children) in rows:
        for child in filter(None, children):
            hierarchy.add_edge(child, child if parent == "Root" else parent, line)
    hierarchy.note("read as lines of a parent and then its children; 'Root' is no label.")
    return hierarchy


class _Header(NamedTuple):
    titles: list[TaxonomyRow]
    roles: _Roles


def _header(
    rows: list[TaxonomyRow], options: HierarchyOptions, hierarchy: Hierarchy
) -> _Header | None:
    """The rows above the header, and what the header says."""
    for at, row in enumerate(rows[:_TITLE_ROWS]):
        names = list(map(_words, row.cells))
        titled = all(_filled(title) < _filled(row) for title in rows[:at])
        if roles := _headed_roles(names, options):
            # "father, parent" below another edge is no header.
            known = any(re.fullmatch(each, names[roles.child or 0]) for each in _CHILD)
            if not (titled or known or roles.levels or options.child):
                continue
            if options.name and roles.name is None:
                cause = f"there is no column {options.name!r}.{suggestion(options.name, row.cells)}"
                raise hierarchy.error(cause, row.line)
            return _Header(rows[:at], roles)
        stated = options.child or options.parent or options.levels
        if titled and not stated and any(pair <= set(names) for pair in _UNDIRECTED):
            cause = f"the header {row.cells[:8]} does not say which way the edges point. "
            raise hierarchy.error(cause + _SAY_WHICH, row.line)
    return None


def _headed_roles(names: list[str], options: HierarchyOptions) -> _Roles | None:
    """The roles that a row gives the columns, if it is a header."""
    taken: list[int] = []

    def take(stated: str | None, *patterns: str) -> int | None:
        for pattern in [re.escape(_words(stated))] if stated else patterns:
            for at, name in enumerate(names):
                if name and at not in taken and re.fullmatch(pattern, name):
                    taken.append(at)
                    return at
        return None

    status = take(None, "status")
    if options.levels:
        levels = [at for name in options.levels if (at := take(name)) is not None]
        found = len(levels) == len(options.levels)
        return (
            _Roles(take(options.child, _CHILD[2]), status=status, levels=levels) if found else None
        )
    child = take(options.child)
    if options.child and child is None:
        return None
    parent = take(
        options.parent, _PARENT.pattern, *[".*"] * (child is not None and len(names) == 2)
    )
    if parent is None:
        taken += (levels := [] if options.child or options.parent else _levels(names))
        return _Roles(take(None, _CHILD[2]), status=status, levels=levels) if levels else None
    relation = take(None, _RELATION)
    taken += [at for at, name in enumerate(names) if _PARENT.fullmatch(name)]
    if child is None:
        kind = re.escape(names[parent].removeprefix("parent").strip())  # As in "parent code".
        child = take(None, f"child ?{kind}", *_CHILD[:2], kind, *_CHILD[2:], ".*")
    name = take(options.name, _NAME)
    return None if child is None else _Roles(child, parent, relation, name, status)


def _levels(names: list[str]) -> list[int]:
    """The columns of a series such as level 1, level 2, or category, subcategory; the top first."""
    series: dict[str, dict[int, int]] = {}
    for at, name in enumerate(names):
        if numbered := _NUMBERED_LEVEL.fullmatch(name):
            series.setdefault(f"{numbered[1]} #", {})[int(numbered[2])] = at
        elif (sub := _SUB_LEVEL.fullmatch(name)) and sub[2]:
            series.setdefault(sub[2], {})[sub[1].count("sub")] = at
    whole = [each for each in series.values() if len(each) > 1]
    # "tropical, subtropical" is likelier an edge.
    usual = [each for each in whole if re.search(_LEVEL_WORD, names[each[max(each)]])]
    return [at for _, at in sorted(usual[0].items())] if len(usual) == 1 else []


def _numbered_roles(
    rows: list[TaxonomyRow], options: HierarchyOptions, hierarchy: Hierarchy
) -> _Roles:
    """The columns that the options name by position, as no row has their names."""
    width = max((len(row.cells) for row in rows), default=0)
    positions = {str(at): at for at in range(width)}
    stated = [options.child, options.parent, options.name, *options.levels]
    headings = [cell for row in rows[:_TITLE_ROWS] for cell in row.cells]
    for name in filter(None, stated):
        if name not in positions and _words(name) not in map(_words, headings):
            raise hierarchy.error(f"there is no column {name!r}.{suggestion(name, headings)}")
    child, parent, name_column, *levels = (positions.get(name or "") for name in stated)
    if None in (levels or [child, parent]):
        raise hierarchy.error(_SAY_WHICH)
    return _Roles(child, parent, None, name_column, None, [at for at in levels if at is not None])


def _bare_roles(rows: list[TaxonomyRow], relations: Relations, hierarchy: Hierarchy) -> _Roles:
    """Without a header, a row is ``child, parent``, perhaps with a relation."""
    roles, edges = _Roles(0, 1), [row for row in rows if row.cells[1:]]
    if wide := [row for row in rows if row.cells[2:]]:
        for roles in _Roles(0, 1, 2), _Roles(0, 2, 1):
            if any(relations.is_known(row.cell(roles.relation)) for row in wide):
                break
        else:
            advice = " If a row is a parent and its children, pass " + parameter(
                "format", "children"
            )
            cause = f"expected 'child, parent', found {len(wide[0].cells)} columns. "
            raise hierarchy.error(cause + _SAY_WHICH + advice + ".", wide[0].line)
    children, parents = ([row.cell(column) for row in edges] for column in roles[:2])
    uses = Counter(children + parents)
    # A header's names stand nowhere else, and nor do those of an edge apart from all others.
    if (
        len(edges) > 1
        and uses[children[0]] == uses[parents[0]] == 1
        and parents[0] not in _NO_PARENT
    ):
        doubt = f"{children[0]!r} and {parents[0]!r} may be unknown headings. " + _SAY_WHICH
        if max(uses.values()) > 1 and format_suffix(hierarchy.source or "") != ".edges":
            raise hierarchy.error(doubt, edges[0].line)
        _warn(f"{hierarchy.source} was read with the child first, though " + doubt)
    elif len(set(parents)) == len(rows) >= max(2 * len(set(children)), 4):
        _warn(
            f"{hierarchy.source} was read with the child first, but it looks like a tree with the "
            "parent first. If it is, add the header 'parent, child'."
        )
    hierarchy.note("read as edges with the child first, since no header names a parent column.")
    return roles


def _require_width(rows: list[TaxonomyRow], width: int, hierarchy: Hierarchy) -> None:
    for line, cells in rows:
        if len(cells) > width:
            raise hierarchy.error(
                f"expected {width} columns, found {str(cells)[:200]}. A name that holds the "
                "delimiter goes in double quotes.",
                line,
            )


def _in_force(rows: list[TaxonomyRow], roles: _Roles, hierarchy: Hierarchy) -> list[TaxonomyRow]:
    statuses = [row.cell(roles.status).lower() for row in rows]
    if withdrawn := Counter(status for status in statuses if status in _WITHDRAWN):
        counts = listing(f"{status} ({count:,})" for status, count in withdrawn.items())
        hierarchy.note(f"left out the rows with the status {counts}.")
    return [row for row, status in zip(rows, statuses, strict=True) if status not in withdrawn]


def _add_edges(
    hierarchy: Hierarchy,
    rows: list[TaxonomyRow],
    roles: _Roles,
    relations: Relations,
    unknown: Sequence[str],
) -> None:
    if not any(row.cell(roles.parent) for row in rows):
        raise hierarchy.error("there are no edges: a line should be 'child, parent'.")
    titles = {row.cell(roles.child): row.cell(roles.name) for row in rows if row.cell(roles.name)}
    children, uses = {row.cell(roles.child) for row in rows}, Counter(titles.values())
    by_title = {title: child for child, title in titles.items() if title not in children}
    for row in rows:
        child, parent = row.cell(roles.child), row.cell(roles.parent)
        if not child or "\n" in child + parent:
            cause = f"expected a child and its parent, on one line; found {str(row.cells)[:200]}."
            raise hierarchy.error(cause, row.line)
        hierarchy.add_label(child, row.line)
        if parent not in children and _FLOAT.fullmatch(parent) and float(parent).is_integer():
            parent = f"{float(parent):.0f}"  # Blanks turn whole numbers into floats.
        if parent in unknown or (parent in _NO_PARENT and parent not in children):
            continue
        if parent in by_title and uses[parent] > 1:
            raise hierarchy.error(f"several labels have the parent's name, {parent!r}.", row.line)
        hierarchy.add_label(parent := by_title.get(parent, parent), row.line)
        relation = relation_name(row.cell(roles.relation) or "is_a")
        if roles.relation is None or relations.follows(relation):
            hierarchy.add_link(child, relation, parent, row.line)
    relations.report(hierarchy)
    hierarchy.add_titles(titles)
    if titles and (strays := [label for label in hierarchy.labels if label not in children]):
        hierarchy.note(f"these parents have no row of their own: {listing(strays)}.")
    if shared := [title for title, count in uses.items() if count > 1]:
        hierarchy.note(f"several labels share these names, and go only by id: {listing(shared)}.")


def _add_levels(
    hierarchy: Hierarchy, rows: list[TaxonomyRow], roles: _Roles, unknown: Sequence[str]
) -> None:
    paths = []
    for row in rows:
        names = list(map(row.cell, roles.levels))
        while names and (names[-1] in unknown or names[-1] in _NO_PARENT - {"None"}):
            names.pop()
        if not all(names):
            raise hierarchy.error("a level is blank above a filled one. Fill it in.", row.line)
        paths += [(tuple(names), row)] * bool(names)
    lines: dict[tuple[str, ...], int | None] = {}
    for path, row in paths:
        lines.setdefault(path, row.line)
    labels = hierarchy.add_tree(lines)
    hierarchy.add_aliases((row.cell(roles.child), labels[path]) for path, row in paths)


def _words(heading: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading.strip())
    return " ".join(re.split(r"[\s_.-]+", spaced.casefold()))


def _filled(row: TaxonomyRow) -> int:
    return sum(map(bool, row.cells))


def _warn(message: str) -> None:
    warnings.warn(CpmlcWarning(message), stacklevel=7)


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
        aliases += [(joint.join(names), path) for joint in JOINTS] + [(names[-1], path)]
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
