"""Options that the objective and the constraints cannot tell apart.

To maximise ``recall(a)`` under ``fpr(a) <= 0.05``, it does not matter what the other cases are
called. The solver need only consider one of those options, and the rule should still give each
case its likeliest class.
"""

from dataclasses import replace

import numpy as np

from cpmlc.decision.mixture import distance
from cpmlc.decision.options import Options
from cpmlc.decision.programme import Linear, Programme, Quantity, forms_of

# Far above the surcharge that orders ties, and far below the lean that splits them.
_NUDGE = 1e-8


class Twins:
    """For each block and option, the first option that counts the same in every form."""

    def __init__(self, programme: Programme) -> None:
        self._programme = programme
        blocks, options, classes = programme.shape
        # Random weights reduce each option to one number. Equal numbers that are no twins would
        # only cost optimality, which the certificate would then deny.
        generator = np.random.default_rng(0)
        forms = [
            form * (generator.uniform(1, 2) / (abs(form.values).max(initial=0) or 1))
            for form in forms_of(programme, generator.random())
        ]
        blend = Linear.total(forms).dense(programme.shape) * generator.uniform(1, 2, classes)
        keys = np.arange(blocks)[:, None] + 1j * blend.sum(axis=2)
        _, first, kinds, counts = np.unique_all(keys)
        self._first, self._twinned = first[kinds] % options, counts[kinds] > 1
        self._scale = distance(programme.objective.pieces[0].numerator.dense(programme.shape), 0)

    def __bool__(self) -> bool:
        return bool(self._twinned.any())

    def reduced(self) -> Programme:
        """The programme with the same optimum, in which all but the first twins cost extra."""
        objective, (_, options, classes) = self._programme.objective, self._programme.shape
        later = np.repeat(self._first != np.arange(options), classes)
        extra = Linear.of(later * objective.sign * (self._scale or 1))
        pieces = tuple(
            Quantity(each.numerator + extra, each.denominator) for each in objective.pieces
        )
        return replace(self._programme, objective=replace(objective, pieces=pieces))

    def restored(self, costs: np.ndarray, options: Options) -> np.ndarray:
        """Components in which twins cost the same again, but for a slight reward for accuracy.

        That can move a tied case to another option, so the rule must be measured again.
        """
        shared = np.take_along_axis(costs, self._first[None, :, :, None], axis=2)
        return shared - _NUDGE * (self._scale or 1) * (self._twinned[:, :, None] & options.alone)
