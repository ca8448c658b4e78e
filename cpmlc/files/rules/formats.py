"""Tell the format of a rule or hierarchy file from its name and its content."""

import re
from itertools import islice

from cpmlc.files.rules.hierarchy import content_lines
from cpmlc.files.text import FilePath, format_suffix

FORMATS = (
    *("rules", "dimacs", "pishield"),
    *("obo", "edges", "children", "paths", "json", "rdf", "clus", "mulan", "audioset"),
)
# Tables that are not lines of delimited text.
STORED_TABLES = (".xlsx", ".parquet", ".jsonl", ".ndjson")

# The first line of a file in the rule language whose name suggests another format.
RULES_MARK = "# cpmlc rules"

_SAMPLE_LINES = 5_000
_BY_SUFFIX = {
    ".rules": "rules",
    ".cnf": "dimacs",
    ".wcnf": "dimacs",
    ".dimacs": "dimacs",
    ".obo": "obo",
    ".edges": "edges",
    ".paths": "paths",
    ".arff": "clus",
    ".xml": "mulan",
    ".json": "json",
    **dict.fromkeys((".ttl", ".nt", ".rdf", ".owl", ".jsonld"), "rdf"),
    **dict.fromkeys(STORED_TABLES, "edges"),
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_BY_ANY_LINE = {
    "dimacs": re.compile(r"p\s+w?cnf\b", re.IGNORECASE),
    "obo": re.compile(r"\[Term\]|format-version:\s*\d"),
    "clus": re.compile(r"@(?:relation|attribute)\s", re.IGNORECASE),
}
_BY_FIRST_LINE = {
    "pishield": re.compile(r"(?:[\d.]+\s+)?n?\d+\s*:-"),
    "rdf": re.compile(r"@(?:prefix|base)\s|(?:PREFIX\s+\S*:|BASE|<\w+:[^\s>]*>|_:\w+)\s*<"),
    "mulan": re.compile(r"<(?:\?xml|!--|(?:\w+:)?labels\b)"),
    "json": re.compile(r'\[\s*(?:\{|\]?$)|\{\s*(?:"|$)'),
}
_RDF_ELEMENT = re.compile(r"<(?:\w+:)?RDF\s")
_PISHIELD_CLAUSE = re.compile(r"(?:not\s+)?y_\d+(?:\s+or\s+(?:not\s+)?y_\d+)*")
# What only a rule would hold, spelled rightly or nearly so.
_RULE_SIGN = re.compile(
    r"[-=–—−]\s*>|<\s*[-=]|[→↔⇒]|\s(?:xor|implies|iff|ex[ck]?l?u\w*des?)\s|\b\d+\s+of\s*\("
)
_RULE_WORD = re.compile(r"\b(?:and|or|not)\b|[()]")


def detect_format(path: FilePath, text: str, columns_named: bool = False) -> str:
    """One of `FORMATS`. Whatever is not clearly something else is the rule language.

    A mistyped rule must end in a syntax error. So a file with a neutral name is taken for a list
    of edges or paths only if all of it looks like one, or if the user has named its columns.
    """
    suffix = format_suffix(path)
    if text.partition("\n")[0].strip() == RULES_MARK:
        return "rules"
    if text.lstrip().startswith("<") and _RDF_ELEMENT.search(text):
        return "rdf"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    lines = [line for _, line in islice(content_lines(text), _SAMPLE_LINES)]
    if not lines:
        return "edges" if suffix in _TABLE_SUFFIXES else "rules"
    for name, pattern in _BY_FIRST_LINE.items():
        if pattern.match(lines[0]):
            return name
    for name, pattern in _BY_ANY_LINE.items():
        if any(map(pattern.match, lines)):
            return name
    if all(map(_PISHIELD_CLAUSE.fullmatch, lines)):
        return "pishield"
    if _are_families(lines, suffix) and not columns_named:
        return "children"
    signs = sum(bool(_RULE_SIGN.search(line)) for line in lines)
    tabular = suffix in _TABLE_SUFFIXES or (columns_named and any(map(_has_delimiter, lines)))
    if tabular and signs <= len(lines) / 2:
        return "paths" if _are_paths(lines) and not columns_named else "edges"
    if signs:
        return "rules"
    return "paths" if _are_paths(lines) else "edges" if _are_edges(lines) else "rules"


def _are_families(lines: list[str], suffix: str) -> bool:
    """Whether ``Root`` and its children come first, and the next line starts with one of them."""
    first, second = (re.split(r"[\t,;|]", line) for line in [*lines, ""][:2])
    chained = len(first) > 2 and second[0] in first[1:]
    return re.match(r"Root[\t ,;|]", lines[0]) is not None and (suffix == ".taxonomy" or chained)


def _are_paths(lines: list[str]) -> bool:
    lines = [re.sub(r"^\d+ - ", "", line).strip('"') for line in lines]
    mark = ">" if any(">" in line for line in lines) else "/"
    if all(_has_delimiter(line) for line in lines) and (mark == "/" or mark not in lines[0]):
        return False
    paths = [[name.strip() for name in line.strip("/").split(mark)] for line in lines]
    tops = [names[0] for names in paths if len(names) > 1]
    strays = {names[0] for names in paths if len(names) == 1} - set(tops)
    if not tops or any(_RULE_WORD.search(name) for name in strays):
        return False
    if mark == "/":
        return True
    # "dog > animal" alone is likelier a mistyped arrow: paths share their tops, or go deeper.
    return len(set(tops)) < len(tops) or any(
        len(names) > 2 or (len(names) == 1 and names[0] not in strays) for names in paths
    )


def _are_edges(lines: list[str]) -> bool:
    lone = [line for line in lines if not _has_delimiter(line)]
    # A lone name is a top label or a title, but a lone phrase may be a rule.
    return len(lone) < len(lines) / 2 and not any(" " in line for line in lone)


def _has_delimiter(line: str) -> bool:
    """Whether a line splits into cells. Commas in a list of labels do not count, nor ``a | b``."""
    bare = re.sub(r'"[^"]*"|\([^)]*\)?|\s#.*|\s\|+\s|;$', "", line)
    return any(mark in bare for mark in "\t,;|")
