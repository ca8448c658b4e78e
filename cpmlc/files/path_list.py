"""Hierarchies written as one path a line: ``A > B > C`` or ``a/b/c``."""

import re

from cpmlc.files.hierarchy import Hierarchy, content_lines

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
