"""A label hierarchy as plain data: what every hierarchy format is read into."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from cpmlc.errors import InputError, LimitError, ParseError, listing, suggestion

MAX_LABELS = 1_000_000
MAX_EDGES = 1_000_000
MAX_PATH_DEPTH = 100

JOINTS = (" > ", ">", "/")
DISJOINT = "disjoint_from"
DEFAULT_RELATIONS = ("is_a", "part_of", DISJOINT)

_SPELLINGS = {
    "isa": "is_a",
    "subclassof": "is_a",
    "rdfs:subclassof": "is_a",
    "partof": "part_of",
    "bfo:0000050": "part_of",
    "bfo0000050": "part_of",
    "disjointfrom": DISJOINT,
    "disjointwith": DISJOINT,
}


@dataclass(frozen=True)
class HierarchyOptions:
    """What the user says of a hierarchy's file; see `cpmlc.logic.reading.read_rules`."""

    relations: Sequence[str] | None = None
    child: str | None = None
    parent: str | None = None
    name: str | None = None
    levels: Sequence[str] = ()
    children: Sequence[str] = ()
    sheet: str | None = None
    unknown: Sequence[str] = ()


@dataclass
class Hierarchy:
    """Labels and the edges between them, in the order of their file.

    Attributes
    ----------
    source
        The file, for messages.
    labels
        Every label, with the line on which it first appears.
    edges
        The distinct (child, parent) pairs, with their lines.
    disjoint
        Pairs of labels that exclude each other, with their lines.
    aliases
        Other names by which labels are known.
    titles
        What people call the labels that are ids.
    notes
        Sentences that tell a user how the file was understood.
    """

    source: str | None = None
    labels: dict[str, int | None] = field(default_factory=dict)
    edges: dict[tuple[str, str], int | None] = field(default_factory=dict)
    disjoint: dict[tuple[str, str], int | None] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_label(self, label: str, line: int | None = None) -> None:
        """Take in a label, unless it is known already."""
        if not label:
            raise self.error("a label has an empty name.", line)
        if label not in self.labels:
            self.labels[label] = line
            self._require_at_most(len(self.labels), MAX_LABELS, "labels")

    def add_edge(self, child: str, parent: str, line: int | None = None) -> None:
        """Take in an edge and its ends. Some files mark a root as its own parent: no edge."""
        self.add_label(child, line)
        self.add_label(parent, line)
        if child != parent:
            self.edges.setdefault((child, parent), line)
            self._require_at_most(len(self.edges), MAX_EDGES, "edges")

    def add_link(self, label: str, relation: str, other: str, line: int | None) -> None:
        """Take in a relation that is to be followed: an exclusion or an edge."""
        if relation != DISJOINT:
            self.add_edge(label, other, line)
        elif (other, label) not in self.disjoint:
            self.add_label(label, line)
            self.add_label(other, line)
            self.disjoint.setdefault((label, other), line)
            self._require_at_most(len(self.disjoint), MAX_EDGES, "exclusions")

    def add_path(self, names: list[str], separator: str, line: int) -> str:
        """Take in a path from the top down, and return its label: the whole path."""
        self.require_depth(len(names))
        if not all(names):
            raise self.error(f"the path {separator.join(names)[:80]!r} has an empty name.", line)
        path = names[0]
        self.add_label(path, line)
        for name in names[1:]:
            parent, path = path, path + separator + name
            self.add_edge(path, parent, line)
        return path

    def add_tree(self, paths: Mapping[tuple[str, ...], int | None]) -> dict[tuple[str, ...], str]:
        """Take in paths from the top down, with their lines, and return the label of each.

        That is its last name or, where the name also stands elsewhere, the whole path.
        """
        nodes: dict[tuple[str, ...], int | None] = {}
        for path, line in paths.items():
            self.require_depth(len(path))
            for depth in range(len(path)):
                nodes.setdefault(path[: depth + 1], line)
        uses = Counter(path[-1] for path in nodes)
        labels = {path: path[-1] if uses[path[-1]] == 1 else " > ".join(path) for path in nodes}
        for path, line in nodes.items():
            self.add_edge(labels[path], labels.get(path[:-1], labels[path]), line)
        self.add_aliases((joint.join(path), labels[path]) for path in nodes for joint in JOINTS)
        if shared := [name for name, count in uses.items() if count > 1]:
            self.note(
                "these names stand in several places, and so go by their paths, as in 'a > b': "
                f"{listing(shared)}."
            )
        return labels

    def add_titles(self, titles: Mapping[str, str]) -> None:
        """Take in what people call the labels. A title serves as an alias if it is unique."""
        self.titles |= titles
        self.add_aliases((title, label) for label, title in titles.items())

    def add_aliases(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Take in (alias, label) pairs, but no alias that is a label or stands for two."""
        distinct = dict.fromkeys(pairs)
        uses = Counter(alias for alias, _ in distinct)
        for alias, label in distinct:
            if alias and uses[alias] == 1 and alias not in self.labels and label in self.labels:
                self.aliases.setdefault(alias, label)

    def note(self, sentence: str) -> None:
        """Record how the file was understood."""
        self.notes.append(f"{self.source}: " + sentence if self.source else sentence)

    def error(self, message: str, line: int | None = None) -> InputError:
        """An error that names the file and the line."""
        place = ", ".join(filter(None, [self.source, f"line {line}" if line else None]))
        text = f"{place}: " + message if place else message
        return ParseError(text, line) if line else InputError(text)

    def require_depth(self, depth: int) -> None:
        """Refuse a path that is too long."""
        self._require_at_most(depth, MAX_PATH_DEPTH, "names in a path")

    def _require_at_most(self, count: int, limit: int, things: str) -> None:
        if count > limit:
            raise LimitError(
                f"{self.source or 'The hierarchy'} has more than {limit:,} {things}, which is the "
                "limit. Keep only the part that your labels lie in."
            )


class Relations:
    """Decides which of a file's relations are followed, and counts them for the report."""

    def __init__(
        self, wanted: Sequence[str] | None, usual: Sequence[str] = DEFAULT_RELATIONS
    ) -> None:
        self._wanted = [*map(relation_name, usual if wanted is None else wanted)]
        self._asked = wanted is not None
        self._seen: Counter[str] = Counter()

    def is_known(self, relation: str) -> bool:
        """Whether a word of a table is surely a relation, and not a label."""
        return relation_name(relation) in (*self._wanted, *DEFAULT_RELATIONS)

    def follows(self, relation: str) -> bool:
        """Count one use of a relation, given by its standard name, and say if it is wanted."""
        self._seen[relation] += 1
        return relation in self._wanted

    def report(self, hierarchy: Hierarchy) -> None:
        """Note what was followed. A file of which nothing was followed is refused."""
        counts = {name: f"{name} ({count:,})" for name, count in self._seen.most_common()}
        followed = [text for name, text in counts.items() if name in self._wanted]
        ignored = [text for name, text in counts.items() if name not in self._wanted]
        if ignored and not followed:
            raise hierarchy.error(
                f"none of its relations is followed. It has {listing(ignored)}, and the option "
                f"'relations' asks for {listing(self._wanted) or 'none'}."
            )
        for name in self._wanted if self._asked and self._seen else ():
            if name not in (*self._seen, *DEFAULT_RELATIONS):
                hierarchy.note(f"there is no relation {name!r}.{suggestion(name, self._seen)}")
        if followed:
            rest = f"; ignored {listing(ignored)}" if ignored else ""
            hierarchy.note(f"followed {listing(followed)}{rest}.")


@lru_cache(maxsize=256)
def relation_name(text: str) -> str:
    """The standard spelling of a relation: ``isa``, ``is a`` and ``IS-A`` are all ``is_a``."""
    words = re.split(r"[\s_-]+", str(text).strip().casefold())
    return _SPELLINGS.get("".join(words), "_".join(words))


def content_lines(text: str) -> Iterator[tuple[int, str]]:
    """The numbered, stripped lines that are neither blank nor a ``#`` comment."""
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.strip()) and not line.startswith("#"):
            yield number, line
