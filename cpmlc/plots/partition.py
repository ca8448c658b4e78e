"""A rule's regions over the densities that it was solved on."""

from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cpmlc.decision.densities.base import Continuous
from cpmlc.decision.densities.classes import ClassDensities, as_box
from cpmlc.decision.densities.univariate import Discrete
from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import InputError
from cpmlc.plots import canvas

_LINE_POINTS = 2_000
_PLANE_POINTS = 500
_MOST_BARS = 80
_TAIL = 0.002
_CONTOUR_MASSES = (0.9, 0.5)


def plot_partition(solution: Any, ax: Axes | None = None, bounds: Any = None) -> Axes:
    """Draw what is decided where, over class densities of one or two dimensions.

    In one dimension the curves are prior × density. In two, each class's contours enclose 50% and
    90% of its mass.

    Parameters
    ----------
    solution
        A solution on `Cells.from_densities`, or its rule.
    ax
        Where to draw; by default in a new figure.
    bounds
        (low, high) for each axis; by default, wherever the mass is.
    """
    rule = canvas.rule_of(solution)
    densities = rule.densities
    if densities is None or densities.dimension > 2:
        raise InputError(
            "plot_partition needs a rule from densities of one or two dimensions. "
            "plot_solution finds a picture for any other."
        )
    box = _view(densities) if bounds is None else as_box(bounds, densities.dimension)
    if densities.dimension == 1:
        return _on_line(canvas.axes(ax), rule, densities, *box[0])
    return _on_plane(canvas.axes(ax, (7.0, 5.2)), rule, densities, box)


def _on_line(
    ax: Axes, rule: DecisionRule, densities: ClassDensities, low: float, high: float
) -> Axes:
    if densities.discrete:
        x = densities.atoms()
        x = x[(low <= x) & (x <= high)]
        if not len(x):
            raise InputError("The densities have no value between these bounds.")
        x = x[:: len(x) // _LINE_POINTS + 1]
    else:
        x = np.linspace(low, high, _LINE_POINTS)
    margin = np.diff(x).min() / 2 if len(x) > 1 else 0.5
    edges = np.r_[x[0] - margin, (x[1:] + x[:-1]) / 2, x[-1] + margin]
    shares = rule.distribution_points(x)
    canvas.draw_bands(ax, rule.options, edges, shares, transform=ax.get_xaxis_transform())
    heights = np.exp(densities.log_densities(x[:, None])) * densities.priors
    marker = "o" if densities.discrete and len(x) <= _MOST_BARS else None
    curves = [
        ax.plot(x, curve, color=canvas.colour(k), marker=marker, ms=4, label=_label(rule, k))[0]
        for k, curve in enumerate(heights.T)
    ]
    # The very top is left out, since a density may have a pole.
    peaks = np.nan_to_num(heights, posinf=0).max(axis=1)
    top = min(peaks.max(), 3 * np.quantile(peaks[peaks > 0], 0.99)) if peaks.any() else 1.0
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.08 * top), xlabel="x")
    ax.set_ylabel("prior × probability" if densities.discrete else "prior × density")
    canvas.add_legend(ax, rule.options, shares, curves)
    return ax


def _on_plane(ax: Axes, rule: DecisionRule, densities: ClassDensities, box: np.ndarray) -> Axes:
    x, y = (np.linspace(low, high, _PLANE_POINTS) for low, high in box)
    points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    shares = rule.distribution_points(points).reshape(len(y), len(x), -1)
    canvas.draw_regions(ax, rule.options, x, y, shares)
    heights = np.nan_to_num(np.exp(densities.log_densities(points)), posinf=0)
    keys = []
    for k, height in enumerate(heights.T):
        shade = tuple(canvas.colour(k))
        if levels := _levels(height, (x[1] - x[0]) * (y[1] - y[0])):
            ax.contour(x, y, height.reshape(len(y), len(x)), levels, colors=[shade], linewidths=1.2)
        keys.append(Line2D([], [], color=shade, label=_label(rule, k)))
    ax.set(xlabel="$x_1$", ylabel="$x_2$")
    if 0.5 < np.ptp(x) / np.ptp(y) < 2:
        ax.set_aspect("equal")
    canvas.add_legend(ax, rule.options, shares, keys)
    return ax


def _label(rule: DecisionRule, position: int) -> str:
    return f"class {canvas.text(rule.classes[position])}"


def _levels(heights: np.ndarray, area: float) -> list[float]:
    """The heights above which the contours' masses lie, as far as the view holds them."""
    falling = np.sort(heights)[::-1]
    places = np.searchsorted(np.cumsum(falling) * area, _CONTOUR_MASSES)
    # A little lower, so that a flat density shows its outline.
    return sorted({0.999 * falling[place] for place in places if place < len(falling)})


def _view(densities: ClassDensities) -> np.ndarray:
    """Dimension × (low, high): nearly all mass of every class, but no long tail."""
    box = []
    for axis in range(densities.dimension):
        low, lower, upper, high = np.transpose(
            [
                _quantiles(member, axis, [_TAIL, 0.25, 0.75, 1 - _TAIL])
                for member in densities.members
            ]
        )
        reach = 5 * (upper - lower) + densities.discrete
        box.append([np.maximum(low, lower - reach).min(), np.minimum(high, upper + reach).max()])
    return np.array(box) + np.diff(box) * [-0.03, 0.03]


def _quantiles(member: Any, axis: int, shares: list[float]) -> np.ndarray:
    if isinstance(member, Discrete):
        return member.quantile(shares)
    knots, below = cast(Continuous, member).marginal(axis)
    return np.interp(shares, below, knots)
