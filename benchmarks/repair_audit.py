"""Audit greedy repair on the ROAD-R rules: ``python -m benchmarks.repair_audit``.

The rules are real and the scores synthetic. Each heuristic is written as its user would write it,
and `cpmlc.verify` measures it against the most probable valid set.
"""

from collections.abc import Callable

import numpy as np

import cpmlc
from benchmarks.harness import markdown, road_scores
from benchmarks.rule_sets import road_clauses, road_rules

ROWS = 20_000

Clauses = np.ndarray  # Clauses × labels: 1 where the label is wanted on, -1 where it is wanted off.


def support(clauses: Clauses, on: np.ndarray) -> np.ndarray:
    """Clauses × labels: the literals that a label set makes true."""
    return clauses == np.where(on, 1, -1)


def one_pass(clauses: Clauses, on: np.ndarray, costs: np.ndarray) -> None:
    """Go through the rules once, and mend each broken one by its cheapest label."""
    for clause in clauses:
        if not support(clause, on).any():
            on[np.where(clause != 0, costs, np.inf).argmin()] ^= True


def cheapest_first(clauses: Clauses, on: np.ndarray, costs: np.ndarray) -> None:
    """Change the cheapest label of any broken rule, again and again, but no label twice."""
    _repeat(clauses, on, lambda mended: np.where(mended > 0, costs, np.inf))


def best_ratio_first(clauses: Clauses, on: np.ndarray, costs: np.ndarray) -> None:
    """The same, but by the least cost for each broken rule that the change mends."""
    _repeat(clauses, on, lambda mended: np.where(mended > 0, costs / mended.clip(min=1), np.inf))


def _repeat(clauses: Clauses, on: np.ndarray, prices: Callable[[np.ndarray], np.ndarray]) -> None:
    unchanged = np.ones(len(on), bool)
    while True:
        broken = clauses[~support(clauses, on).any(axis=1)]
        if not (mended := np.count_nonzero(broken, axis=0) * unchanged).any():
            return
        label = prices(mended).argmin()
        on[label], unchanged[label] = not on[label], False


HEURISTICS = {
    "One pass over the rules": one_pass,
    "Cheapest label first": cheapest_first,
    "Least cost per rule mended": best_ratio_first,
}


def main() -> None:
    """Print the table, which counts only the rows that break a rule."""
    rules, (scores, truth) = road_rules(), road_scores(ROWS)
    broken = cpmlc.repair(scores, rules).repaired
    scores, truth = scores[broken], truth[broken]
    clauses = np.zeros((len(rules), scores.shape[1]), np.int8)
    for signs, literals in zip(clauses, road_clauses(), strict=True):
        signs[np.abs(literals) - 1] = np.sign(literals)
    costs = np.abs(np.log(scores / (1 - scores)))

    def line(name: str, sets: np.ndarray) -> list[str]:
        found = cpmlc.verify(scores, sets, rules)
        gaps = found.gap[found.valid & ~found.optimal]
        shares = (found.share_optimal, len(gaps) / len(sets), 1 - found.valid.mean())
        sizes = (f"{gaps.mean():.2f}", f"{gaps.max():.2f}") if gaps.size else ("-", "-")
        matches = (sets == truth).all(axis=1).mean()
        return [name, *(f"{share:.1%}" for share in shares), *sizes, f"{matches:.1%}"]

    lines = [line("No repair", scores > 0.5)]
    for name, heuristic in HEURISTICS.items():
        sets = scores > 0.5
        for on, row_costs in zip(sets, costs, strict=True):
            heuristic(clauses, on, row_costs)
        lines.append(line(name, sets))
    lines.append(line("`repair`", cpmlc.repair(scores, rules).relevant))
    print(f"{len(scores):,} of {ROWS:,} rows break a rule.\n")
    header = ["Method", "Optimal", "Costlier", "Invalid", "Mean gap", "Worst gap", "Exact matches"]
    print(markdown(header, lines))


if __name__ == "__main__":
    main()
