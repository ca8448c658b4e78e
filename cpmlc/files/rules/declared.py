"""The hierarchies that data sets declare: in a Clus ARFF file, or in Mulan's XML file."""

import re
from xml.parsers import expat

from cpmlc.files.rules.hierarchy import Hierarchy

_ROOT = "root"
_DECLARATION = re.compile(
    r"""^[ \t]*@attribute[ \t]+(?:'[^'\n]*'|"[^"\n]*"|\S+)[ \t]+hierarchical\b(.*)""",
    re.IGNORECASE | re.MULTILINE,
)
_DATA = re.compile(r"^[ \t]*@data\b", re.IGNORECASE | re.MULTILINE)


def parse_clus(text: str, source: str | None = None) -> Hierarchy:
    """The hierarchy of a whole Clus ARFF file."""
    declaration = _DECLARATION.search(text)
    if not declaration:
        raise Hierarchy(source).error(
            "this ARFF file declares no hierarchy ('@attribute class hierarchical ...'). "
            "For a Mulan data set, give its XML file."
        )
    line = text.count("\n", 0, declaration.start()) + 1
    data = _DATA.search(text, declaration.end())
    rows = re.sub("%.*", "", text[data.end() :]).strip() if data else ""
    return parse_declaration(declaration[1], source, line, "/" in rows if rows else None)


def parse_declaration(
    declaration: str, source: str | None = None, line: int = 1, rows_use_paths: bool | None = None
) -> Hierarchy:
    """The hierarchy that follows the word ``hierarchical``.

    ``a/b`` is either a path, and then a label itself, or an edge from parent a to child b. The
    ``root`` of a list of edges is no label. ``rows_use_paths`` says whether the labels in the data
    rows have slashes, which settles a declaration whose entries all have two parts.
    """
    hierarchy = Hierarchy(source)
    entries = [
        [name.strip() for name in entry.strip().strip("'\"").split("/")]
        for entry in declaration.strip().strip("{}").split(",")
        if entry.strip()
    ]
    if not entries:
        raise hierarchy.error("the hierarchical attribute lists no classes.", line)
    if not _are_edges(entries, rows_use_paths):
        for names in entries:
            hierarchy.add_path(names, "/", line)
        return hierarchy
    for parent, child in entries:
        if parent == _ROOT:
            hierarchy.add_label(child, line)
        else:
            hierarchy.add_edge(child, parent, line)
    return hierarchy


def _are_edges(entries: list[list[str]], rows_use_paths: bool | None) -> bool:
    if any(len(names) != 2 for names in entries):
        return False
    if rows_use_paths is not None:
        return not rows_use_paths
    parents, children = map(set, zip(*entries, strict=True))
    # Edges chain, and start somewhere. Paths such as 1/1, 1/2, 2/1 only reuse their names.
    chained = bool(parents & children and parents - children)
    return _ROOT in parents or (chained and all(parent != child for parent, child in entries))


def parse_mulan_xml(text: str, source: str | None = None) -> Hierarchy:
    """The labels in the file's order, with an edge from each nested label to the one around it."""
    hierarchy = Hierarchy(source)
    parser = expat.ParserCreate()
    around: list[str] = []

    def is_label(tag: str) -> bool:
        return tag.rpartition(":")[2] == "label"

    def enter(tag: str, attributes: dict[str, str]) -> None:
        if not is_label(tag):
            return
        name, line = attributes.get("name", ""), parser.CurrentLineNumber
        hierarchy.add_label(name, line)
        if around:
            hierarchy.add_edge(name, around[-1], line)
        around.append(name)

    def leave(tag: str) -> None:
        if is_label(tag):
            around.pop()

    def refuse_entity(*_: object) -> None:
        raise hierarchy.error("a label file may not declare entities.", parser.CurrentLineNumber)

    parser.StartElementHandler = enter
    parser.EndElementHandler = leave
    parser.EntityDeclHandler = refuse_entity
    # XML allows nothing before its declaration, so blank lines there move behind it.
    body = text.lstrip()
    try:
        parser.Parse(body.replace(">", ">" + text[: len(text) - len(body)], 1), True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        raise hierarchy.error(f"this is not well-formed XML ({reason}).", error.lineno) from None
    if not hierarchy.labels:
        raise hierarchy.error('there is no <label name="..."> element, as a Mulan file has.')
    return hierarchy
