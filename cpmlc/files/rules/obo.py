"""Ontologies in the OBO format."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from cpmlc.errors import listing
from cpmlc.files.rules.hierarchy import (
    DISJOINT,
    Hierarchy,
    HierarchyOptions,
    Relations,
    relation_name,
)

_LINKS = ("is_a", "relationship", "intersection_of", DISJOINT, "equivalent_to", "union_of")
_TAGS = frozenset({"id", "name", "alt_id", "is_obsolete", *_LINKS})
# A value ends at its qualifiers or at a comment. A name may hold other braces, and a "!".
_VALUE = re.compile(r'((?:\\.|[^!{])*+)(\{(?:"(?:\\.|[^"])*+"|[^}])*+)?')
_NAME = re.compile(r"((?:\\.|(?!\s!|\{\s*[\w:]+\s*=).)*+)()")
_QUALIFIER = re.compile(r'([\w:]+)\s*=\s*(?:"((?:\\.|[^"])*+)"|([^,\s]*))')


class _Tag(NamedTuple):
    name: str
    words: list[str]
    line: int
    conditional: bool


def parse_obo(text: str, source: str, options: HierarchyOptions) -> Hierarchy:
    """The live terms by id, with the edges and exclusions of the relations that are followed."""
    hierarchy = Hierarchy(source)
    terms, obsolete = _terms(text, hierarchy)
    for term, tags in terms.items():
        hierarchy.add_label(term, tags[0].line)
    hierarchy.add_aliases(
        (tag.words[0], term) for term, tags in terms.items() for tag in tags if tag.name == "alt_id"
    )
    chosen = Relations(options.relations)
    for term, tags in terms.items():
        for relation, target, line in _links(tags):
            target = hierarchy.aliases.get(target, target)
            if target not in obsolete and chosen.follows(relation):
                hierarchy.add_link(term, relation, target, line)
    chosen.report(hierarchy)
    hierarchy.add_titles(
        {term: tag.words[0] for term, tags in terms.items() for tag in tags if tag.name == "name"}
    )
    if conditional := sum(tag.conditional for tags in terms.values() for tag in tags):
        hierarchy.note(
            f"left out conditional edges ({conditional:,}): with a gci_relation, or a cardinality "
            "that may be 0, an edge is no implication."
        )
    _note_surprises(hierarchy, obsolete, [name for name in hierarchy.labels if name not in terms])
    return hierarchy


def _terms(text: str, hierarchy: Hierarchy) -> tuple[dict[str, list[_Tag]], set[str]]:
    """The tags of each live term, which may be spread over stanzas, and the obsolete ids."""
    terms: dict[str, list[_Tag]] = {}
    obsolete = set()
    for line, tags in _term_stanzas(text, hierarchy):
        ids = [tag.words[0] for tag in tags if tag.name == "id"]
        if len(ids) != 1:
            raise hierarchy.error(f"a [Term] needs one id, and this one has {len(ids)}.", line)
        terms.setdefault(ids[0], []).extend(tags)
        if any(tag.name == "is_obsolete" and tag.words[0].lower() == "true" for tag in tags):
            obsolete.add(ids[0])
    live = {term: tags for term, tags in terms.items() if term not in obsolete}
    if not live:
        raise hierarchy.error("there is no [Term] that is not obsolete.")
    return live, obsolete


def _term_stanzas(text: str, hierarchy: Hierarchy) -> Iterator[tuple[int, list[_Tag]]]:
    start = 0  # The line of the open [Term], or 0 in the header and in other stanzas.
    tags: list[_Tag] = []
    for number, line in enumerate(text.split("\n"), 1):
        name, colon, value = line.partition(":")
        name = name.strip().lower()
        if name.startswith("["):
            if start:
                yield start, tags
            start, tags = number if name.startswith("[term]") else 0, []
        elif start and name in _TAGS:
            tags.append(_tag(name, value, number, hierarchy))
        elif start and name and name[0] not in "!#" and _lacks_colon(name, colon):
            raise hierarchy.error(f"expected 'tag: value', found {line.strip()[:60]!r}.", number)
    if start:
        yield start, tags


def _lacks_colon(before: str, colon: str) -> bool:
    """Whether a line has no colon after its tag. One inside an id, as in GO:1, does not count."""
    return not colon or before.partition(" ")[0] in _TAGS


def _tag(name: str, text: str, line: int, hierarchy: Hierarchy) -> _Tag:
    value, qualifiers = (_NAME if name == "name" else _VALUE).findall(text)[0]
    words = (re.sub(r"\\(.)", r"\1", value) if "\\" in value else value).split()
    if name == "relationship" and len(words) < 2:
        raise hierarchy.error("'relationship:' needs a relation and a term.", line)
    if not words and name != "name":
        raise hierarchy.error(f"'{name}:' has no value.", line)
    # Ids may not have spaces, but those of home-made files do.
    related = name in ("relationship", "intersection_of") and len(words) > 1
    conditional = name in _LINKS and bool(qualifiers) and _is_conditional(qualifiers)
    return _Tag(name, [*words[:related], " ".join(words[related:])], line, conditional)


def _is_conditional(qualifiers: str) -> bool:
    """Whether an edge holds only in some context, or allows that there is no such target."""
    given = {key: quoted or bare for key, quoted, bare in _QUALIFIER.findall(qualifiers)}
    bounded = "maxCardinality" in given or given.get("all_only") == "true"
    least = given.get("cardinality", given.get("minCardinality", "0" if bounded else "1"))
    return "gci_relation" in given or (least == "0" and given.get("all_some") != "true")


def _links(tags: list[_Tag]) -> Iterator[tuple[str, str, int]]:
    """A term that is an intersection implies each of its parts."""
    for name, words, line, conditional in tags:
        if name in _LINKS and not conditional:
            bare = "is_a" if name == "intersection_of" else name
            yield relation_name(words[0]) if words[1:] else bare, words[-1], line


def _note_surprises(hierarchy: Hierarchy, obsolete: set[str], undefined: list[str]) -> None:
    if obsolete:
        hierarchy.note(f"skipped obsolete terms ({len(obsolete):,}).")
    if undefined:
        hierarchy.note(f"kept as labels, though no [Term] defines them: {listing(undefined)}.")
    if hierarchy.disjoint:
        pairs = listing((f"{one} and {other}" for one, other in hierarchy.disjoint), most=3)
        hierarchy.note(
            f"{DISJOINT} keeps a row from having both of {pairs}. If a row may, as a protein has "
            "both a function and a location, set the option 'relations' to is_a,part_of."
        )
