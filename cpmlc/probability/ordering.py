"""The order in which the compiler decides variables: a tree decomposition by the min-fill rule.

References
----------
Kjærulff (1990), "Triangulation of graphs: algorithms giving small total state space".
Korhonen and Järvisalo (2021), "Integrating tree decompositions into decision heuristics of
propositional model counters".
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from heapq import heapify, heappop, heappush
from itertools import count

Graph = dict[int, set[int]]

# A longer statement is a vertex of its own, not a clique: all that it passes on is a running sum.
_LONGEST_CLIQUE = 20
# With more neighbours than this, a vertex is ranked by their number alone, and eliminated last.
_MOST_NEIGHBOURS = 60


def decision_order(scopes: Sequence[Collection[int]]) -> list[int]:
    """The variables of some statements, each before those that its value separates.

    Every subtree of the elimination tree is contiguous, and the smaller ones come first, so that
    few statements are half decided at any point.
    """
    neighbours = _eliminated(scopes)
    step = {vertex: at for at, vertex in enumerate(neighbours)}
    children: dict[int | None, list[int]] = defaultdict(list)
    size: dict[int, int] = {}
    for vertex, later in neighbours.items():
        size[vertex] = 1 + sum(size[child] for child in children[vertex])
        children[min(later, key=step.__getitem__, default=None)].append(vertex)
    order, waiting = [], list(children[None])
    while waiting:
        order.append(vertex := waiting.pop())
        waiting += sorted(children[vertex], key=lambda child: (size[child], child), reverse=True)
    return [vertex for vertex in order if vertex >= 0]


def width(scopes: Sequence[Collection[int]]) -> int:
    """An upper bound on the treewidth of some statements, or a number past any practical one."""
    return max(map(len, _eliminated(scopes).values()), default=0)


def _graph(scopes: Sequence[Collection[int]]) -> Graph:
    """Variables are joined where they share a statement. Long statements count from -1 down."""
    graph: Graph = defaultdict(set)
    for number, scope in enumerate(dict.fromkeys(map(frozenset, scopes))):
        if len(scope) > _LONGEST_CLIQUE:
            graph[~number] = set(scope)
        for variable in scope:
            graph[variable] |= {~number} if len(scope) > _LONGEST_CLIQUE else scope - {variable}
    return graph


def _eliminated(scopes: Sequence[Collection[int]]) -> Graph:
    """The vertices in the order of their elimination, each with the neighbours that it had left."""
    graph, clock = _graph(scopes), count()
    pairs = Counter(variable for scope in scopes if len(scope) == 2 for variable in scope)

    def rank(vertex: int) -> tuple[int, ...]:
        around = graph[vertex]
        crowded = len(around) > _MOST_NEIGHBOURS
        fill = 0 if crowded else sum(len(around - graph[other]) - 1 for other in around)
        # Among equals, what propagates most is kept for last, and so decided first. Then the
        # oldest goes, which peels a tree from its leaves to its centre.
        return crowded, fill, len(around), pairs[vertex], next(clock), vertex

    ranks = {vertex: rank(vertex) for vertex in sorted(graph, reverse=True)}
    heapify(heap := list(ranks.values()))
    eliminated: Graph = {}
    while heap:
        crowded, *_, vertex = entry = heappop(heap)
        if ranks[vertex] != entry:
            continue
        if crowded:
            rest = sorted(graph, key=ranks.__getitem__)
            return eliminated | {v: set(rest[at + 1 : at + 2]) for at, v in enumerate(rest)}
        around = eliminated[vertex] = graph.pop(vertex)
        for other in around:
            graph[other] |= around
            graph[other] -= {other, vertex}
        for other in sorted(around):
            ranks[other] = rank(other)
            heappush(heap, ranks[other])
    return eliminated
