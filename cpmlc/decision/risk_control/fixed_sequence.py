"""Fixed-sequence testing: try rules in an order that the test rows had no part in, until one fails.

A rule passes if every hypothesis that it breaks a constraint is rejected at the level δ. Take the
first rule of the sequence that truly breaks one. Neither that rule nor that constraint depends on
the test rows, so it passes with probability at most δ, and unless it does, only rules before it are
returned. So neither the number of rules nor the number of constraints needs a correction.

References
----------
Angelopoulos, Bates, Candès, Jordan and Lei (2021), "Learn then Test: calibrating predictive
algorithms to achieve risk control". Berger (1982), "Multiparameter hypothesis testing and
acceptance sampling". Angelopoulos, Bates, Fisch, Lei and Schuster (2022), "Conformal risk control".
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from cpmlc.decision.base_rule import BaseRule
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.promise import Delta
from cpmlc.decision.risk_control.hypotheses import Hypothesis
from cpmlc.validation import FloatArray, IntArray

Candidate = TypeVar("Candidate")

# P-values are computed for so many rules at a time, as most of a long sequence is never reached.
_AT_ONCE = 4096


class Evidence(NamedTuple):
    """What the test rows show of one hypothesis along some rules.

    ``sums[k]``, rates × `Sums`, holds from the rule at ``starts[k]`` until the next start.
    """

    hypothesis: Hypothesis
    sums: FloatArray
    starts: IntArray = np.zeros(1, np.intp)


@dataclass(frozen=True)
class Stretch(Generic[Candidate]):
    """Consecutive rules of a sequence, in any form, with the evidence on them."""

    rules: Sequence[Candidate]
    evidence: Sequence[Evidence]


def passing(sequence: Iterable[Stretch[Candidate]], delta: Delta) -> Iterator[Stretch[Candidate]]:
    """The sequence up to its first failure. No stretch after that one is asked for."""
    for stretch in sequence:
        count = len(stretch.rules)
        for evidence in stretch.evidence:
            count = _first_failure(evidence, delta, count)
        if count:
            yield Stretch(stretch.rules[:count], stretch.evidence)
        if count < len(stretch.rules):
            return


def _first_failure(evidence: Evidence, delta: Delta, limit: int) -> int:
    hypothesis, sums, starts = evidence
    for first in range(0, int(np.searchsorted(starts, limit)), _AT_ONCE):
        rejected = hypothesis.rejected(sums[first : first + _AT_ONCE], delta)
        if not rejected.all():
            return min(int(starts[first + rejected.argmin()]), limit)
    return limit


class Proved(NamedTuple):
    """What a procedure hands back: a rule that its tests cover.

    Attributes
    ----------
    upper_bounds
        The confidence bound of each hypothesis; None for a promise on average.
    notes
        How the rows were used, for the report.
    duals
        The multipliers that made the rule, where any did.
    untested
        The hypotheses that the rows could not reject, and that the rule refutes by its form.
    """

    rule: BaseRule
    upper_bounds: Sequence[float] | None
    notes: tuple[str, ...]
    duals: FloatArray | None = None
    untested: tuple[Hypothesis, ...] = ()


def split(sample: Sample, share: float) -> tuple[Sample, Sample] | None:
    """This share of the units to plan a sequence, and the others to test it.

    The planning rows of a smaller share are among those of a larger one. None if a part is empty
    or, under priors, lacks a class.
    """
    plans = sample.shuffled(sample.generator()) < round(share * sample.unit_count)
    needed = 1 if sample.priors is None else len(sample.priors)
    if min(len(np.unique(sample.truth[part])) for part in (plans, ~plans)) < needed:
        return None
    return sample.take(np.flatnonzero(plans)), sample.take(np.flatnonzero(~plans))


def rows_like(planning: Sample, test: Sample) -> int:
    """The number of test rows as a plan may know it, which is not from the test clusters' sizes."""
    return round(len(planning) * test.unit_count / planning.unit_count)


def uniforms(sample: Sample, count: int = 1) -> FloatArray:
    """Count × rows: random numbers that the split does not share."""
    return sample.generator().spawn(1)[0].random((count, len(sample)))


def split_note(planning: Sample, test: Sample, task: str) -> str:
    """How the rows were shared, for the report."""
    return (
        f"{len(planning):,} rows chose {task}, and the other {len(test):,} tested the rules. The "
        f"values are measured against the truth on all {len(planning) + len(test):,}."
    )
