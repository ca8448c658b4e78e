"""Read rules from files of any known format."""

import os
import warnings
from collections.abc import Iterable
from functools import reduce

from cpmlc.errors import CpmlcWarning, InputError, ParseError, listing, suggestion
from cpmlc.files.rules.clauses import parse_dimacs, parse_pishield
from cpmlc.files.rules.declared import parse_clus, parse_mulan_xml
from cpmlc.files.rules.formats import FORMATS, detect_format
from cpmlc.files.rules.hierarchy import Hierarchy, content_lines
from cpmlc.files.rules.nested import parse_audioset
from cpmlc.files.rules.obo import parse_obo
from cpmlc.files.rules.taxonomy import parse_edge_list, parse_path_list, read_edge_table
from cpmlc.files.text import FilePath, format_suffix, read_text
from cpmlc.logic.hierarchy import edge_rules, family_rules
from cpmlc.logic.parsing import parse_rules
from cpmlc.logic.rule import RuleData, clause_rules, joined_aliases

_CLAUSE_READERS = {"dimacs": parse_dimacs, "pishield": parse_pishield}
_RELATION_READERS = {"obo": parse_obo, "edges": parse_edge_list}
_HIERARCHY_READERS = {
    "paths": parse_path_list,
    "clus": parse_clus,
    "mulan": parse_mulan_xml,
    "audioset": parse_audioset,
}


def read_rules(
    paths: FilePath | Iterable[FilePath],
    format: str | None = None,
    labels: Iterable[object] | FilePath | None = None,
    relations: Iterable[str] | str | None = None,
    exclusive_siblings: bool = False,
    parent_needs_child: bool = False,
) -> list[RuleData]:
    """The rules of each file, and then those that the last two options add.

    Parameters
    ----------
    paths
        Files in the rule language, DIMACS or PiShield clauses, or hierarchies.
    format
        ``"rules"``, ``"dimacs"``, ``"pishield"``, ``"obo"``, ``"edges"``, ``"paths"``, ``"clus"``,
        ``"mulan"`` or ``"audioset"``. By default each file's name and content tell.
    labels
        Names for the numbered labels of DIMACS and PiShield: a list, or a file with one a line.
    relations
        What to follow in OBO files and edge lists; by default ``is_a``, ``part_of`` and
        ``disjoint_from``.
    exclusive_siblings
        In hierarchies, at most one child of each parent is on, and at most one top label.
    parent_needs_child
        In hierarchies, a label that has children is on only together with one of them.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"There is no rule format {format!r}.{suggestion(format, FORMATS)}")
    names = _label_names(labels)
    if not (relations is None or isinstance(relations, str)):
        relations = list(relations)
    parts, hierarchies = [], []
    for path in _files(paths):
        part = _content(path, format, names, relations)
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
    return parts


def _files(paths: FilePath | Iterable[FilePath]) -> list[FilePath]:
    if isinstance(paths, str | os.PathLike):
        return [paths]
    if isinstance(paths, bytes) or not isinstance(paths, Iterable) or hasattr(paths, "read"):
        raise InputError(f"Expected the path of a file of rules, got {type(paths).__name__}.")
    if not (files := [file for path in paths for file in _files(path)]):
        raise InputError("Give at least one file of rules.")
    return files


def _content(
    path: FilePath, format: str | None, names: list[str] | None, relations: Iterable[str] | None
) -> RuleData | Hierarchy:
    if format in (None, "edges") and format_suffix(path) in (".xlsx", ".parquet"):
        return read_edge_table(path, relations)
    text, source = read_text(path), os.fspath(path)
    kind = format or detect_format(path, text)
    if kind in _RELATION_READERS:
        return _RELATION_READERS[kind](text, source, relations)
    if kind in _HIERARCHY_READERS:
        return _HIERARCHY_READERS[kind](text, source)
    if kind in _CLAUSE_READERS:
        return _clause_rules(kind, text, source, names)
    return _written_rules(text, source, guessed=format is None)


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
