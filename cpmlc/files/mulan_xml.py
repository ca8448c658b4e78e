"""Mulan's XML file of label names, in which nesting is a hierarchy."""

from xml.parsers import expat

from cpmlc.files.hierarchy import Hierarchy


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
