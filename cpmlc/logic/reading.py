"""Read rules from files of any known format."""

import os
import warnings
from collections.abc import Iterable
from functools import reduce

from cpmlc.errors import CpmlcWarning, InputError, ParseError, listing, suggestion
from cpmlc.files.rules.clauses import parse_dimacs, parse_pishield, parse_wcnf
from cpmlc.files.rules.declared import parse_clus, parse_mulan_xml
from cpmlc.files.rules.formats import FORMATS, STORED_TABLES, detect_format
from cpmlc.files.rules.hierarchy import Hierarchy, HierarchyOptions, content_lines
from cpmlc.files.rules.nested import parse_json
from cpmlc.files.rules.obo import parse_obo
from cpmlc.files.rules.taxonomy import (
    parse_families,
    parse_path_list,
    parse_table,
    table_rows,
    text_rows,
)
from cpmlc.files.text import FilePath, decoding, format_suffix, read_text
from cpmlc.logic.hierarchy import edge_rules, family_rules
from cpmlc.logic.parsing import parse_rules
from cpmlc.logic.rule import RuleData, clause_rules, joined_aliases
from cpmlc.validation import distinct_names

# Several names: a list, or one text in which commas part them.
Listed = Iterable[object] | str | float | None

_CLAUSE_READERS = {"dimacs": parse_dimacs, "pishield": parse_pishield}
_PLAIN_READERS = {"paths": parse_path_list, "clus": parse_clus, "mulan": parse_mulan_xml}


def read_rules(
    paths: FilePath | Iterable[FilePath],
    format: str | None = None,
    labels: Iterable[object] | FilePath | None = None,
    relations: Iterable[str] | str | None = None,
    exclusive_siblings: bool = False,
    parent_needs_child: bool = False,
    *,
    child: str | int | None = None,
    parent: str | int | None = None,
    name: str | int | None = None,
    levels: Listed = None,
    children: Listed = None,
    sheet: str | None = None,
    unknown: Listed = None,
    encoding: str | None = None,
) -> list[RuleData]:
    """The rules of each file, and then those on siblings and children that are asked for.

    Parameters
    ----------
    paths
        Files in the rule language, DIMACS or PiShield clauses, or hierarchies.
    format
        ``"rules"``, ``"dimacs"``, ``"pishield"``, ``"obo"``, ``"edges"``, ``"children"``,
        ``"paths"``, ``"json"`` (also called ``"audioset"``), ``"rdf"``, ``"clus"`` or ``"mulan"``.
        By default each file's name and content tell.
    labels
        Names for the numbered labels of DIMACS and PiShield: a list, or a file with one a line.
    relations
        What to follow in OBO, RDF and edge lists; by default ``is_a``, ``part_of`` and
        ``disjoint_from``, and in RDF also ``broader`` and ``narrower``.
    exclusive_siblings
        In hierarchies, at most one child of each parent is on, and at most one top label.
    parent_needs_child
        In hierarchies, a label that has children is on only together with one of them.
    child, parent, name
        In a table, the columns of a label, of its parent, and of another name for it: by heading,
        or by position from 0 if there is no header. In JSON, the keys of a node's id and name.
    levels
        In a table with a path in each row, its columns from the top down.
    children
        In JSON, the keys that hold a node's children.
    sheet
        The sheet of a workbook.
    unknown
        What a table has in place of a blank parent or level, such as -1.
    encoding
        The encoding of the files that are not UTF-8.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"There is no rule format {format!r}.{suggestion(format, FORMATS)}")
    options = HierarchyOptions(
        relations=None if relations is None else _texts(relations),
        child=None if child is None else str(child),
        parent=None if parent is None else str(parent),
        name=None if name is None else str(name),
        levels=_texts(levels),
        children=_texts(children),
        sheet=sheet,
        unknown=_texts(unknown),
    )
    parts, hierarchies = [], []
    with decoding(encoding) as decoded:
        names, contents = _label_names(labels), []
        for path in _files(paths):
            contents.append((path, _content(path, format, names, options)))
    for path, part in contents:
        if isinstance(part, Hierarchy):
            hierarchies.append(part)
            part = edge_rules(part)
        if not part.rules:
            warnings.warn(f"{path} holds no rules.", CpmlcWarning, stacklevel=3)
        parts.append(part)
    if exclusive_siblings or parent_needs_child:
        if not hierarchies:
            raise InputError(
                "exclusive_siblings and parent_needs_child apply to hierarchy files, and none of "
                "these files is one."
            )
        aliases = reduce(joined_aliases, [part.aliases for part in parts])
        parts.append(family_rules(hierarchies, aliases, exclusive_siblings, parent_needs_child))
    return [*parts, RuleData((), notes=decoded)] if decoded else parts


def read_weighted_rules(
    path: FilePath, labels: Iterable[object] | FilePath | None, derive: bool
) -> tuple[RuleData, list[float]]:
    """The clauses of a WCNF file, and the cost of breaking each; see `SoftRules.read`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a WCNF file, got {type(path).__name__}.")
    (clauses, lines, count), costs, named = parse_wcnf(read_text(path), source := os.fspath(path))
    if (given := _label_names(labels)) is not None:
        if len(given) < count and not derive:
            raise InputError(
                f"{source} has {count:,} labels, but only {len(given):,} names came. If the rest "
                "are auxiliary variables, pass derive=True."
            )
        named = dict(enumerate(given, 1))
    named = named or {number: str(number) for number in range(1, count + 1)}
    columns = distinct_names(named[number] for number in sorted(named))
    spare = {n: f"variable {n}" for n in range(1, count + 1) if n not in named}
    names = distinct_names(name for _, name in sorted((named | spare).items()))
    rules = clause_rules(clauses, names, source, lines).rules
    return RuleData(rules, columns, spare.values()), costs


