"""Hierarchies in JSON: nested nodes, nodes that list ids, or parents mapped to their children."""

import json
import re
from collections.abc import Iterator, Sequence

from cpmlc.errors import listing, parameter
from cpmlc.files.rules.hierarchy import Hierarchy, HierarchyOptions
from cpmlc.files.rules.taxonomy import parse_table, trimmed

_ID_KEYS = ("id", "labelname", "code")
_NAME_KEYS = ("name", "label", "title", "text")
_CHILDREN_KEYS = ("children", "child_ids", "subcategory", "subcategories")
_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\n]')
_NAME_THE_KEYS = (
    "Name the keys of a label and of its children with "
    + parameter("name", ...)
    + " and "
    + parameter("children", ...)
    + "."
)

Lineage = tuple[str, ...]


class _Object(dict[str, object]):
    """A JSON object, with the line on which it opens."""

    line: int


def parse_json(text: str, source: str, options: HierarchyOptions) -> Hierarchy:
    """The labels of a JSON document.

    Nodes with the same id are one label. Names in a tree need not be unique, as in a list of paths.
    A flat list of records is a table.
    """
    hierarchy = Hierarchy(source)
    document, walk = _load(text, hierarchy), _Walk(hierarchy, options)
    records = document if isinstance(document, list) else []
    if records and all(isinstance(each, _Object) and walk.is_flat(each) for each in records):
        keys = list(dict.fromkeys(key for each in records for key in each))
        rows = [(each.line, [_text(each.get(key)) for key in keys]) for each in records]
        return parse_table(trimmed([(None, keys), *rows]), source, options)
    walk.visit(document, (), None)
    walk.finish()
    return hierarchy


class _Walk:
    """Gathers the path of every node, whichever keys name it and hold its children."""

    def __init__(self, hierarchy: Hierarchy, options: HierarchyOptions) -> None:
        self._hierarchy = hierarchy
        self._id_keys = [options.child] if options.child else _ID_KEYS
        self._name_keys = [options.name] if options.name else _NAME_KEYS
        self._children_keys = [key.lower() for key in options.children or _CHILDREN_KEYS]
        self._paths: dict[Lineage, int | None] = {}
        self._ids: dict[str, int] = {}
        self._titles: dict[str, str] = {}
        self._references: dict[Lineage, int] = {}
        self._left_out: dict[str, None] = {}

    def is_flat(self, node: _Object) -> bool:
        """Whether an object has nothing below it."""
        return not any(
            key.lower() in self._children_keys or self._nodes_in(value)
            for key, value in node.items()
        ) and any(map(_text, node.values()))

    def visit(self, value: object, above: Lineage, line: int | None) -> None:
        """Take in whatever stands for the children of ``above``."""
        self._hierarchy.require_depth(len(above))
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, _Object) and self._label(item):
                self._visit_node(item, above)
            elif isinstance(item, _Object):
                self._visit_mapping(item, above)
            elif _text(item):
                self._paths.setdefault((*above, _text(item)), line)
            elif item is not None:
                raise self._hierarchy.error(f"expected a label, found {str(item)[:40]}.", line)

    def finish(self) -> None:
        """Put what was gathered into the hierarchy."""
        hierarchy, left_out = self._hierarchy, listing(map(repr, self._left_out))
        depth = max(map(len, self._paths), default=0)
        if depth < 2:
            found = f"; other objects stand under {left_out}" if left_out else ""
            raise hierarchy.error(f"no label has children{found}. " + _NAME_THE_KEYS)
        for (*_, parent, child), line in self._references.items():
            if child not in self._ids:
                cause = f"{parent!r} has the child {child!r}, but no class has that id."
                raise hierarchy.error(cause, line)
        tops = {path[0] for path in self._paths}
        # In a flat mapping, a child comes again as a key to list children of its own.
        if self._ids or (depth == 2 and any(path[-1] in tops for path in self._paths if path[1:])):
            for label, line in self._ids.items():
                hierarchy.add_label(label, line)
            for path, at in self._paths.items():
                hierarchy.add_edge(path[-1], path[-2:][0], at)
        else:
            hierarchy.add_tree(self._paths)
        hierarchy.add_titles(self._titles)
        if left_out:
            hierarchy.note(f"left out the links under {left_out}, which is no key of children.")

    def _visit_node(self, node: _Object, above: Lineage) -> None:
        path = (*above, label := self._label(node))
        self._paths.setdefault(path, node.line)
        if _first(node, self._id_keys):
            self._ids.setdefault(label, node.line)
            if title := _first(node, self._name_keys):
                self._titles[label] = title
        for key, value in node.items():
            if key.lower() in self._children_keys:
                self.visit(value, path, node.line)
                if key == "child_ids" and isinstance(value, list):
                    self._references |= {(*path, _text(child)): node.line for child in value}
            elif others := self._nodes_in(value):
                # A part is no kind of its whole, but it may have kinds of its own.
                self._left_out[key] = None
                kinds = [each for each in others if _first(each, self._id_keys)]
                self.visit([each for each in kinds if not self.is_flat(each)], (), node.line)

    def _visit_mapping(self, mapping: _Object, above: Lineage) -> None:
        held = [value for key, value in mapping.items() if key.lower() in self._children_keys]
        if nodes := [node for value in held for node in self._nodes_in(value)]:
            if above:
                raise self._hierarchy.error(
                    "this node has no name. " + _NAME_THE_KEYS, mapping.line
                )
            self.visit(nodes, (), mapping.line)  # A top without a name is no label.
            return
        for name, below in mapping.items():
            if _text(below):
                raise self._hierarchy.error(
                    f"{name!r} should list its children, but is {below!r}. " + _NAME_THE_KEYS,
                    mapping.line,
                )
            self._paths.setdefault(path := (*above, name), mapping.line)
            self.visit(below, path, mapping.line)

    def _label(self, node: _Object) -> str:
        return _first(node, [*self._id_keys, *self._name_keys])

    def _nodes_in(self, value: object) -> list[_Object]:
        items = value if isinstance(value, list) else []
        return [item for item in items if isinstance(item, _Object) and self._label(item)]


def _first(node: _Object, keys: Sequence[str]) -> str:
    """The text under the first of some keys that a node has, in any case."""
    texts = {key.lower(): _text(value) for key, value in node.items()}
    return next(filter(None, (texts.get(key.lower()) for key in keys)), "")


def _text(value: object) -> str:
    return str(value).strip() if isinstance(value, str | int | float) else ""


def _load(text: str, hierarchy: Hierarchy) -> object:
    lines = _lines_of_objects(text)

    def located(pairs: list[tuple[str, object]]) -> _Object:
        node = _Object(pairs)
        node.line = next(lines)
        if len(node) < len(pairs):
            raise hierarchy.error("a key occurs twice in this object.", node.line)
        if "@context" in node:
            raise hierarchy.error(
                "JSON-LD is not read, as its context may lie elsewhere. Save it as Turtle."
            )
        return node

    try:
        return json.loads(text, object_pairs_hook=located, parse_int=str)
    except json.JSONDecodeError as error:
        raise hierarchy.error(f"this is not valid JSON ({error.msg}).", error.lineno) from None
    except RecursionError:
        raise hierarchy.error("this JSON nests too deeply.") from None


def _lines_of_objects(text: str) -> Iterator[int]:
    """The line on which each object opens, in the order in which they close."""
    line, opened = 1, []
    for token in _BRACE.finditer(text):
        if token[0] == "\n":
            line += 1
        elif token[0] == "{":
            opened.append(line)
        elif token[0] == "}":
            yield opened.pop()
