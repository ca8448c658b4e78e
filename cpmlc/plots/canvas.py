"""What the pictures of decisions share: axes, colours, legends and safe text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch
from scipy.ndimage import distance_transform_edt

from cpmlc.decision.modelling.options import Options
from cpmlc.decision.rule import DecisionRule
from cpmlc.errors import InputError

INK = "#333333"

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#F0E442", "#E69F00"]
_REJECT = "#8C8C8C"
_TINT = 0.4
_MOST_IN_LEGEND = 16
_LONGEST_TEXT = 48


def axes(ax: Axes | None, size: tuple[float, float] = (7.0, 4.4)) -> Axes:
    """The given axes, or those of a new figure."""
    return plt.subplots(figsize=size, layout="compressed")[1] if ax is None else ax


def expected(wanted: str, given: object) -> InputError:
    """The error for something that a picture cannot draw."""
    return InputError(f"Expected {wanted}, not a {type(given).__name__}.")


def rule_of(subject: Any) -> DecisionRule:
    """A rule, or a solution's rule."""
    rule = getattr(subject, "rule", subject)
    if not isinstance(rule, DecisionRule):
        raise expected("the solution of a DecisionProblem or its rule", rule)
    return rule


def text(name: object) -> str:
    """A user's name as matplotlib should show it: not too long, and never as a formula."""
    whole = str(name)
    short = whole if len(whole) <= _LONGEST_TEXT else whole[: _LONGEST_TEXT - 1] + "…"
    return short.replace("$", r"\$")


def colour(position: int) -> np.ndarray:
    """The colour of the class at a position, as red, green and blue."""
    if position < len(_COLOURS):
        return np.array(to_rgb(_COLOURS[position]))
    return np.array(colormaps["tab20b"](position * 7 % 20)[:3])


def option_colours(options: Options) -> np.ndarray:
    """Options × RGB: a class alone has a tint of its own colour, and ``reject`` is grey."""
    spare = iter(range(len(options.classes), len(options.classes) + len(options)))
    colours = [
        to_rgb(_REJECT) if rejects else colour(int(alone.argmax()) if alone.any() else next(spare))
        for alone, rejects in zip(options.alone, options.rejects, strict=True)
    ]
    return 1 - _TINT * (1 - np.array(colours))


def draw_bands(
    ax: Axes, options: Options, edges: np.ndarray, shares: np.ndarray, **placing: Any
) -> None:
    """Colour each stretch between edges by its option, stacked where a lot decides.

    The bands are one unit high, from ``bottom=``; other keywords go to ``stairs``.
    """
    floor = np.full(len(shares), float(placing.pop("bottom", 0)))
    for share, fill in zip(shares.T, option_colours(options), strict=True):
        if share.any():
            ax.stairs(floor + share, edges, baseline=floor, fill=True, color=fill, lw=0, **placing)
            floor = floor + share


def draw_regions(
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
    for option in np.unique(chosen[inside]):
        region = chosen == option
        if (inside & ~region).any():
            outlined: np.ndarray = np.ma.array(region, mask=~inside, dtype=float)
            ax.contour(x, y, outlined, [0.5], colors="white", linewidths=1)
        depth = distance_transform_edt(np.pad(region, 1))[1:-1, 1:-1]
        if depth.max() > len(x) / 50:
            deep = np.argwhere(depth >= 0.7 * depth.max())
            row, column = deep[np.square(deep - deep.mean(axis=0)).sum(axis=1).argmin()]
            name = text(options.names[option])
            ax.text(x[column], y[row], name, ha="center", va="center", path_effects=halo)


def add_legend(ax: Axes, options: Options, shares: np.ndarray, others: Sequence[Any] = ()) -> None:
    """A legend beside the axes, of the options that fill most of the picture and other artists."""
    areas = shares.reshape(-1, len(options)).sum(axis=0)
    shown = sorted(k for k in np.argsort(-areas)[:_MOST_IN_LEGEND] if areas[k])
    fills = option_colours(options)
    verbs = np.where(options.holds.all(axis=1), "", "decide ")
    handles = [Patch(color=fills[k], label=verbs[k] + text(options.names[k])) for k in shown]
    handles += others[:_MOST_IN_LEGEND]
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
