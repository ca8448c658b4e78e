"""The best thresholds for prediction sets on labelled rows, over any number of classes.

A set has the classes that reach their thresholds, or else the top class. Each term is a sum of
the *hits* of each class, its rows whose set holds it, and of the sets' sizes. Without the fallback
to the top class, each threshold would add to those sums by itself, and so it would if the top class
were always in the set. Both are a `Knapsack`. Their optima start a `coordinate_search`, each step
of which is exact under the true rule.

Classes that the problem treats alike may share one threshold. Apart, their thresholds would gain on
the fitting rows mostly by noise.

References
----------
Sadinle, Lei and Wasserman (2019), "Least ambiguous set-valued classifiers with bounded error
levels".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, diags_array

from cpmlc.decision.choices import chunks
from cpmlc.decision.empirical.classes import ClassSpace
from cpmlc.decision.empirical.coordinate_search import SLACK, Line, coordinate_search
from cpmlc.decision.empirical.cost_search import CostSearch
from cpmlc.decision.empirical.knapsack import Choices, Knapsack
from cpmlc.decision.empirical.knapsack_solvers import integral_optimum, relaxed_optimum
from cpmlc.decision.empirical.sample import Sample
from cpmlc.decision.empirical.search import Fit, RuleSearch, successively
from cpmlc.decision.empirical.sets import SetSpace
from cpmlc.decision.modelling.mixture import Column, Mixture
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.problem_data import (
    Linear,
    ProblemData,
    forms_of,
    stacked,
)
from cpmlc.decision.modelling.set_terms import IN, OUT, SetVocabulary
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.set_choices import largest
from cpmlc.decision.thresholds import ThresholdChooser
from cpmlc.errors import InfeasibleError, InputError, NoRuleFoundError
from cpmlc.validation import BoolArray, FloatArray, IntArray

# A threshold keeps this far below a score, as a share of it, so that rounding cannot cross it.
_CLEARANCE = 1e-10


@dataclass(frozen=True, eq=False)
class SetThresholds:
    """The threshold rules of a sample whose options are all sets, listed or not. A `Pricing`.

    A rule's ``cuts`` are groups × classes. A column that did not come from its costs has them as
    its tag.
    """

    sample: Sample
    options: Options
    max_size: int

    scope = None

    @classmethod
    def of(cls, sample: Sample) -> Self | None:
        """The family, if the options are all sets of up to some size."""
        if isinstance(space := sample.space, SetSpace):
            return cls(sample, space.options, space.options.max_size)
        if not isinstance(space, ClassSpace) or space.options.subsets is None:
            return None
        chooser = ThresholdChooser(space.options)
        return cls(sample, space.options, chooser.max_size) if chooser.kind == "sets" else None

    @cached_property
    def is_additive(self) -> bool:
        """Whether every term of the sample's problem is a sum over classes."""
        sample, subsets = self.sample, self.options.subsets
        if subsets is self.options or subsets is None:
            return subsets is not None
        try:
            marginals = sample.marginals[:, : len(subsets.classes)]
            sample.goals.check(SetVocabulary(subsets, marginals, sample.group_names))
        except InputError:
            return False
        return True

    @cached_property
    def sides(self) -> IntArray:
        """(lacking, holding) × classes: an option that stands for all sets of each kind."""
        if isinstance(self.options, Subsets):
            return np.repeat([[OUT], [IN]], len(self.options.classes), axis=1)
        own = self.options.alone.argmax(axis=0)
        return np.array([np.roll(own, 1), own])

    @cached_property
    def entries(self) -> IntArray:
        """Groups × (lacking, holding) × classes: the flat entries of those `sides`."""
        (_, options, width), sides = self.sample.shape, self.sides
        blocks = self.sample.layout[:, :1, None]
        return np.asarray((blocks * options + sides) * width + np.arange(sides.shape[1]))

    @cached_property
    def size_entries(self) -> IntArray:
        """Groups × (smaller, larger) × classes: entries between which only the size differs."""
        if isinstance(self.options, Subsets):
            return self.entries + prod(self.sample.shape[1:])
        (_, options, width), classes = self.sample.shape, np.arange(self.sides.shape[1])
        alone = 1 << classes
        sides = self._chooser.by_members[[alone, alone | np.roll(alone, 1)]]
        return np.asarray((self.sample.layout[:, :1, None] * options + sides) * width + classes)

    @property
    def growth(self) -> float:
        """The share of a row that moves between those entries when a class joins its set."""
        return 1 / self.max_size if isinstance(self.options, Subsets) else 1.0

    @cached_property
    def top(self) -> IntArray:
        """Each row's top class."""
        return self.sample.scores.argmax(axis=1)

    @cached_property
    def true_rows(self) -> list[IntArray]:
        """For each group and class in turn, its rows whose set can hold that class."""
        sample, classes = self.sample, len(self.options.classes)
        rows, truth = np.flatnonzero(sample.shares), sample.truth[:, 0]
        rows = rows[self.scores(rows, truth[rows]) >= 0]
        owners = (sample.codes * classes + truth)[rows]
        ends = np.cumsum(np.bincount(owners, minlength=sample.group_count * classes))
        return np.split(rows[np.argsort(owners, kind="stable")], ends[:-1])

    def scores(self, rows: IntArray | slice, classes: IntArray | int | slice) -> FloatArray:
        """Some of the scores, with -1 for a class that is too far down for its row's set."""
        scores = self.sample.scores[rows, classes]
        if self._eligible is None:
            return scores
        return np.where(self._eligible[rows, classes], scores, -1)

    def rule_at(self, cuts: FloatArray, weights: FloatArray) -> DecisionRule:
        """The rule that mixes the cuts of some components."""
        sample = self.sample
        return DecisionRule.from_thresholds(
            self.options, cuts, weights, sample.group_names, sample.goals
        )

    def table_at(self, cuts: FloatArray) -> FloatArray:
        """The joint probabilities under some thresholds."""
        sample = self.sample
        if isinstance(self.options, Subsets) or sample.quantities:
            return sample.table(self.rule_at(cuts[None], np.ones(1)))
        table = np.zeros(sample.shape)
        for group, rows in chunks(len(sample), sample.groups, cuts.shape[1]):
            chosen = self._chooser.choose(sample.scores[rows], cuts[group])
            np.add.at(table[group], (chosen, sample.truth[rows, 0]), sample.shares[rows])
        return table

    def best(
        self, forms: Sequence[Linear], pieces: int, apart: bool = False, rough: bool = False
    ) -> Mixture | None:
        """The best rule found: least in the largest of the first forms, with no other positive.

        With ``apart``, classes that the forms treat alike may have different thresholds. With
        ``rough``, a start that is feasible will do.
        """
        problem = _Problem(self, forms, pieces)
        if rough and (first := next(problem.local_optima(True, descend=False), None)):
            return first[1]
        found = [x for shared in {True, not apart} for x in problem.local_optima(shared)]
        return min(found, key=lambda x: x[0])[1] if found else None

    def __call__(self, costs: FloatArray) -> FloatArray:
        return self._cheapest(costs).table

    def seeds(self, programme: ProblemData) -> list[Column]:
        """None are needed."""
        return []

    def rule(self, mixture: Mixture) -> DecisionRule:
        """The rule that mixes columns which this object gave."""
        own = (self._cheapest(x.costs) if x.tag is None else x for x in mixture.columns)
        return self.rule_at(np.array([column.tag for column in own]), mixture.weights)

    @cached_property
    def steps(self) -> csr_array:
        """What a unit of mass adds to the flat table, for each kind of hit and each group's size.

        Only forms that are sums over classes may read that table.
        """
        hits, sizes = self.entries.swapaxes(1, 2).reshape(-1, 2), self.size_entries[:, :, 0]
        entries = np.vstack([hits, sizes])
        amounts = np.outer(np.repeat([1, self.growth], [len(hits), len(sizes)]), [-1.0, 1.0])
        content = amounts.ravel(), entries.ravel(), 2 * np.arange(len(entries) + 1)
        return csr_array(content, (len(entries), prod(self.sample.shape)))

    def _cheapest(self, costs: FloatArray) -> Column:
        found = self.best([Linear.of(costs)], 1)
        assert found is not None
        return found.columns[0]

    @cached_property
    def _chooser(self) -> ThresholdChooser:
        return ThresholdChooser(self.options)

    @cached_property
    def _eligible(self) -> BoolArray | None:
        scores = self.sample.scores
        if self.max_size == scores.shape[1]:
            return None
        parts = chunks(len(scores), None, scores.shape[1])
        return np.vstack([largest(scores[part], self.max_size) for _, part in parts])


