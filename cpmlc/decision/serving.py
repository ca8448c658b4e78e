"""Deciding one row at a time, where the checks and chunks of a batch would take most of the time.

This takes only the plainest input. For anything else, sound or not, it gives None, and the general
path answers or names the fault.
"""

from bisect import bisect
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf
from random import SystemRandom
from typing import Any

import numpy as np

from cpmlc.decision.calibration import Calibration
from cpmlc.decision.modelling.mixture import untied
from cpmlc.decision.quantities import Units
from cpmlc.decision.thresholds import ThresholdChooser
from cpmlc.validation import BoolArray, FloatArray

# It has no state that a fork could copy or a caller could seed.
_fresh_uniform = SystemRandom().random

Choose = Callable[[list[float], float, int, int, Sequence[float]], int]
"""The option for a row's scores, given their sum, the component, the group and the amounts."""


class SingleRow:
    """Finds the option of one row, by drawing a component first and applying only that.

    A seed or a key fixes how a draw falls among the options, so there this answers only where
    all components agree.
    """

    def __init__(
        self,
        choose: Choose,
        weights: FloatArray,
        classes: int,
        groups: Sequence[Hashable] | None,
        units: Units,
    ) -> None:
        self._choose, self._classes, self._units = choose, classes, units
        self._edges = np.cumsum(weights)[:-1].tolist()
        self._groups = None if groups is None else {str(x): at for at, x in enumerate(groups)}

    def option(self, scores: Any, groups: Any, quantities: Any, fresh: bool) -> int | None:
        """The option's position. ``fresh`` says that neither a seed nor a key governs the draw."""
        if (row := _only(scores)) is None:
            return None
        if type(row) is float and self._classes == 2:
            row = [1 - row, row]
        if type(row) is not list or len(row) != self._classes:
            return None
        try:
            total = sum(row)
            if type(total) not in (float, int) or not (0 < total < inf and min(row) >= 0):
                return None
        except (TypeError, ValueError):
            return None
        group = 0 if self._groups is None else self._group(groups)
        amounts = self._amounts(quantities) if self._units else ()
        if group is None or amounts is None:
            return None
        if not self._edges:
            return self._choose(row, total, 0, group, amounts)
        if fresh:
            return self._choose(row, total, bisect(self._edges, _fresh_uniform()), group, amounts)
        components = range(len(self._edges) + 1)
        chosen = {self._choose(row, total, at, group, amounts) for at in components}
        return chosen.pop() if len(chosen) == 1 else None

    def _group(self, groups: object) -> int | None:
        name = _only(groups)
        return (self._groups or {}).get(str(name)) if type(name) in (str, int) else None

    def _amounts(self, quantities: object) -> list[float] | None:
        if not isinstance(quantities, Mapping):
            return None
        values = [_only(quantities.get(name)) for name in self._units]
        if not all(type(value) in (float, int) and 0 <= value < 1e100 for value in values):
            return None
        return [value / unit for value, unit in zip(values, self._units.values(), strict=True)]


def is_plain(random_state: object, keys: object) -> bool:
    """Whether a seed and the key of one row are so plainly sound that they need no check."""
    seeded = random_state is None or (type(random_state) is int and random_state >= 0)
    return seeded and (keys is None or type(_only(keys)) in (str, int))


def by_thresholds(chooser: ThresholdChooser, cuts: FloatArray) -> Choose:
    """For components × groups × classes of thresholds."""
    limits, own, fallback = cuts.tolist(), chooser.own.tolist(), chooser.fallback.tolist()

    def two_classes(row: list[float], total: float, component: int, group: int, _: object) -> int:
        first, second = limits[component][group]
        if row[1] / total >= second:
            return own[1]
        return own[0] if row[0] / total >= first else fallback[0]

    def top_class(row: list[float], total: float, component: int, group: int, _: object) -> int:
        top = row.index(highest := max(row))
        return own[top] if highest / total >= limits[component][group][top] else fallback[top]

    def sets(row: list[float], total: float, component: int, group: int, _: object) -> int:
        return int(chooser.choose(np.array([row]) / total, cuts[component, group])[0])

    return {"two classes": two_classes, "top class": top_class, "sets": sets}[chooser.kind]


def by_costs(costs: FloatArray, calibration: Calibration | None, calibrated: BoolArray) -> Choose:
    """For components × groups × options × columns of costs. A row's scale changes no choice."""
    tables, flags = list(map(list, untied(costs))), calibrated.tolist()

    def choose(
        row: list[float], total: float, component: int, group: int, amounts: Sequence[float]
    ) -> int:
        masses = np.array(row) / total
        if calibration is not None and flags[component]:
            logs = np.log(masses + calibration.floor)
            mixed = (
                logs * calibration.slope
                if calibration.matrix is None
                else logs @ calibration.mixing
            )
            logits = mixed + calibration.biases[group]
            masses = np.exp(logits - logits[logits.argmax()])
        if amounts:
            masses = np.multiply.outer([1.0, *amounts], masses).ravel()
        return int(tables[component][group].dot(masses).argmin())

    return choose


def _only(rows: object) -> Any:
    """The one entry of a list or an array, as Python's own values; None for anything else."""
    if type(rows) is np.ndarray:
        return rows.tolist()[0] if rows.ndim and len(rows) == 1 else None
    if type(rows) is list and len(rows) == 1:
        return rows[0].tolist() if isinstance(rows[0], np.ndarray | np.generic) else rows[0]
    return None
