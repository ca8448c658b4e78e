"""Repair on the part of the Gene Ontology that a row touches, against a cut of the whole graph."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

import cpmlc
from benchmarks.harness import Comparison, shared, timed

ROWS, BASELINE_ROWS, SCORED = 4_000, 100, 500
UNITS = 1e9  # Max-flow takes whole numbers.


def read_ontology() -> cpmlc.RuleSet:
    """The Gene Ontology of 2022: 43,558 terms and 77,055 edges."""
    return cpmlc.RuleSet.read(shared("data/obo/go_2022-07-01_edges.tsv.gz"))


def scattered_scores(rng: np.random.Generator, rows: int, labels: int, scored: int) -> csr_array:
    """Uniform scores for so many labels a row, drawn afresh for each."""
    columns = [np.sort(rng.choice(labels, scored, replace=False)) for _ in range(rows)]
    parts = rng.random(rows * scored), np.concatenate(columns), np.arange(rows + 1) * scored
    return csr_array(parts, shape=(rows, labels))


def whole_graph_cut(rules: cpmlc.RuleSet) -> Callable[[np.ndarray, np.ndarray], float]:
    """A function from some terms and their gains to the least cost, by OR-Tools' max-flow."""
    from ortools.graph.python.max_flow import SimpleMaxFlow

    number = {label: position for position, label in enumerate(rules.labels)}
    edges = [[number[end.name] for end in rule.formula.parts] for rule in rules]
    children, parents = np.array(edges, np.int32).T.copy()
    endless, source, sink = np.full(len(edges), 1 << 55), len(number), len(number) + 1

    def least_cost(terms: np.ndarray, gains: np.ndarray) -> float:
        flow = SimpleMaxFlow()
        flow.add_arcs_with_capacity(children, parents, endless)
        tails, heads = np.where(gains > 0, source, terms), np.where(gains > 0, terms, sink)
        flow.add_arcs_with_capacity(tails, heads, np.rint(np.abs(gains) * UNITS).astype(np.int64))
        if flow.solve(source, sink) != flow.OPTIMAL:
            raise AssertionError("max-flow failed")
        flow.get_source_side_min_cut()
        return flow.optimal_flow() / UNITS

    return least_cost


def logits(scores: np.ndarray) -> np.ndarray:
    """What it gains to have each label on, under the objective ``likelihood``."""
    scores = scores.clip(1e-9, 1 - 1e-9)
    return np.log(scores / (1 - scores))


def gene_ontology() -> list[Comparison]:
    """Seconds a row, for rows of 500 scored terms and the rest free."""
    rules = read_ontology()
    labels, cut = rules.labels, whole_graph_cut(rules)
    scores = scattered_scores(np.random.default_rng(0), ROWS, len(labels), SCORED)
    terms, gains = scores.indices.reshape(ROWS, -1), logits(scores.data).reshape(ROWS, -1)

    def scored_only(row: int) -> float:
        return cut(terms[row], gains[row])

    def with_tie_break(row: int) -> float:
        """A free term costs one unit, so that the fewest change, as they do in `cpmlc.repair`."""
        everything = np.full(len(labels), -1 / UNITS)
        everything[terms[row]] = gains[row]
        return cut(np.arange(len(labels)), everything)

    seconds, result = timed(lambda: cpmlc.repair(scores, rules, labels=labels, missing="free"))

    def against(name: str, solve: Callable[[int], float]) -> Comparison:
        baseline_seconds, costs = timed(lambda: list(map(solve, range(BASELINE_ROWS))))
        np.testing.assert_allclose(result.cost[:BASELINE_ROWS], costs, atol=1e-5)
        return Comparison(
            "Gene Ontology, a row of 500 scored terms",
            f"OR-Tools' max-flow on the whole graph, {name}",
            seconds / ROWS,
            baseline_seconds / BASELINE_ROWS,
            f"per row of {ROWS:,}",
        )

    return [
        against("with a cost for every term", with_tie_break),
        against("with costs for scored terms only", scored_only),
    ]


JOBS = [gene_ontology]
