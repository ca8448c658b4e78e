"""A rule's regions over the scores: a line for two classes, and a triangle for three."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from numpy.typing import ArrayLike

from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import InputError, listing
from cpmlc.plots import canvas
from cpmlc.validation import class_scores, normalised

_CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [0.5, np.sqrt(3) / 2]])
_POINTS = 600
_MOST_DOTS = 5_000


def plot_simplex(
    solution: Any,
    ax: Axes | None = None,
    group: Hashable = None,
    scores: ArrayLike | None = None,
) -> Axes:
    """Draw what is decided for every row of three scores. A corner is certainty of its class.

    Parameters
    ----------
    solution
        A solution with three classes, or its rule.
    ax
        Where to draw; by default in a new figure.
    group
        Whose partition to draw, where the rule treats groups differently.
    scores
        Rows × 3, to show as dots.
    """
    rule = canvas.rule_of(solution)
    if len(rule.classes) != 3:
        raise InputError(
            f"plot_simplex needs three classes, and this rule has {len(rule.classes)}. "
            "plot_solution finds a picture for any number."
        )
    if rule.needs_groups and group is None:
        raise InputError(
            f"This rule depends on the group ({listing(rule.groups or ())}): pass group=."
        )
    dots = None if scores is None else normalised(class_scores(scores, rule.classes)) @ _CORNERS
    x, y = (np.linspace(0, end, _POINTS) for end in _CORNERS.max(axis=0))
    plane = np.stack([*np.meshgrid(x, y), np.ones((len(y), len(x)))], axis=-1)
    rows = plane @ np.linalg.inv(np.c_[_CORNERS, np.ones(3)])
    inside = (rows >= 0).all(axis=2)
    shares = np.zeros((*inside.shape, len(rule.options)))
    shares[inside] = rule.distribution(
        rows[inside], None if group is None else np.full(inside.sum(), group)
    )

    ax = canvas.axes(ax, (7.0, 5.0))
    canvas.draw_regions(ax, rule.options, x, y, shares)
    ax.add_patch(Polygon(_CORNERS, fill=False, color=canvas.INK, lw=1.5))
    if dots is not None:
        dots = dots[:: len(dots) // _MOST_DOTS + 1]
        ax.scatter(dots[:, 0], dots[:, 1], s=4, color=canvas.INK, alpha=0.4, lw=0)
    for label, corner, rise in zip(rule.classes, _CORNERS, (-11, -11, 9), strict=True):
        placing: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center"}
        ax.annotate(canvas.text(label), tuple(corner), (0, rise), weight="bold", **placing)
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.06, 0.94), aspect="equal")
    ax.set_axis_off()
    canvas.add_legend(ax, rule.options, shares)
    return ax


def plot_thresholds(rule: DecisionRule, ax: Axes | None = None) -> Axes:
    """Draw a two-class rule as a band along the score, one for each group."""
    groups = list(rule.groups or ()) if rule.needs_groups else [""]
    ax = canvas.axes(ax, (7.0, 1.6 + 0.6 * len(groups)))
    bottoms = 1.25 * np.arange(len(groups))[::-1]
    used = []
    for position, bottom in enumerate(bottoms):
        thresholds, shares = rule.steps(position)
        canvas.draw_bands(ax, rule.options, np.r_[0, thresholds, 1], shares, bottom=bottom)
        ax.vlines(thresholds, bottom, bottom + 1, color=canvas.INK, lw=0.8)
        used.append(shares)
    ax.set_yticks(bottoms + 0.5, map(canvas.text, groups))
    ax.tick_params(left=False)
    ax.spines[["left", "top", "right"]].set_visible(False)
    ax.set(xlim=(0, 1), ylim=(-0.15, bottoms[0] + 1.15))
    ax.set_xlabel(f"score of {canvas.text(rule.classes[1])}")
    canvas.add_legend(ax, rule.options, np.concatenate(used))
    return ax