@dataclass(eq=False)
class SetThresholdSearch(RuleSearch):
    """The search of `SetThresholds`. Its rules draw nothing, and it proves nothing."""

    family: SetThresholds
    programme: ProblemData
    apart: bool = False

    @cached_property
    def deterministic(self) -> Fit | None:
        return self._best(rough=False)

    @property
    def relaxed(self) -> Fit | None:
        return self._best(rough=True)

    @property
    def randomised(self) -> Fit | None:
        return self.deterministic

    def failure(self) -> InfeasibleError | NoRuleFoundError:
        return CostSearch(self.family.sample.pricing(), self.programme).failure()

    def on(self, programme: ProblemData) -> "SetThresholdSearch":
        return SetThresholdSearch(self.family, programme, self.apart)

    def _best(self, rough: bool) -> Fit | None:
        def solve(linear: ProblemData, _: Mixture | None) -> Mixture | None:
            pieces = len(linear.objective.pieces)
            return self.family.best(forms_of(linear), pieces, self.apart, rough)

        options = self.programme.shape[1]
        uniform = np.repeat(self.family.sample.marginals[:, None] / options, options, axis=1)
        mixture = successively(self.programme, solve, uniform)
        return None if mixture is None else Fit(self.family.rule(mixture), mixture)


class _Events(NamedTuple):
    """From each of some places on, an amount is added to one of `SetThresholds.steps`."""

    places: IntArray
    steps: IntArray
    amounts: FloatArray


