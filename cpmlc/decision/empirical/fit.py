"""The cheapest rule that meets the constraints on the true classes of some rows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from cpmlc.decision.empirical.sample import Pricing, Refining, Sample
from cpmlc.decision.modelling.mixture import Mixture
from cpmlc.decision.modelling.problem_data import Linear, Objective, ProblemData, Quantity
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.errors import CpmlcError, InfeasibleError, NoRuleFoundError


class Fit(NamedTuple):
    """A rule, the master's answer that it came from, and what its report should add."""

    rule: Any
    mixture: Mixture
    notes: tuple[str, ...] = ()
    confidence_bounds: dict[str, Any] | None = None


def search_over(
    pricing: Pricing, programme: ProblemData, max_passes: int | None = None
) -> ColumnGeneration:
    """A search that starts from the baselines."""
    return ColumnGeneration(
        pricing, pricing.scope is not None, pricing.seeds(programme), max_passes
    )


def improved(
    search: ColumnGeneration,
    pricing: Pricing,
    programme: ProblemData,
    mixture: Mixture,
    randomize: bool,
) -> Mixture:
    """The best rule found once those near a mixture have joined the search."""
    nearby = pricing.nearby(programme, mixture) if isinstance(pricing, Refining) else []
    if randomize and not nearby:
        return mixture
    search.columns.extend([*nearby, *mixture.columns])
    if not randomize:
        return optimise(programme, search, explain=False, randomize=False)
    candidates, objective = [mixture], programme.objective
    with suppress(NoRuleFoundError):  # The search keeps only so many columns.
        candidates.append(optimise(programme, search, explain=False))
    return min(candidates, key=lambda each: objective.sign * objective(each.table))


def plain_fit(sample: Sample, randomize: bool = True) -> Fit:
    """The best rule found on these rows. It promises nothing about any others."""
    programme, pricing = sample.programme, sample.pricing()
    search = search_over(pricing, programme)
    try:
        mixture = optimise(programme, search)
    except InfeasibleError as error:
        scope = f"This is proved on these {len(sample):,} rows, for all {pricing.scope}."
        raise InfeasibleError(f"{error}\n{scope}", error.conflict, error.attainable) from None
    except NoRuleFoundError as error:
        raise (error if pricing.scope else _proof(sample, error) or error) from None
    # An exact oracle's mixture cannot be improved, and a lone column is best left plain.
    if not randomize or (not pricing.scope and len(mixture.weights) > 1):
        mixture = improved(search, pricing, programme, mixture, randomize)
    notes = [f"Measured against the truth on {len(sample):,} rows."]
    if pricing.scope and randomize:
        notes.append(f"On them, it is the best of all {pricing.scope}.")
    if programme.constraints:
        notes.append("New rows may break a bound; a confidence level guards against that.")
    return Fit(pricing.rule(mixture), mixture, (" ".join(notes),))


def _proof(sample: Sample, failure: NoRuleFoundError) -> CpmlcError | None:
    """The error to raise if even a rule that knows these rows by heart must fail."""
    anything = Objective((Quantity(Linear()),))
    try:
        optimise(
            replace(sample.programme, objective=anything),
            ColumnGeneration(sample.space.relaxation(sample)),
        )
    except InfeasibleError as error:
        if failure.attainable.keys() == error.attainable.keys():
            lines = [str(error).splitlines()[0], *str(failure).splitlines()[1:]]
            return InfeasibleError("\n".join(lines), error.conflict, failure.attainable)
        caveat = "Those bounds need a rule that knows these rows by heart. In practice:"
        return InfeasibleError(f"{error}\n{caveat}\n{failure}", error.conflict, error.attainable)
    return None
