"""A hierarchy as rules: every child implies its parents."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from cpmlc.errors import CpmlcWarning, InputError, listing
from cpmlc.files.rules.hierarchy import DISJOINT, Hierarchy
from cpmlc.logic.formula import Count, Formula, Implies, Label, Or
from cpmlc.logic.rule import Rule, RuleData

# How many exclusions are searched for labels that they rule out. `check_rules` finds them all.
_MOST_TRACED = 1_000

# Each label's parents, as an ordered set.
Parents = dict[str, dict[str, None]]


def from_edges(
    edges: Iterable[Sequence[Any]] | Mapping[Any, Any],
    exclusive_siblings: bool = False,
    parent_needs_child: bool = False,
) -> list[RuleData]:
    """The rules of a hierarchy that is given in Python.

    Parameters
    ----------
    edges
        (child, parent) pairs, a DataFrame of them, or a mapping or Series from each child to its
        parent or a list of its parents. The parent of a top label may be None or NaN.
    exclusive_siblings
        At most one child of each parent is on, and at most one of the top labels.
    parent_needs_child
        A label that has children is on only together with one of them.
    """
    hierarchy = Hierarchy()
    for child, parent in _pairs(edges):
        if _is_blank(child):
            raise InputError(f"The edge to {parent!r} has no child.")
        if _is_blank(parent):
            hierarchy.add_label(_name(child))
        else:
            hierarchy.add_edge(_name(child), _name(parent))
    parts = [edge_rules(hierarchy)]
    if exclusive_siblings or parent_needs_child:
        parts.append(family_rules([hierarchy], {}, exclusive_siblings, parent_needs_child))
    return parts


def edge_rules(hierarchy: Hierarchy) -> RuleData:
    """An implication for each edge and an exclusion for each disjoint pair."""
    label, file, titles = cache(Label), hierarchy.source, hierarchy.titles

    def in_words(one: str, sign: str, other: str) -> str | None:
        return (
            f"{titles[one]} {sign} {titles[other]}" if one in titles and other in titles else None
        )

    rules = [
        Rule(Implies(label(child), label(parent)), None, file, line, in_words(child, "->", parent))
        for (child, parent), line in hierarchy.edges.items()
    ]
    rules += [
        Rule(label(one).excludes(other), None, file, line, in_words(one, "excludes", other))
        for (one, other), line in hierarchy.disjoint.items()
    ]
    notes = (*hierarchy.notes, *_surprises(hierarchy))
    return RuleData(rules, derived=hierarchy.labels, aliases=hierarchy.aliases, notes=notes)


def family_rules(
    hierarchies: Sequence[Hierarchy],
    aliases: Mapping[str, str],
    exclusive_siblings: bool,
    parent_needs_child: bool,
) -> RuleData:
    """The optional rules on each parent's children, who may be spread over several files."""
    parents = _parents(hierarchies, aliases)
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        raise InputError(
            f"Labels on a cycle have no siblings or children of their own: {_cycle(error)}. Remove "
            "one of these edges, or leave out exclusive_siblings and parent_needs_child."
        ) from None
    nearest = {name: _without_shortcuts(above, parents) for name, above in parents.items()}
    places = {
        aliases.get(name, name): (hierarchy.source, line)
        for hierarchy in reversed(hierarchies)
        for name, line in hierarchy.labels.items()
    }
    rules = []
    for parent, children in _families(nearest).items():
        file, line = places[children[0].name if parent is None else parent]
        if exclusive_siblings and len(children) > 1:
            rules.append(Rule(Count("at most", 1, tuple(children)), file=file, line=line))
        if parent_needs_child and parent is not None:
            some: Formula = Or(tuple(children)) if len(children) > 1 else children[0]
            rules.append(Rule(Implies(Label(parent), some), file=file, line=line))
    if exclusive_siblings and (shared := [name for name in nearest if len(nearest[name]) > 1]):
        warnings.warn(
            "Siblings exclude each other, so a label with parents in two branches can never be "
            f"on: {listing(shared)}.",
            CpmlcWarning,
            stacklevel=4,
        )
    return RuleData(rules)


