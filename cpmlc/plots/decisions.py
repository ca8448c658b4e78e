"""Pictures of decisions: a rule's regions, what it does to each class, and a trade-off."""

from collections.abc import Hashable, Sequence
from math import ceil
from typing import cast

import numpy as np
from matplotlib import patheffects
from matplotlib import pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm, to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from matplotlib.transforms import Transform
from numpy.typing import ArrayLike
from scipy.ndimage import distance_transform_edt

from cpmlc.decision.densities.base import Continuous, Density
from cpmlc.decision.densities.classes import ClassDensities, as_box
from cpmlc.decision.densities.univariate import Discrete
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.rule import DecisionRule, SetRule
from cpmlc.decision.solution import Solution
from cpmlc.decision.tradeoff import TradeOff
from cpmlc.errors import InputError, listing
from cpmlc.plots.canvas import INK, axes, colour, expected, text, texts
from cpmlc.plots.sets import plot_classes
from cpmlc.validation import class_scores, normalised

_MOST_BANDS = 20
_MOST_TRIANGLES = 6
_MOST_NAMES = 30
_MOST_FIGURES = 12
_LINE_POINTS = 2_000
_PLANE_POINTS = 500
_MOST_BARS = 80
_TAIL = 0.002
_CONTOUR_MASSES = (0.9, 0.5)
_CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [0.5, np.sqrt(3) / 2]])
_POINTS = 600
_MOST_DOTS = 5_000
_REJECT = "#8C8C8C"
_TINT = 0.4
_MOST_IN_LEGEND = 16
_LONGEST_IN_REGION = 16


def plot_solution(solution: Solution, ax: Axes | None = None) -> Axes:
    """Draw the picture that suits a solution, and return its axes.

    That is the partition over densities of one or two dimensions; else the thresholds for two
    classes or the simplex for three; else how each class is decided. For multi-label decisions
    it is each label's hits and errors, and for sets over many classes each class's coverage.
    """
    if not isinstance(solution, Solution):
        raise expected("a Solution", solution)
    rule = solution.rule
    if not isinstance(rule, DecisionRule):
        return _plot_labels(solution, ax)
    if isinstance(rule, SetRule):
        return plot_classes(solution, ax)
    groups = rule.groups if rule.groups and rule.needs_groups else ()
    if rule.densities is not None and rule.densities.dimension <= 2:
        return plot_partition(rule, ax)
    if len(rule.classes) == 2 and len(groups) <= _MOST_BANDS:
        return _plot_thresholds(rule, ax)
    if len(rule.classes) == 3 and not groups:
        return plot_simplex(rule, ax)
    if len(rule.classes) == 3 and len(groups) <= _MOST_TRIANGLES and ax is None:
        rows = ceil(len(groups) / 2)
        figure = plt.figure(figsize=(12, 4 * rows), layout="constrained")
        for position, group in enumerate(groups, 1):
            panel = plot_simplex(rule, figure.add_subplot(rows, 2, position), group)
            panel.set_title(f"group {text(group)}")
        return figure.axes[0]
    return _plot_confusion(solution, ax)


def _plot_confusion(solution: Solution, ax: Axes | None) -> Axes:
    table = solution.table.sum(axis=0)
    # Of thousands of subsets, most are never chosen.
    shown = np.flatnonzero(table.any(axis=1))
    totals = table.sum(axis=0)
    rates = table[shown] / np.where(totals > 0, totals, 1)
    ax = axes(ax, (7.5, 6.0))
    # The square root keeps small error rates visible.
    image = ax.imshow(rates, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="probability given the true class")
    options = [solution.axes.options[k] for k in shown.tolist()]
    for axis, names in ((ax.xaxis, solution.axes.classes), (ax.yaxis, options)):
        step = ceil(len(names) / _MOST_NAMES)
        axis.set_ticks(range(0, len(names), step), texts(names[::step]))
    plt.setp(ax.get_xticklabels(), rotation=45, ha="right", rotation_mode="anchor")
    if rates.shape[1] <= _MOST_FIGURES and len(rates) <= _MOST_NAMES:
        for row, column in np.argwhere(rates >= 0.005):
            rate = rates[row, column]
            ink = "white" if rate > 0.4 else INK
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
    ax = axes(ax, (7.0, 1.5 + 0.22 * len(shown)))
    left = np.zeros(len(shown))
    for (outcome, masses), shade in zip(outcomes.items(), (0, 4, 1), strict=True):
        widths = masses[shown] / tables[0].sum()
        ax.barh(range(len(shown)), widths, left=left, color=colour(shade), label=outcome)
        left += widths
    ax.set_yticks(range(len(shown)), texts(labels[k] for k in shown))
    ax.set(ylim=(len(shown) - 0.4, -0.6), xlabel="share of rows")
    if len(shown) < len(labels):
        ax.set_title(f"The {len(shown)} most frequent of {len(labels):,} labels")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_partition(
    solution: Solution | DecisionRule, ax: Axes | None = None, bounds: ArrayLike | None = None
) -> Axes:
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
    rule = _rule_of(solution)
    densities = rule.densities
    if densities is None or densities.dimension > 2:
        raise InputError(
            "plot_partition needs a rule from densities of one or two dimensions. "
            "plot_solution finds a picture for any other."
        )
    box = _view(densities) if bounds is None else as_box(bounds, densities.dimension)
    if densities.dimension == 1:
        return _on_line(axes(ax), rule, densities, *box[0])
    return _on_plane(axes(ax, (7.0, 5.2)), rule, densities, box)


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
    _draw_bands(ax, rule.options, edges, shares, transform=ax.get_xaxis_transform())
    heights = np.exp(densities.log_densities(x[:, None])) * densities.priors
    marker = "o" if densities.discrete and len(x) <= _MOST_BARS else None
    curves = [
        ax.plot(x, curve, color=colour(k), marker=marker, ms=4, label=_label(rule, k))[0]
        for k, curve in enumerate(heights.T)
    ]
    # The very top is left out, since a density may have a pole.
    peaks = np.nan_to_num(heights, posinf=0).max(axis=1)
    top = min(peaks.max(), 3 * np.quantile(peaks[peaks > 0], 0.99)) if peaks.any() else 1.0
    ax.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.08 * top), xlabel="x")
    ax.set_ylabel("prior × probability" if densities.discrete else "prior × density")
    _add_legend(ax, rule.options, shares, curves)
    return ax


