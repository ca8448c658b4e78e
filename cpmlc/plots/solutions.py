"""A fitting picture for any solution."""

from math import ceil

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm

from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solution import Solution
from cpmlc.plots import canvas
from cpmlc.plots.partition import plot_partition
from cpmlc.plots.scores import plot_simplex, plot_thresholds

_MOST_BANDS = 20
_MOST_TRIANGLES = 6
_MOST_NAMES = 30
_MOST_FIGURES = 12


def plot_solution(solution: Solution, ax: Axes | None = None) -> Axes:
    """Draw the picture that suits a solution, and return its axes.

    That is the partition over densities of one or two dimensions; else the thresholds for two
    classes or the simplex for three; else how each class is decided. For multi-label decisions
    it is each label's hits and errors.
    """
    if not isinstance(solution, Solution):
        raise canvas.expected("a Solution", solution)
    rule = solution.rule
    if not isinstance(rule, DecisionRule):
        return _plot_labels(solution, ax)
    groups = rule.groups if rule.groups and rule.needs_groups else ()
    if rule.densities is not None and rule.densities.dimension <= 2:
        return plot_partition(rule, ax)
    if len(rule.classes) == 2 and len(groups) <= _MOST_BANDS:
        return plot_thresholds(rule, ax)
    if len(rule.classes) == 3 and not groups:
        return plot_simplex(rule, ax)
    if len(rule.classes) == 3 and len(groups) <= _MOST_TRIANGLES and ax is None:
        rows = ceil(len(groups) / 2)
        figure = plt.figure(figsize=(12, 4 * rows), layout="constrained")
        for position, group in enumerate(groups, 1):
            panel = plot_simplex(rule, figure.add_subplot(rows, 2, position), group)
            panel.set_title(f"group {canvas.text(group)}")
        return figure.axes[0]
    return _plot_confusion(solution, ax)


def _plot_confusion(solution: Solution, ax: Axes | None) -> Axes:
    table = solution.table.sum(axis=0)
    # Of thousands of subsets, most are never chosen.
    shown = np.flatnonzero(table.any(axis=1))
    totals = table.sum(axis=0)
    rates = table[shown] / np.where(totals > 0, totals, 1)
    ax = canvas.axes(ax, (7.5, 6.0))
    # The square root keeps small error rates visible.
    image = ax.imshow(rates, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="probability given the true class")
    options = [solution.axes.options[k] for k in shown.tolist()]
    for axis, names in ((ax.xaxis, solution.axes.classes), (ax.yaxis, options)):
        step = ceil(len(names) / _MOST_NAMES)
        axis.set_ticks(range(0, len(names), step), [canvas.text(name) for name in names[::step]])
    plt.setp(ax.get_xticklabels(), rotation=45, ha="right", rotation_mode="anchor")
    if rates.shape[1] <= _MOST_FIGURES and len(rates) <= _MOST_NAMES:
        for row, column in np.argwhere(rates >= 0.005):
            rate = rates[row, column]
            ink = "white" if rate > 0.4 else canvas.INK
            ax.text(column, row, f"{rate:.2f}", ha="center", va="center", color=ink, size=8)
    ax.set(xlabel="true class", ylabel="decision")
    return ax


def _plot_labels(solution: Solution, ax: Axes | None) -> Axes:
    labels = solution.axes.blocks["label"]
    tables = np.moveaxis(solution.confusion, list(solution.axes.blocks).index("label"), 0)
    tables = tables.reshape(len(labels), -1, 2, 2).sum(axis=1)
    outcomes = {
        "found": tables[:, 1, 1],
        "missed": tables[:, 0, 1],
        "chosen wrongly": tables[:, 1, 0],
    }
    shown = np.argsort(-sum(outcomes.values()), kind="stable")[:_MOST_NAMES]
    ax = canvas.axes(ax, (7.0, 1.5 + 0.22 * len(shown)))
    left = np.zeros(len(shown))
    for (outcome, masses), shade in zip(outcomes.items(), (0, 4, 1), strict=True):
        widths = masses[shown] / tables[0].sum()
        ax.barh(range(len(shown)), widths, left=left, color=canvas.colour(shade), label=outcome)
        left += widths
    ax.set_yticks(range(len(shown)), [canvas.text(labels[k]) for k in shown])
    ax.set(ylim=(len(shown) - 0.4, -0.6), xlabel="share of rows")
    if len(shown) < len(labels):
        ax.set_title(f"The {len(shown)} most frequent of {len(labels):,} labels")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="lower right")
    return ax
