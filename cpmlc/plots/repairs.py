"""Pictures of repairs: the rules that rows break, one ranking's changes, and a heuristic's gaps."""

import re
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from cpmlc.plots.canvas import INK, axes, colour, expected, texts
from cpmlc.ranking.rankings import Rankings
from cpmlc.repairing.result import RepairResult
from cpmlc.repairing.verification import Verification
from cpmlc.validation import count

if TYPE_CHECKING:
    from cpmlc.repairing.annotations import LabelReport

_BLUE, _ORANGE, _GREY = to_hex(tuple(colour(0))), to_hex(tuple(colour(1))), "#A6A6A6"
_MOST_BINS = 30
_MOST_LABELS = 40
_PLACES_BELOW_SPLIT = 3
_LONGEST_RULE = 56
_QUOTED = re.compile(r'"[^"$]*"')


def plot_violations(
    report: "RepairResult | LabelReport", most: int = 15, ax: Axes | None = None
) -> Axes:
    """Bars of the number of rows that break each rule, for the ``most`` that are broken most.

    ``report`` is the result of `repair`, for the rows as they came, or that of `check_labels`.
    """
    if not hasattr(report, "by_rule"):
        raise expected("the result of repair or check_labels", report)
    counts = list(report.by_rule.items())
    shown = counts[: count(most, "most")]
    ax = axes(ax, (7.0, 1.3 + 0.3 * max(len(shown), 1)))
    rows = [rows for _, rows in shown]
    bars = ax.barh(range(len(shown)), rows, color=_BLUE)
    ax.bar_label(bars, [f"{number:,}" for number in rows], padding=3)
    ax.set_yticks(
        range(len(shown)), texts((_QUOTED.sub(_short, name) for name, _ in shown), _LONGEST_RULE)
    )
    ax.set(xlim=(0, 1.15 * max(rows, default=1)), ylim=(max(len(shown), 1) - 0.4, -0.6))
    ax.set_xlabel(f"rows that break the rule, of {len(report):,}")
    cut = f": the first {len(shown)} of {len(counts):,}" if len(shown) < len(counts) else ""
    ax.set_title(f"Violations by rule{cut}" if counts else "No rule is broken")
    _count_along(ax, ax.xaxis)
    return ax


def _short(label: re.Match[str]) -> str:
    return texts([label[0]])[0]


def plot_ranking(result: RepairResult, row: int, ax: Axes | None = None) -> Axes:
    """The ranking of the row at this position, before and after its repair.

    A dashed line joins the two splits. Labels far from them are left out.
    """
    if not isinstance(result, RepairResult):
        raise expected("the result of repair", result)
    before, after = result.rankings_at(row)
    was, now, names = before.relevant[0], after.relevant[0], texts(before.labels or ())
    shown = np.append(_worth_showing(before, after), True)
    # Places among the labels that are shown; the last entry is the split.
    places = np.array([r.positions[0, shown].argsort().argsort() for r in (before, after)])
    ax = axes(ax, (7.0, 1.6 + 0.3 * shown.sum()))
    for label, (left, right) in zip(np.flatnonzero(shown[:-1]), places.T[:-1], strict=True):
        changed = was[label] != now[label]
        ink = (_BLUE if now[label] else _ORANGE) if changed else _GREY
        ax.plot([0, 1], [left, right], "o-", color=ink, lw=1 + changed, zorder=2 + changed)
        for x, y, side, on in ((-0.04, left, "right", was), (1.04, right, "left", now)):
            name = ax.text(x, y, names[label], ha=side, va="center")
            name.set(color=ink if changed else INK, weight="bold" if on[label] else "normal")
    ax.plot([-0.6, 0, 1, 1.6], places[:, -1].repeat(2), "--", color=INK, lw=1)
    keys = [("turned on", _BLUE, "-"), ("turned off", _ORANGE, "-"), ("split", INK, "--")]
    handles = [Line2D([], [], label=key, color=ink, ls=dashes) for key, ink, dashes in keys]
    ax.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False)
    ax.set(xlim=(-0.6, 1.6), ylim=(shown.sum() - 0.5, -0.5), yticks=[])
    ax.set_xticks([0, 1], ["before", "after"])
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.spines[:].set_visible(False)
    hidden = f"; {(~shown).sum():,} labels left out" if not shown.all() else ""
    ax.set_title(f"Row {row}: {result.objective} cost {result.cost[row]:.4g}{hidden}")
    return ax


def plot_gaps(verification: Verification, ax: Axes | None = None) -> Axes:
    """A histogram of what the valid but costlier rows of a candidate cost above the optimum."""
    if not isinstance(verification, Verification):
        raise expected("the result of verify", verification)
    gaps = verification.gap[verification.valid & (verification.gap > 0)]
    ax = axes(ax, (7.0, 3.6))
    if gaps.size and (gaps == gaps.round()).all() and gaps.max() <= _MOST_BINS:
        ax.bar(*np.unique(gaps, return_counts=True), color=_ORANGE)
        ax.set_xlim(0, gaps.max() + 1)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif gaps.size:
        ax.hist(gaps, _MOST_BINS, range=(0, gaps.max()), color=_ORANGE, edgecolor="white")
    else:
        ax.text(0.5, 0.5, "No valid row has a gap.", ha="center", transform=ax.transAxes)
    ax.set(xlabel=f"{verification.better.objective} cost above the optimum", ylabel="rows")
    ax.set_title(
        f"{gaps.size:,} costlier rows, beside {verification.optimal.sum():,} optimal and "
        f"{np.isinf(verification.gap).sum():,} invalid"
    )
    _count_along(ax, ax.yaxis)
    return ax


def _worth_showing(before: Rankings, after: Rankings) -> np.ndarray:
    """The labels above or just below a split. Of too many, the changed and the nearest to it."""
    first, last = (r.positions[0, :-1] - r.split[0] for r in (before, after))
    wanted = np.minimum(first, last) <= _PLACES_BELOW_SPLIT
    by_interest = np.lexsort([np.abs(first), (first < 0) == (last < 0), ~wanted])
    wanted[by_interest[_MOST_LABELS:]] = False
    return wanted


def _count_along(ax: Axes, axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(6, integer=True))
    axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.spines[["top", "right"]].set_visible(False)