def _parents(hierarchies: Sequence[Hierarchy], aliases: Mapping[str, str]) -> Parents:
    parents: Parents = {aliases.get(name, name): {} for each in hierarchies for name in each.labels}
    for hierarchy in hierarchies:
        for child, parent in hierarchy.edges:
            parents[aliases.get(child, child)][aliases.get(parent, parent)] = None
    return parents


def _families(parents: Parents) -> dict[str | None, list[Label]]:
    """The children of each parent. The top labels stand under None."""
    families: dict[str | None, list[Label]] = {}
    for name, above in parents.items():
        for parent in above or [None]:
            families.setdefault(parent, []).append(Label(name))
    return families


def _without_shortcuts(above: dict[str, None], parents: Parents) -> dict[str, None]:
    """A label's nearest parents. An edge to a grandparent would make its own parent its sibling."""
    further: set[str] = set()
    waiting = list(above) if len(above) > 1 else []
    while waiting:
        new = parents[waiting.pop()].keys() - further
        further |= new
        waiting += new
    return {parent: None for parent in above if parent not in further}


def _surprises(hierarchy: Hierarchy) -> Iterator[str]:
    """Notes on a hierarchy that may not mean what its maker thinks."""
    source, parents = hierarchy.source or "The hierarchy", _parents([hierarchy], {})
    try:
        downwards = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        yield f"{source} has a cycle, {_cycle(error)}. Labels on a cycle are on or off together."
        return
    if barred := _barred(list(islice(hierarchy.disjoint, _MOST_TRACED)), parents, downwards):
        warnings.warn(
            f"{source}: {len(barred):,} labels lie under two that exclude each other, so they can "
            f"never be on: {listing(barred, 3)}. To leave {DISJOINT} out, set the option "
            "'relations' to is_a,part_of.",
            CpmlcWarning,
            stacklevel=5,
        )


def _barred(pairs: list[tuple[str, str]], parents: Parents, downwards: list[str]) -> list[str]:
    """The labels under both of some pair. Each carries a bit for every end of a pair above it."""
    if not pairs:
        return []
    ends = dict.fromkeys(parents, 0)
    for bit, (one, other) in enumerate(pairs):
        ends[one] |= 1 << bit
        ends[other] |= 1 << bit + len(pairs)
    for name in downwards:
        for parent in parents[name]:
            ends[name] |= ends[parent]
    return [name for name, bits in ends.items() if bits & bits >> len(pairs)]


def _cycle(error: CycleError) -> str:
    names = error.args[1][::-1]
    return " -> ".join(names if len(names) <= 12 else [*names[:10], "...", names[-1]])


def _pairs(edges: Any) -> Iterator[tuple[Any, Any]]:
    wanted = "A hierarchy is (child, parent) pairs, or a mapping from child to parent"
    if hasattr(edges, "columns"):
        named = {"child", "parent"} <= set(edges.columns)
        edges = (edges[["child", "parent"]] if named else edges).itertuples(index=False, name=None)
    elif hasattr(edges, "items"):
        edges = edges.items()
    if not _is_collection(edges):
        raise InputError(f"{wanted}; got {type(edges).__name__}. RuleSet.read reads files.")
    for edge in edges:
        pair = tuple(edge) if _is_collection(edge) else ()
        if len(pair) != 2 or _is_collection(pair[0]) or isinstance(pair[1], Mapping):
            raise InputError(f"{wanted}; got the entry {repr(edge)[:80]}.")
        child, above = pair
        for parent in (list(above) or [None]) if _is_collection(above) else [above]:
            yield child, parent


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value
    return value is None or str(value) in ("nan", "<NA>")


def _name(value: Any) -> str:
    """A root's blank parent turns a column of whole numbers into floats; 7.0 is the label 7."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
