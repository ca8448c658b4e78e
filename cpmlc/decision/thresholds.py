"""A rule for two classes, read off as thresholds on the second class's score."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from cpmlc.reporting import MOST_LINES, Table, number

if TYPE_CHECKING:
    from cpmlc.decision.rule import DecisionRule

# Log-odds beyond which a score is 0 or 1 to all purposes, and the halvings that find a threshold.
_LOWEST, _HIGHEST = -700.0, 36.0
_HALVINGS = 46
# Components that share a threshold differ by less than this in its log-odds, through rounding.
_ROUNDING = 1e-9


def threshold_table(rule: "DecisionRule") -> Table:
    """The ranges of the score, and what is decided in each."""
    groups = rule.groups if rule.groups and rule.needs_groups else [None]
    lines: list[list[str]] = []
    for position, group in enumerate(groups):
        if len(lines) >= MOST_LINES:
            lines.append(["...", f"{len(groups) - position:,} more groups", ""])
            break
        edges, shares = steps(rule, position)
        lines += [
            [str(group)] * (group is not None) + [span, _decision(rule, row)]
            for span, row in zip(_spans(edges), shares, strict=True)
        ]
    header = ["group"] * (groups[0] is not None) + [f"score of {rule.classes[1]}", "decision"]
    return Table(header, lines, "Rule", left=len(header))


def steps(rule: "DecisionRule", group: int) -> tuple[np.ndarray, np.ndarray]:
    """The scores at which the decision changes, and the distribution on each stretch.

    Every component takes each option on one interval, so nothing changes between two scores
    that get the same distribution. Bisection thus needs no inverse of the calibration.
    """

    def shares_at(odds: np.ndarray) -> np.ndarray:
        return rule.shares(_scores(odds), np.full(len(odds), group))

    low, high = np.array([_LOWEST]), np.array([_HIGHEST])
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = np.column_stack([low, middle]).ravel(), np.column_stack([middle, high]).ravel()
        changes = abs(shares_at(low) - shares_at(high)).max(axis=1, initial=0) > 1e-12
        low, high = low[changes], high[changes]
    starts = np.append(_LOWEST, high[np.diff(high, append=np.inf) > _ROUNDING])
    shares = shares_at(starts)
    new = abs(np.diff(shares, axis=0)).max(axis=1, initial=0) > 1e-12
    return _scores(starts[1:][new])[:, 1], shares[np.append(True, new)]


def _scores(odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, np.column_stack([odds, -odds])))


def _spans(edges: np.ndarray) -> list[str]:
    if not len(edges):
        return ["any"]
    ends = [0.0, *edges, 1.0]
    texts = [_told_apart(*trio) for trio in zip(ends, edges, ends[2:], strict=False)]
    between = [f"{low} to {high}" for low, high in pairwise(texts)]
    return [f"below {texts[0]}", *between, f"above {texts[-1]}"]


def _told_apart(before: float, edge: float, after: float) -> str:
    """An edge in six digits, or in as many as it takes to tell it from its neighbours."""
    for digits in range(6, 17):
        if number(edge, digits) not in (number(before, digits), number(after, digits)):
            break
    return number(edge, digits)


def _decision(rule: "DecisionRule", shares: np.ndarray) -> str:
    names, used = rule.options.names, np.flatnonzero(shares)
    if len(used) == 1:
        return names[used[0]]
    return "at random: " + ", ".join(f"{names[k]} {100 * shares[k]:.4g}%" for k in used)
