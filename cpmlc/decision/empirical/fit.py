"""The cheapest rule that meets the constraints on the true classes of some rows.

Two families compete on the fitting rows: thresholds on the scores as they stand, and costs on
calibrated scores. A tie goes to the thresholds, which are easier to read.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from cpmlc.decision import progress
from cpmlc.decision.empirical.cost_search import CostSearch
from cpmlc.decision.empirical.sample import Family, Sample
from cpmlc.decision.empirical.search import Fit, RuleSearch, improves
from cpmlc.decision.empirical.set_thresholds import SetThresholds, SetThresholdSearch
from cpmlc.decision.empirical.threshold_search import ThresholdSearch
from cpmlc.decision.modelling.constraint_results import meets_constraints
from cpmlc.decision.modelling.problem_data import (
    Constraint,
    Linear,
    Objective,
    ProblemData,
    Quantity,
)
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.iis import refusal
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.errors import (
    CpmlcError,
    InfeasibleError,
    InputError,
    NoRuleFoundError,
    parameter,
)


def empirical_fit(
    sample: Sample,
    randomize: bool = True,
    family: Family = "auto",
    programme: ProblemData | None = None,
) -> Fit:
    """The best rule found on these rows. It promises nothing about any others.

    ``programme`` stands in for the sample's own problem, with tighter bounds for instance.
    """
    programme = programme or sample.programme
    searches = _searches(sample, family, programme)
    if (best := _best(searches, attrgetter("randomised"))) is None:
        raise progress.out_of_time() if progress.expired() else _failure(sample, family, searches)
    if not randomize:
        reached = programme.objective(best.mixture.table)
        if len(best.rule.weights) > 1:
            best = _best(searches, attrgetter("deterministic"))
        if best is None:
            raise NoRuleFoundError(
                "No deterministic rule was found that meets the constraints. A rule that settles "
                f"ties at random meets them, with the objective {reached:.6g}. Allow that, or "
                "loosen the bounds; an equality seldom holds without it."
            )
        best = best._replace(mixture=replace(best.mixture, randomized_objective=reached))
    notes = [f"Measured against the truth on {len(sample):,} rows.", *best.notes]
    if isinstance(first := searches[0], ThresholdSearch) and best.rule.cuts is not None:
        notes += first.caution(best.mixture)
    if programme.constraints:
        notes.append("New rows may break a bound; a confidence level guards against that.")
    return best._replace(notes=(" ".join(notes),))


def _searches(sample: Sample, family: Family, programme: ProblemData) -> list[RuleSearch]:
    """The searches that a choice of family stands for, the thresholds' first."""
    thresholds = None if family == "costs" else sample.thresholds()
    searches: list[RuleSearch] = []
    if thresholds is not None:
        searches.append(ThresholdSearch(thresholds, programme, sparing=family == "auto"))
    elif family != "costs" and (sets := SetThresholds.of(sample)) and sets.is_additive:
        searches.append(SetThresholdSearch(sets, programme, apart=family == "thresholds"))
    elif family == "thresholds":
        raise InputError(
            parameter("family", "thresholds")
            + " needs two classes, or each class as an option and one to fall back on, as with "
            + parameter("options", "reject")
            + ", or all subsets with the terms size, error and miss. Named actions cannot be "
            "combined with quantities. Leave it out for this problem."
        )
    if family == "costs" or (family == "auto" and not (thresholds and thresholds.complete)):
        progress.report("calibrating the scores")
        searches.append(CostSearch(sample.pricing(), programme))
    return searches


def _best(
    searches: Sequence[RuleSearch], rule_of: Callable[[RuleSearch], Fit | None]
) -> Fit | None:
    """The cheapest of the searches' rules. One whose floor is beaten already need not finish."""
    best = None
    for search in reversed(searches):
        if not improves(search.cost(best), search.floor):
            best = search.cheapest(rule_of(search), best)
    return best


def _failure(sample: Sample, family: Family, searches: Sequence[RuleSearch]) -> CpmlcError:
    """The error for constraints that no search could meet, with as much as is proved."""
    first = searches[0]
    error = first.failure() if len(searches) == 1 else None
    # The score of a label can say something of the others, which its threshold does not use.
    if isinstance(error, InfeasibleError) and (
        family == "thresholds" or sample.space.shape[0] == 1
    ):
        scope = f"This is proved on these {len(sample):,} rows, for all mixtures of thresholds."
        return InfeasibleError(f"{error}\n{scope}", error.conflict, error.attainable)
    attainable = _shared_conflict(searches) if error is None else error.attainable
    members = [each for each in first.programme.constraints if each.name in attainable]
    found = refusal(False, attainable, {x.name: _rises(x, attainable[x.name]) for x in members})
    anything = replace(first.programme, objective=Objective((Quantity(Linear()),)))
    try:
        optimise(anything, ColumnGeneration(sample.space.relaxation(sample)))
    except InfeasibleError as proof:
        if attainable.keys() == proof.attainable.keys():
            lines = [str(proof).splitlines()[0], *str(found).splitlines()[1:]]
            return InfeasibleError("\n".join(lines), proof.conflict, attainable)
        caveat = "Those bounds need a rule that knows these rows by heart. In practice:"
        return InfeasibleError(f"{proof}\n{caveat}\n{found}", proof.conflict, proof.attainable)
    return found


def _shared_conflict(searches: Sequence[RuleSearch]) -> dict[str, float]:
    """Constraints that neither of two families meets, and the nearest bound that either attains."""
    for search, other in (searches[::-1], searches):
        attainable = dict(search.failure().attainable)
        conflict = tuple(each for each in search.programme.constraints if each.name in attainable)
        for member in conflict:
            rises, pieces = _rises(member, attainable[member.name]), member.pieces
            if member.absolute:
                pieces = (*pieces, *(-piece for piece in pieces))
            nearest = replace(
                search.programme,
                objective=Objective(pieces, maximize=not rises),
                constraints=tuple(each for each in conflict if each is not member),
            )
            if (found := other.on(nearest).randomised) is None:
                continue
            if meets_constraints(replace(nearest, constraints=conflict), found.mixture.table):
                break
            values = attainable[member.name], nearest.objective(found.mixture.table)
            attainable[member.name] = float(np.fmin(*values) if rises else np.fmax(*values))
        else:
            break
    return attainable


def _rises(constraint: Constraint, attainable: float) -> bool:
    """Whether a constraint's bound must rise to become attainable."""
    row = constraint.rows[0]
    return constraint.absolute or row.lower == -np.inf or attainable > row.upper