def _files(paths: FilePath | Iterable[FilePath]) -> list[FilePath]:
    if isinstance(paths, str | os.PathLike):
        return [paths]
    if isinstance(paths, bytes) or not isinstance(paths, Iterable) or hasattr(paths, "read"):
        raise InputError(f"Expected the path of a file of rules, got {type(paths).__name__}.")
    if not (files := [file for path in paths for file in _files(path)]):
        raise InputError("Give at least one file of rules.")
    return files


def _texts(given: Listed) -> list[str]:
    if isinstance(given, str):
        return [part.strip() for part in given.split(",")]
    return (
        [] if given is None else list(map(str, given if isinstance(given, Iterable) else [given]))
    )


def _content(
    path: FilePath, format: str | None, names: list[str] | None, options: HierarchyOptions
) -> RuleData | Hierarchy:
    source = os.fspath(path)
    stored = format in (None, "edges", "children") and format_suffix(path) in STORED_TABLES
    text = "" if stored else read_text(path)
    match kind := format or detect_format(path, text, bool(options.parent or options.levels)):
        case "edges" | "children":
            rows, notes = (
                table_rows(path, options.sheet) if stored else (text_rows(text, source), [])
            )
            if kind == "children":
                hierarchy = parse_families(rows, source)
            else:
                hierarchy = parse_table(rows, source, options)
            hierarchy.notes += notes
            return hierarchy
        case "json" | "audioset":
            return parse_json(text, source, options)
        case "obo":
            return parse_obo(text, source, options)
        case "rdf":
            return _rdf(text, source, options)
        case "rules":
            return _written_rules(text, source, guessed=format is None)
    if kind in _CLAUSE_READERS:
        return _clause_rules(kind, text, source, names)
    return _PLAIN_READERS[kind](text, source)


def _rdf(text: str, source: str, options: HierarchyOptions) -> Hierarchy:
    try:
        from cpmlc.files.rules.rdf import parse_rdf
    except ImportError:
        raise InputError(
            f"{source}: SKOS and OWL are read with rdflib. Install it: pip install 'cpmlc[rdf]'"
        ) from None
    return parse_rdf(text, source, options)


def _label_names(labels: Iterable[object] | FilePath | None) -> list[str] | None:
    if isinstance(labels, str | os.PathLike):
        return [line for _, line in content_lines(read_text(labels))]
    return None if labels is None else [str(name) for name in labels]


def _clause_rules(kind: str, text: str, source: str, names: list[str] | None) -> RuleData:
    clauses, lines, count = _CLAUSE_READERS[kind](text, source)
    if names is None:
        names = [f"y_{i}" if kind == "pishield" else str(i + 1) for i in range(count)]
    elif len(names) < count:
        raise InputError(f"{source} has {count:,} labels, but only {len(names):,} names came.")
    return clause_rules(clauses, names, source, lines)


def _written_rules(text: str, source: str, guessed: bool) -> RuleData:
    try:
        return RuleData(list(parse_rules(text, source)))
    except ParseError as error:
        if not guessed or format_suffix(source) == ".rules":
            raise
        advice = (
            f"If the file is not in the rule language, name its format: {listing(FORMATS[1:])}."
        )
        raise ParseError(f"{error}\n{advice}", error.line, error.column) from None
