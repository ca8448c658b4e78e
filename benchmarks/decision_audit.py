"""Audit two heuristics for performance constraints: dual ascent, and a grid of thresholds."""

import numpy as np
import pandas as pd

import cpmlc
from benchmarks.harness import markdown, shared
from benchmarks.speed.decisions import example, example_arrays


def dual_ascent(masses, cost, alpha, gamma, steps):
    """The paper's method: climb the dual function, here by projected gradient steps."""
    multipliers = np.zeros(len(gamma))
    for step in range(steps):
        chosen = (masses @ (cost + np.tensordot(multipliers, alpha, 1)).T).argmin(axis=1)
        table = np.array([np.bincount(chosen, column, len(cost)) for column in masses.T]).T
        slopes = np.tensordot(alpha, table) - gamma
        multipliers = np.maximum(multipliers + 200 / np.sqrt(1 + step) * slopes, 0)
    return multipliers


def audit_ascent():
    problem, masses = example(200)
    cells, arrays = cpmlc.Cells.from_masses(masses), example_arrays(problem)
    tried = {f"{steps:,} steps": dual_ascent(masses, *arrays, steps) for steps in (10, 100, 1000)}
    tried["As printed in the paper"] = [4.04, 4.04, 2.04, 4.39, 3.92, 3.92]
    lines = []
    for name, multipliers in tried.items():
        verdict = problem.verify(cells, multipliers=multipliers)
        worst = max(-result.slack / result.upper for result in verdict.constraints.values())
        figures = (verdict.dual_bound, verdict.objective, verdict.optimum)
        broken = [f"{len(verdict.broken)} of 6", f"{max(worst, 0):.1%}"]
        lines.append([name, *(f"{figure:.6f}" for figure in figures), *broken])
    header = ["Multipliers", "Dual bound", "Their rule's cost", "Optimum", "Broken", "Worst excess"]
    return markdown(header, lines)


def audit_thresholds():
    scores = pd.read_csv(shared("cases/cifar10_scores.csv.gz")).drop(columns="label")
    cells, confidence = cpmlc.Cells.from_scores(scores), scores.max(axis=1)
    lines = []
    for bound in ("error <= 0.02", "miss(*) <= 0.01"):
        problem = cpmlc.DecisionProblem(
            scores.columns, "reject", "error + reject", subject_to=[bound]
        )
        for points in (21, 101):
            # A higher threshold only costs more, so the first that is feasible is the grid's best.
            for threshold in np.linspace(0, 1, points):
                decisions = scores.idxmax(axis=1).where(confidence >= threshold, "reject")
                if (verdict := problem.verify(cells, decisions)).feasible:
                    break
            figures = (
                f"{figure:.6f}" for figure in (verdict.objective, verdict.optimum, verdict.gap)
            )
            share = f"{verdict.gap / verdict.optimum:.1%}"
            lines.append([f"`{bound}`", points, f"{threshold:.2f}", *figures, share])
    header = ["Constraint", "Grid points", "Best threshold", "Cost", "Optimum", "Gap", "Extra cost"]
    return markdown(header, lines)


if __name__ == "__main__":
    print(audit_ascent(), audit_thresholds(), sep="\n\n")
