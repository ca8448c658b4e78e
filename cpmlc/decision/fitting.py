"""From labelled rows to a solution, with or without a guarantee."""

import warnings
from dataclasses import replace

import numpy as np

from cpmlc.decision.cells import Cells
from cpmlc.decision.empirical.fit import empirical_fit
from cpmlc.decision.empirical.sample import Family, Sample
from cpmlc.decision.empirical.sets import class_sample
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.promise import Promise
from cpmlc.decision.risk_control.guarantee import guaranteed_fit
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solution import Solution
from cpmlc.errors import CpmlcWarning, listing
from cpmlc.validation import FloatArray


def solve(
    goals: Specification,
    options: Options,
    cells: Cells,
    solver: str = "auto",
    promise: Promise | None = None,
    randomize: bool = True,
    seed: int = 0,
    family: Family = "auto",
) -> Solution:
    """Solve a decision problem on arranged cells that have true classes.

    Every ``solver`` gives the same answer. An LP with a variable for each labelled row would let
    the rule read the row's class, so whole rules are always mixed in the master LP.
    """
    sample = class_sample(cells.labelled_rows, goals, options, seed)
    if _runs_backwards(sample):
        warnings.warn(
            f"The score of {options.classes[1]!r} is lower on its own rows than on the others. "
            "Check the order of the classes; a single column is the second class's score.",
            CpmlcWarning,
            stacklevel=4,
        )
    return fit(sample, promise, randomize, family)


def _runs_backwards(sample: Sample) -> bool:
    """Whether two classes' scores are worse than chance, by five standard errors."""
    if sample.scores.shape[1] != 2:
        return False
    score, truth = (x - x.mean() for x in (sample.scores[:, 1], sample.truth[:, 0]))
    return bool(score @ truth < -5 * np.sqrt(len(sample)) * score.std() * truth.std() - 1e-6)


def fit(
    sample: Sample, promise: Promise | None = None, randomize: bool = True, family: Family = "auto"
) -> Solution:
    """The best rule found for a sample's problem, reported on all of its rows.

    With a ``promise``, the constraints hold for the population too.

    Raises
    ------
    InfeasibleError
        The constraints are proved impossible on these rows.
    NoRuleFoundError
        None was found, or the rows are too few for the confidence.
    """
    programme = sample.programme
    if promise is None:
        found, guarantee = empirical_fit(sample, randomize, family), None
    else:
        found, guarantee = guaranteed_fit(sample, promise, family, randomize)
    # The report rests on what the finished rule does, not on the solver's own sums.
    chances = sample.chances(rule := found.rule)
    at_random = sample.space.at_random(rule, sample, chances)
    table = sample.table_of(chances)
    if isinstance(rule, DecisionRule):
        rule = replace(rule, priors=sample.priors, quantities=sample.quantities)
    solution = Solution.of(
        programme,
        replace(found.mixture, table=table, bound=None),
        rule,
        sample.axes,
        notes=(*found.notes, *_switched_off(sample, table)),
        confidence=promise.confidence if promise else None,
        guarantee=guarantee,
        confidence_bounds=found.confidence_bounds,
    )
    return replace(solution, randomized_share=float(sample.shares @ at_random))


def _switched_off(sample: Sample, table: FloatArray) -> tuple[str, ...]:
    """A sentence that names each class or label which a bound on a ratio has switched off."""
    axes, slots = sample.axes, sample.space.shape[0]
    chosen = table.sum(axis=2).reshape(-1, slots, table.shape[1])
    names: dict[str, None] = {}
    for constraint in sample.programme.constraints:
        ratio = constraint.rows[0].quantity
        if ratio.denominator is None or ratio.base(table):
            continue
        for entry in np.unique(ratio.denominator.indices // table.shape[2]):
            group, slot, option = map(int, np.unravel_index(entry, chosen.shape))
            name = axes.blocks["label"][slot] if "label" in axes.blocks else axes.options[option]
            place = f" in {axes.blocks['group'][group]}" if chosen[:, slot, option].any() else ""
            names[f"{name}{place}"] = None
    if not names:
        return ()
    return (
        f"Switched off, and never chosen on these rows: {listing(list(names), 20)}. No better way "
        "was found to keep the bounds; the other classes or labels are decided as usual.",
    )
