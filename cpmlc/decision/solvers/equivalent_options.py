"""Options that the objective and the constraints cannot tell apart.

To maximise ``recall(a)`` under ``fpr(a) <= 0.05``, it does not matter what the other cases are
called. The solver need only consider one of those options, and the rule should still give each
case its likeliest class.
"""

from collections.abc import Sequence

import numpy as np

from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.problem_data import Linear, ProblemData, forms_of

# Far above the surcharge that orders ties, and far below the lean that splits them.
_NUDGE = 1e-8


def without_twins(forms: Sequence[Linear], pieces: int, shape: tuple[int, ...]) -> Sequence[Linear]:
    """Forms with the same optimum, in which all but the first of some twins cost extra.

    Twins would otherwise put every cell that takes one of them on a boundary.
    """
    later = _first_twins(forms, shape) != np.arange(shape[1])
    if not later.any():
        return forms
    extra = Linear.of(np.repeat(later, shape[2])) * _scale(forms[:pieces])
    return [*(piece + extra for piece in forms[:pieces]), *forms[pieces:]]


def with_twins(costs: np.ndarray, data: ProblemData, options: Options) -> np.ndarray | None:
    """Components in which twins cost the same, but for a slight reward for accuracy.

    That can move a tied case to another option, so the rule must be measured again. None if
    there are no twins.
    """
    forms = forms_of(data, level=np.euler_gamma)
    first = _first_twins(forms, data.shape)
    blocks, later = np.nonzero(first != np.arange(len(options)))
    if not len(later):
        return None
    twinned = np.zeros(first.shape, bool)
    twinned[blocks, later] = twinned[blocks, first[blocks, later]] = True
    reward = _NUDGE * _scale(forms[: len(data.objective.pieces)])
    shared = np.take_along_axis(costs, first[None, :, :, None], axis=2)
    return shared - reward * (twinned[:, :, None] & options.alone)


def _first_twins(forms: Sequence[Linear], shape: tuple[int, ...]) -> np.ndarray:
    """Blocks × options: the first option that counts the same in every form."""
    # Random weights reduce each option to one number, which only its twins share.
    generator = np.random.default_rng(0)
    weights = generator.uniform(1, 2, len(forms))
    blend = Linear.total(
        [form * (by / _scale([form])) for form, by in zip(forms, weights, strict=True)]
    )
    numbers = (blend.dense(shape) * generator.uniform(1, 2, shape[2])).sum(axis=2)
    _, first, kinds, _ = np.unique_all(np.arange(shape[0])[:, None] + 1j * numbers)
    return first[kinds] % shape[1]


def _scale(forms: Sequence[Linear]) -> float:
    return max(abs(form.values).max(initial=0) for form in forms) or 1.0
