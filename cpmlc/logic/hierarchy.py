"""A hierarchy as rules: every child implies its parents."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from cpmlc.errors import InputError, listing
from cpmlc.files.hierarchy import Hierarchy
from cpmlc.logic.formula import Count, Excludes, Formula, Implies, Label, Or
from cpmlc.logic.rule import Rule
from cpmlc.logic.rules import RuleSet

Parents = dict[str, list[str]]


def from_edges(
    edges: Iterable[Sequence[Any]] | Mapping[Any, Any],
    exclusive_siblings: bool = False,
    parent_needs_child: bool = False,
) -> RuleSet:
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
    return edge_rules(hierarchy) + family_rules([hierarchy], exclusive_siblings, parent_needs_child)


def edge_rules(hierarchy: Hierarchy) -> RuleSet:
    """An implication for each edge and an exclusion for each disjoint pair."""
    label, file = cache(Label), hierarchy.source
    rules = [
        Rule(Implies(label(child), label(parent)), file=file, line=line)
        for child, parent, line in hierarchy.edges.values()
    ]
    rules += [
        Rule(Excludes((label(one),), (label(other),)), file=file, line=line)
        for (one, other), line in hierarchy.disjoint.items()
    ]
    notes = (*hierarchy.notes, *_cycle_notes(hierarchy))
    return RuleSet(rules, derived=hierarchy.labels, aliases=hierarchy.aliases, notes=notes)


def family_rules(
    hierarchies: Sequence[Hierarchy], exclusive_siblings: bool, parent_needs_child: bool
) -> RuleSet:
    """The optional rules on each parent's children, who may be spread over several files."""
    if not (exclusive_siblings or parent_needs_child):
        return RuleSet([])
    parents = _parents(hierarchies)
    if cycle := _cycle(parents):
        raise InputError(
            f"Labels on a cycle have no siblings or children of their own: {cycle}. Remove one of "
            "these edges, or leave out exclusive_siblings and parent_needs_child."
        )
    places = {
        name: (hierarchy.source, line)
        for hierarchy in reversed(hierarchies)
        for name, line in hierarchy.labels.items()
    }
    rules = []
    for parent, children in _families(parents).items():
        file, line = places[children[0].name if parent is None else parent]
        if exclusive_siblings and len(children) > 1:
            rules.append(Rule(Count("at most", 1, tuple(children)), file=file, line=line))
        if parent_needs_child and parent is not None:
            some: Formula = Or(tuple(children)) if len(children) > 1 else children[0]
            rules.append(Rule(Implies(Label(parent), some), file=file, line=line))
    notes = []
    if exclusive_siblings and (shared := [n for n in parents if len(_nearest(n, parents)) > 1]):
        notes.append(
            "Siblings exclude each other, so a label with parents in two branches can never be "
            f"on: {listing(shared)}."
        )
    return RuleSet(rules, notes=tuple(notes))


def _families(parents: Parents) -> dict[str | None, list[Label]]:
    """The children of each parent. The top labels stand under None."""
    families: dict[str | None, list[Label]] = {}
    for name in parents:
        above: Sequence[str | None] = _nearest(name, parents) or [None]
        for parent in above:
            families.setdefault(parent, []).append(Label(name))
    return families


def _nearest(name: str, parents: Parents) -> list[str]:
    """A label's parents without shortcuts, which would make it a sibling of its own ancestor."""
    if len(parents[name]) < 2:
        return parents[name]
    further: set[str] = set()
    waiting = list(parents[name])
    while waiting:
        new = set(parents[waiting.pop()]) - further
        further |= new
        waiting += new
    return [parent for parent in parents[name] if parent not in further]


def _parents(hierarchies: Sequence[Hierarchy]) -> Parents:
    parents: Parents = {name: [] for hierarchy in hierarchies for name in hierarchy.labels}
    for child, parent in dict.fromkeys(edge for each in hierarchies for edge in each.edges):
        parents[child].append(parent)
    return parents


def _cycle(parents: Parents) -> str | None:
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        names = error.args[1][::-1]
        return " -> ".join(names if len(names) <= 12 else [*names[:10], "...", names[-1]])
    return None


def _cycle_notes(hierarchy: Hierarchy) -> Iterator[str]:
    if cycle := _cycle(_parents([hierarchy])):
        yield (
            f"{hierarchy.source or 'The hierarchy'} has a cycle, {cycle}. "
            "The labels on a cycle are on or off together."
        )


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
