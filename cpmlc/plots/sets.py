"""Pictures of prediction sets: how large they are, and how often they hold each class."""

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from cpmlc import validation
from cpmlc.decision.modelling.set_terms import IN, PLACES, TRUE_CLASS
from cpmlc.decision.rule import DecisionRule, SetRule
from cpmlc.decision.solution import Solution
from cpmlc.errors import InputError
from cpmlc.plots.canvas import INK, axes, colour, expected, texts

_MOST_BARS = 60
_MOST_NAMES = 25


def plot_sets(
    solution: Solution | DecisionRule,
    scores: ArrayLike,
    y: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Axes:
    """Draw the sizes of a rule's sets on some rows, and beside them the coverage of each class.

    The coverage is measured on ``y``, or else on the scores. The first panel's axes are returned.
    """
    rule = solution.rule if isinstance(solution, Solution) else solution
    if not isinstance(rule, DecisionRule):
        raise expected("the solution or the rule of a DecisionProblem", rule)
    sets = np.asarray(rule.sets(scores, groups, random_state=0))
    if not len(sets):
        raise InputError("There are no rows to draw.")
    masses = validation.normalised(validation.class_scores(scores, rule.classes))
    if y is not None:
        known = validation.Names(rule.classes, "class")
        truth = validation.positions(validation.per_row(y, len(sets), "y"), known, "y")
        masses = truth[:, None] == np.arange(len(rule.classes))
    left, right = plt.subplots(1, 2, figsize=(10.5, 4), layout="constrained")[1]

    sizes = sets.sum(axis=1)
    edges = np.arange(0.5, sizes.max() + (step := -(-sizes.max() // _MOST_BARS)), step)
    left.hist(
        sizes, edges, weights=np.full(len(sizes), 1 / len(sizes)), color=colour(0), rwidth=0.9
    )
    left.axvline(sizes.mean(), color=INK, linestyle="--", label=f"mean {sizes.mean():.3g}")
    left.set(xlabel="classes in the set", ylabel="share of rows")
    left.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))

    hits, totals = (sets * masses).sum(axis=0), masses.sum(axis=0)
    present = np.flatnonzero(totals)
    order = present[np.argsort(hits[present] / totals[present], kind="stable")]
    right.plot(hits[order] / totals[order], "o", color=colour(0), markersize=_dot(len(order)))
    overall = hits.sum() / totals.sum()
    right.axhline(overall, color=INK, linestyle="--", label=f"all rows {overall:.1%}")
    if len(order) <= _MOST_NAMES:
        names = texts(rule.classes[at] for at in order)
        right.set_xticks(range(len(order)), names, rotation=45, ha="right", rotation_mode="anchor")
    right.set(xlabel="classes, from the least covered", ylabel="coverage")
    for ax in (left, right):
        _finish(ax)
    return left


def plot_classes(solution: Solution[SetRule], ax: Axes | None = None) -> Axes:
    """A dot for each class: the mean size of its cases' sets, and how often they hold it."""
    rule = solution.rule
    table = solution.table.reshape(-1, 2, 2, len(rule.classes)).sum(axis=0)
    present = np.flatnonzero(totals := table[TRUE_CLASS].sum(axis=0))
    coverage, filled = table[[TRUE_CLASS, PLACES], IN][:, present] / totals[present]
    sizes, ax = filled * rule.options.max_size, axes(ax)
    ax.plot(sizes, coverage, "o", color=colour(0), markersize=_dot(len(present)))
    size, overall = (np.average(own, weights=totals[present]) for own in (sizes, coverage))
    ax.plot(
        size, overall, "+", color=colour(1), ms=14, mew=2, label=f"all: {size:.3g}, {overall:.1%}"
    )
    for at in {coverage.argmin(), sizes.argmax()}:
        (name,) = texts([rule.classes[present[at]]])
        ax.annotate(name, (sizes[at], coverage[at]), (4, 4), textcoords="offset points", size=8)
    ax.set(xlabel="mean size of the sets of a class's cases", ylabel="coverage of the class")
    ax.set_ylim(min(ax.get_ylim()[0], overall - 0.02), max(ax.get_ylim()[1], overall + 0.02))
    _finish(ax).legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _dot(count: int) -> float:
    return float(np.clip(40 / np.sqrt(count), 2, 6))


def _finish(ax: Axes) -> Axes:
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return ax