class _Axis(NamedTuple):
    """One threshold of some groups and classes, its falling ``cuts``, and what each takes in."""

    groups: IntArray
    classes: IntArray
    cuts: FloatArray
    events: _Events

    def places(self, scores: FloatArray) -> IntArray:
        """The first of the cuts that each score reaches."""
        return np.searchsorted(-self.cuts, -scores)


class _Problem:
    """Some forms over a family, each counted in the most that one row can change it by."""

    def __init__(self, family: SetThresholds, forms: Sequence[Linear], pieces: int) -> None:
        self._family, self._sample, self._pieces = family, family.sample, pieces
        self._shape = (family.sample.group_count, len(family.options.classes))
        self._matrix, self._base = stacked(forms, prod(family.sample.shape))
        effects = family.steps @ self._matrix.T
        steepness = abs(effects).max(axis=0).toarray().ravel()
        steepness[:pieces] = steepness[:pieces].max()
        self._units = np.where(steepness > 0, steepness, 1) / len(family.sample)
        self._effects = csr_array(effects @ diags_array(1 / self._units))
        groups = range(self._shape[0])
        self._members = [np.flatnonzero(family.sample.codes == group) for group in groups]

    def local_optima(self, shared: bool, descend: bool = True) -> Iterator[tuple[float, Mixture]]:
        """The rule that the search reaches from each start, and its cost, if it is feasible."""
        family, sample = self._family, self._sample
        owners = self._alike() if shared else np.arange(prod(self._shape)).reshape(self._shape)
        axes = [self._axis(*np.nonzero(owners == owner)) for owner in range(owners.max() + 1)]
        never = np.full(self._shape, np.inf)
        everyone, by_top = np.arange(len(sample)), owners[sample.codes, family.top]
        firsts, with_top = family.scores(everyone, family.top), self._values(never)[1]
        # Where a group has one threshold, the top class is the first to reach it.
        coupled = bool((owners != owners[:, :1]).any())
        for always in sorted({True, not coupled}):
            choices, base = [], with_top.copy()
            for owner, axis in enumerate(axes):
                rows = np.flatnonzero(by_top == owner)
                if not always:
                    touched, changes = self._changes(axis, self._replaced(axis, rows, firsts[rows]))
                    base[touched] += changes[-1]
                extra = [self._replaced(axis, rows, firsts[rows])] * always
                touched, changes = self._changes(axis, axis.events, *extra)
                places, allowed = np.arange(len(changes)), np.ones((1, len(changes)), bool)
                choices.append(Choices(places, touched, changes[None], allowed).undominated())
            knapsack = Knapsack(choices, base, self._units, self._pieces)
            if (relaxed := relaxed_optimum(knapsack)) is None:
                continue
            whole = integral_optimum(knapsack, relaxed, branch=False)
            heaviest = (own[weights.argmax()] for own, weights in zip(*relaxed[:2], strict=True))
            at = np.concatenate(list(heaviest) if whole is None else whole.places)
            if coupled and descend:
                self._descend(axes, at, _cuts_at(axes, at)[owners])
            table, values = self._values(cuts := _cuts_at(axes, at)[owners])
            if (values[self._pieces :] <= SLACK).all():
                column, duals = Column(0 * table, table, cuts), knapsack.form_duals(relaxed.duals)
                yield values[: self._pieces].max(), Mixture.of([column], np.ones(1), duals, None)

    def _values(self, cuts: FloatArray) -> tuple[FloatArray, FloatArray]:
        table = self._family.table_at(cuts)
        return table, (self._matrix @ table.ravel() + self._base) / self._units

    def _alike(self) -> IntArray:
        """Groups × classes: the same number wherever hits and sizes count alike in every form."""
        marks = self._effects @ np.random.default_rng(0).random(len(self._units))
        hits, sizes = np.split((marks / len(self._sample)).round(12), [prod(self._shape)])
        pairs = hits.reshape(self._shape) + 1j * sizes[:, None]
        return np.unique(pairs, return_inverse=True)[1].reshape(self._shape)

    def _axis(self, groups: IntArray, classes: IntArray) -> _Axis:
        """A threshold lies just below a true class's score, as it gains no hit anywhere else."""
        family, sample = self._family, self._sample
        rows = np.concatenate([family.true_rows[at] for at in groups * self._shape[1] + classes])
        keys = sample.scores[rows, sample.truth[rows, 0]]
        cuts = np.unique(np.r_[0, keys * (1 - _CLEARANCE), np.inf])[::-1]
        axis = _Axis(groups, classes, cuts, _Events(*np.zeros((3, 0))))
        events = [_Events(axis.places(keys), self._hit(rows), sample.shares[rows])]
        for group in np.unique(groups):
            sizes, shares = np.zeros(len(cuts) + 1), sample.shares[self._members[group]]
            for subject in classes[groups == group]:
                scores = family.scores(self._members[group], subject)
                sizes += np.bincount(axis.places(scores), shares, len(sizes))
            step = np.full(len(sizes), prod(self._shape) + group)
            events.append(_Events(np.arange(len(sizes)), step, sizes))
        return axis._replace(events=_joined(events))

    def _hit(self, rows: IntArray) -> IntArray:
        return self._sample.codes[rows] * self._shape[1] + self._sample.truth[rows, 0]

    def _replaced(self, axis: _Axis, rows: IntArray, firsts: FloatArray) -> _Events:
        """Rows lose the top class that they fell back on, once a first class reaches its cut."""
        sample, places = self._sample, axis.places(firsts)
        right, lost = self._family.top[rows] == sample.truth[rows, 0], -sample.shares[rows]
        sizes = _Events(places, prod(self._shape) + sample.codes[rows], lost)
        return _joined([sizes, _Events(places[right], self._hit(rows[right]), lost[right])])

    def _changes(self, axis: _Axis, *events: _Events) -> tuple[IntArray, FloatArray]:
        """The forms that some events touch, and cuts × those forms: what they add up to."""
        places, steps, amounts = _joined(events)
        # A sparse product by hand, as scipy's checks would take most of the time of a search.
        starts, counts = self._effects.indptr[steps], np.diff(self._effects.indptr)[steps]
        entries = np.repeat(starts + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
        touched, columns = np.unique(self._effects.indices[entries], return_inverse=True)
        shape, added = (len(axis.cuts) + 1, len(touched)), self._effects.data[entries]
        cells = np.repeat(places, counts) * shape[1] + columns
        changes = np.bincount(cells, np.repeat(amounts, counts) * added, prod(shape))
        return touched.astype(np.intp), np.cumsum(changes.reshape(shape)[:-1], axis=0, dtype=float)

    def _descend(self, axes: Sequence[_Axis], at: IntArray, cuts: FloatArray) -> None:
        """Move the axes' places, which stand for these cuts, in place."""
        family, sample = self._family, self._sample
        reached = np.empty(len(sample), np.intp)
        for group, rows in chunks(len(sample), sample.groups, self._shape[1]):
            reached[rows] = (family.scores(rows, np.s_[:]) >= cuts[group]).sum(axis=1)

        def read(axis: _Axis, rows: IntArray, cut: float) -> tuple[IntArray, FloatArray]:
            """How many of the axis's classes reach a cut in some rows, and their best score."""
            counts, firsts = np.zeros(len(rows), np.intp), np.full(len(rows), -1.0)
            for group, subject in zip(axis.groups, axis.classes, strict=True):
                scores = np.where(sample.codes[rows] == group, family.scores(rows, subject), -1)
                counts += scores >= cut
                np.maximum(firsts, scores, out=firsts)
            return counts, firsts

        def line(owner: int) -> Line:
            axis, place = axes[owner], at[owner]
            rows = np.flatnonzero(reached <= len(axis.classes))
            counts, firsts = read(axis, rows, axis.cuts[place])
            alone = (counts == reached[rows]) & (firsts >= 0)
            events = axis.events, self._replaced(axis, rows[alone], firsts[alone])
            touched, changes = self._changes(axis, *events)

            def move(to: int) -> None:
                old, new = (
                    read(axis, np.arange(len(sample)), axis.cuts[x])[0] for x in (place, to)
                )
                reached[:], at[owner] = reached + new - old, to

            return Line(touched, changes - changes[place], move)

        lines = [partial(line, owner) for owner in range(len(axes))]
        coordinate_search(self._values(cuts)[1], self._pieces, lines)


def _cuts_at(axes: Sequence[_Axis], places: IntArray) -> FloatArray:
    return np.array([axis.cuts[place] for axis, place in zip(axes, places, strict=True)])


def _joined(events: Sequence[_Events]) -> _Events:
    return _Events(*map(np.concatenate, zip(*events, strict=True)))