def _on_plane(ax: Axes, rule: DecisionRule, densities: ClassDensities, box: np.ndarray) -> Axes:
    x, y = (np.linspace(low, high, _PLANE_POINTS) for low, high in box)
    points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    shares = rule.distribution_points(points).reshape(len(y), len(x), -1)
    _draw_regions(ax, rule.options, x, y, shares)
    heights = np.nan_to_num(np.exp(densities.log_densities(points)), posinf=0)
    keys = []
    for k, height in enumerate(heights.T):
        shade = tuple(colour(k))
        if levels := _levels(height, (x[1] - x[0]) * (y[1] - y[0])):
            ax.contour(x, y, height.reshape(len(y), len(x)), levels, colors=[shade], linewidths=1.2)
        keys.append(Line2D([], [], color=shade, label=_label(rule, k)))
    ax.set(xlabel="$x_1$", ylabel="$x_2$")
    if 0.5 < np.ptp(x) / np.ptp(y) < 2:
        ax.set_aspect("equal")
    _add_legend(ax, rule.options, shares, keys)
    return ax


def _label(rule: DecisionRule, position: int) -> str:
    return f"class {texts(rule.classes)[position]}"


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


def _quantiles(member: Density, axis: int, shares: list[float]) -> np.ndarray:
    if isinstance(member, Discrete):
        return member.quantile(shares)
    knots, below = cast(Continuous, member).marginal(axis)
    return np.interp(shares, below, knots)


def plot_simplex(
    solution: Solution | DecisionRule,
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
    rule = _rule_of(solution)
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

    ax = axes(ax, (7.0, 5.0))
    _draw_regions(ax, rule.options, x, y, shares)
    ax.add_patch(Polygon(_CORNERS, fill=False, color=INK, lw=1.5))
    if dots is not None:
        dots = dots[:: len(dots) // _MOST_DOTS + 1]
        ax.scatter(dots[:, 0], dots[:, 1], s=4, color=INK, alpha=0.4, lw=0)
    for label, corner, rise in zip(texts(rule.classes), _CORNERS, (-11, -11, 9), strict=True):
        name = ax.annotate(label, tuple(corner), (0, rise), textcoords="offset points")
        name.set(weight="bold", ha="center", va="center")
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.06, 0.94), aspect="equal")
    ax.set_axis_off()
    _add_legend(ax, rule.options, shares)
    return ax


def _plot_thresholds(rule: DecisionRule, ax: Axes | None = None) -> Axes:
    """Draw a two-class rule as a band along the score, one for each group."""
    groups = list(rule.groups or ()) if rule.needs_groups else [""]
    ax = axes(ax, (7.0, 1.6 + 0.6 * len(groups)))
    bottoms = 1.25 * np.arange(len(groups))[::-1]
    used = []
    for position, bottom in enumerate(bottoms):
        thresholds, shares = rule.steps(position)
        _draw_bands(ax, rule.options, np.r_[0, thresholds, 1], shares, bottom=bottom)
        ax.vlines(thresholds, bottom, bottom + 1, color=INK, lw=0.8)
        used.append(shares)
    ax.set_yticks(bottoms + 0.5, texts(groups))
    ax.tick_params(left=False)
    ax.spines[["left", "top", "right"]].set_visible(False)
    ax.set(xlim=(0, 1), ylim=(-0.15, bottoms[0] + 1.15))
    ax.set_xlabel(f"score of {text(rule.classes[1])}")
    _add_legend(ax, rule.options, np.concatenate(used))
    return ax


