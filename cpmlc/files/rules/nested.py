"""Ontologies in the JSON form of AudioSet: a list of classes, each with its ``child_ids``."""

import json
import re
from typing import Any

from cpmlc.files.rules.hierarchy import Hierarchy

_ID = re.compile(r'"id"\s*:')


def parse_audioset(text: str, source: str | None = None) -> Hierarchy:
    """The classes by id. Their names are aliases."""
    hierarchy = Hierarchy(source)
    classes = _classes(text, hierarchy)
    lines = _lines_of_ids(text, len(classes))
    for entry, line in zip(classes, lines, strict=True):
        hierarchy.add_label(str(entry["id"]), line)
    for entry, line in zip(classes, lines, strict=True):
        children = entry.get("child_ids") or []
        if not isinstance(children, list):
            raise hierarchy.error(f"the child_ids of {entry['id']!r} must be a list.", line)
        for child in map(str, children):
            if child not in hierarchy.labels:
                raise hierarchy.error(
                    f"{entry['id']!r} has the child {child!r}, but no class has that id.", line
                )
            hierarchy.add_edge(child, str(entry["id"]), line)
    hierarchy.titles = {str(each["id"]): str(each["name"]) for each in classes if each.get("name")}
    hierarchy.add_aliases((title, label) for label, title in hierarchy.titles.items())
    return hierarchy


def _classes(text: str, hierarchy: Hierarchy) -> list[dict[str, Any]]:
    try:
        classes = json.loads(text)
    except json.JSONDecodeError as error:
        raise hierarchy.error(f"this is not valid JSON ({error.msg}).", error.lineno) from None
    except (RecursionError, ValueError):
        raise hierarchy.error("this JSON nests too deeply or has an endless number.") from None
    if not (
        isinstance(classes, list)
        and all(isinstance(entry, dict) and "id" in entry for entry in classes)
        and any("child_ids" in entry for entry in classes)
    ):
        raise hierarchy.error(
            'a JSON hierarchy is a list of classes like {"id": "animal", "child_ids": ["dog"]}.'
        )
    return classes


def _lines_of_ids(text: str, count: int) -> list[int | None]:
    """The line of each class. The json module keeps no positions, so look for the keys."""
    lines: list[int | None] = [
        number for number, line in enumerate(text.split("\n"), 1) for _ in _ID.finditer(line)
    ]
    return lines if len(lines) == count else [None] * count
