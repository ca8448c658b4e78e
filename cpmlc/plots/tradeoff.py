"""The optimum against one constraint's bound."""

import numpy as np
from matplotlib.axes import Axes

from cpmlc.decision.tradeoff import TradeOff
from cpmlc.plots import canvas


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
        raise canvas.expected("what problem.tradeoff(cells) returns", tradeoff)
    ax = canvas.axes(ax)
    order = np.argsort(tradeoff.bounds)
    bounds, objectives = tradeoff.bounds[order], tradeoff.objectives[order]
    statuses = np.array(tradeoff.statuses)[order]
    proved = "feasible" not in statuses
    ax.plot(
        bounds,
        objectives,
        "o-",
        ms=4,
        color=canvas.colour(0),
        label="optimum" if proved else "best found",
    )
    for status in dict.fromkeys(statuses[np.isnan(objectives)]):
        failed = bounds[statuses == status]
        marker = "x" if status == "infeasible" else "+"
        floor, at_foot = np.full(len(failed), 0.03), ax.get_xaxis_transform()
        ax.plot(failed, floor, marker, color=canvas.colour(1), label=str(status), transform=at_foot)
    if bounds[0] <= tradeoff.current <= bounds[-1]:
        ax.axvline(tradeoff.current, color=canvas.INK, ls=":", lw=1, label="bound as written")
    ax.set_xlabel(f"bound of {canvas.text(tradeoff.constraint)}")
    ax.set_ylabel(canvas.text(tradeoff.objective_text))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.legend(frameon=False)
    return ax