def plot_tradeoff(tradeoff: TradeOff, ax: Axes | None = None) -> Axes:
    """Draw the best objective as a bound moves, and mark the bounds that no rule meets.

    Parameters
    ----------
    tradeoff
        What a problem's ``tradeoff`` returns.
    ax
        Where to draw; by default in a new figure.
    """
    if not isinstance(tradeoff, TradeOff):
        raise expected("what problem.tradeoff(cells) returns", tradeoff)
    ax = axes(ax)
    order = np.argsort(tradeoff.bounds)
    bounds, objectives = tradeoff.bounds[order], tradeoff.objectives[order]
    statuses = np.array(tradeoff.statuses)[order]
    proved = "feasible" not in statuses
    ax.plot(
        bounds,
        objectives,
        "o-",
        ms=4,
        color=colour(0),
        label="optimum" if proved else "best found",
    )
    for status in dict.fromkeys(statuses[np.isnan(objectives)]):
        failed = bounds[statuses == status]
        marker = "x" if status == "infeasible" else "+"
        floor, at_foot = np.full(len(failed), 0.03), ax.get_xaxis_transform()
        ax.plot(failed, floor, marker, color=colour(1), label=str(status), transform=at_foot)
    if bounds[0] <= tradeoff.current <= bounds[-1]:
        ax.axvline(tradeoff.current, color=INK, ls=":", lw=1, label="bound as written")
    ax.set_xlabel(f"bound of {text(tradeoff.constraint)}")
    ax.set_ylabel(text(tradeoff.objective_text))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.legend(frameon=False)
    return ax


def _rule_of(subject: object) -> DecisionRule:
    """A rule, or a solution's rule."""
    rule = getattr(subject, "rule", subject)
    if isinstance(rule, SetRule):
        raise rule.options.refusal("A picture of regions")
    if not isinstance(rule, DecisionRule):
        raise expected("the solution of a DecisionProblem or its rule", rule)
    return rule


def option_colours(options: Options) -> np.ndarray:
    """Options × RGB: a class alone has a tint of its own colour, and ``reject`` is grey."""
    spare = iter(range(len(options.classes), len(options.classes) + len(options)))
    colours = [
        to_rgb(_REJECT) if rejects else colour(int(alone.argmax()) if alone.any() else next(spare))
        for alone, rejects in zip(options.alone, options.rejects, strict=True)
    ]
    return 1 - _TINT * (1 - np.array(colours))


def _draw_bands(
    ax: Axes,
    options: Options,
    edges: np.ndarray,
    shares: np.ndarray,
    bottom: float = 0,
    transform: Transform | None = None,
) -> None:
    """Colour each stretch between edges by its option, stacked where a random draw decides.

    The bands are one unit high from ``bottom``, in the data's coordinates or by ``transform``.
    """
    floor = np.full(len(shares), float(bottom))
    for share, fill in zip(shares.T, option_colours(options), strict=True):
        if share.any():
            band = ax.stairs(floor + share, edges, baseline=floor, fill=True, color=fill, lw=0)
            band.set_transform(transform or ax.transData)
            floor = floor + share


def _draw_regions(
    ax: Axes, options: Options, x: np.ndarray, y: np.ndarray, shares: np.ndarray
) -> None:
    """Colour, outline and name the regions of an even grid; ``shares`` is y × x × options.

    Points that have no shares at all stay blank.
    """
    inside = shares.any(axis=2)
    picture = np.dstack([(shares @ option_colours(options)).clip(0, 1), inside])
    extent = (x[0], x[-1], y[0], y[-1])
    ax.imshow(picture, origin="lower", extent=extent, aspect="auto", interpolation="antialiased")
    chosen = np.where(inside, shares.argmax(axis=2), -1)
    halo = [patheffects.withStroke(linewidth=3, foreground="white")]
    names = texts(options.names, _LONGEST_IN_REGION)
    for option in np.unique(chosen[inside]):
        region = chosen == option
        if (inside & ~region).any():
            outlined: np.ndarray = np.ma.array(region, mask=~inside, dtype=float)
            ax.contour(x, y, outlined, [0.5], colors="white", linewidths=1)
        depth = distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
        if depth.max() > len(x) / 50:
            deep = np.argwhere(depth >= 0.7 * depth.max())
            row, column = deep[np.square(deep - deep.mean(axis=0)).sum(axis=1).argmin()]
            name = names[option]
            ax.text(x[column], y[row], name, ha="center", va="center", path_effects=halo)


def _add_legend(
    ax: Axes, options: Options, shares: np.ndarray, others: Sequence[Artist] = ()
) -> None:
    """A legend beside the axes, of the options that fill most of the picture and other artists."""
    areas = shares.reshape(-1, len(options)).sum(axis=0)
    shown = sorted(k for k in np.argsort(-areas)[:_MOST_IN_LEGEND] if areas[k])
    fills = option_colours(options)
    verbs = np.where(options.holds.all(axis=1), "", "decide ")
    names = texts(options.names)
    handles = [Patch(color=fills[k], label=verbs[k] + names[k]) for k in shown]
    keys = [*handles, *others[:_MOST_IN_LEGEND]]
    ax.legend(handles=keys, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
