"""A multi-label problem: label rules, an objective and performance constraints."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision import progress
from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.certificate import PassSums, certify
from cpmlc.decision.empirical.sample import Family, Sample, check_family
from cpmlc.decision.modelling.specification import Bounds, Goal, Specification
from cpmlc.decision.promise import Confidence, Guarantee, Promise
from cpmlc.decision.solution import Solution
from cpmlc.decision.solvers.boxstep import boxstep
from cpmlc.decision.solvers.column_generation import ColumnGeneration
from cpmlc.decision.solvers.optimise import optimise
from cpmlc.errors import InputError, listing
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.rules import RulesLike, as_rule_set
from cpmlc.multilabel.pricing import RepairOracle, worth_of
from cpmlc.multilabel.rows import (
    absent_and_present,
    blank_notes,
    fixed_labels,
    has_blanks,
    label_table,
    names_columns,
    read_rows,
    read_scores,
)
from cpmlc.multilabel.rule import MultilabelRule
from cpmlc.multilabel.space import LabelSpace
from cpmlc.multilabel.terms import LabelVocabulary, error_costs
from cpmlc.multilabel.verify import SetVerdict, audit
from cpmlc.reporting import Page, Reported, Table
from cpmlc.validation import FloatArray, IntArray, Seed, distinct_names, seed, warn_if_reordered

if TYPE_CHECKING:
    from cpmlc.decision.cross_validation import Folds
    from cpmlc.decision.evaluation.held_out import Evaluation
    from cpmlc.decision.tradeoff import TradeOff
    from cpmlc.multilabel.model import MultilabelModel


class MultilabelProblem(Reported):
    """Choose a label set for each row that obeys the rules, and meet targets on average.

    Parameters
    ----------
    rules
        A `RuleSet`, or text in the rule language. It may be empty.
    minimize, maximize
        The objective, in the metric language. With no objective, ``errors`` is minimised: the
        mean number of wrong labels in a row.
    cost
        In place of ``minimize``: for each label, the cost of an error, or a pair of costs for a
        false positive and a false negative. A list in column order, or a dict by label in which
        the labels left out cost 1.
    subject_to
        A list of constraints, each named by its text, or a dict from name to constraint.
    labels
        The names of an array's columns, or the columns of a DataFrame that are labels.
    derive
        Take a label that has no column as having no scores, instead of refusing it.
    fixed
        Labels that are known facts. Each is on where its score is at least a half, and is never
        changed to meet a target or a rule. ``y`` may leave their columns out.

    Examples
    --------
    Finding the dog of the second row means calling it an animal too.

    >>> problem = MultilabelProblem(
    ...     "dog -> animal", subject_to=["recall(dog) >= 1"], labels=["dog", "animal"]
    ... )
    >>> scores = [[0.9, 0.95], [0.2, 0.3], [0.0, 0.4]]
    >>> solution = problem.solve(scores)
    >>> solution.status, solution.rule.decide(scores).tolist()
    ('optimal', [[True, True], [True, True], [False, False]])
    """

    fixed: tuple[str, ...] = ()  # Pickles of the first release lack it.

    def __init__(
        self,
        rules: RulesLike = (),
        minimize: Goal | None = None,
        maximize: Goal | None = None,
        cost: ArrayLike | Mapping[object, object] | None = None,
        subject_to: Bounds = (),
        labels: Iterable[Hashable] | None = None,
        derive: bool = False,
        *,
        fixed: Iterable[Hashable] | None = None,
    ) -> None:
        self.rules = as_rule_set(rules)
        self.labels = None if labels is None else distinct_names(labels)
        self.derive = derive
        self.fixed = _names(fixed)
        self.goals = Specification.parse(minimize, maximize, cost, subject_to, default="errors")
        if self.labels is not None:
            self._goals_over(self.labels)
            fixed_labels(self.fixed, self.labels)

    def solve(
        self,
        scores: ArrayLike,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        confidence: Confidence | None = None,
        randomize: bool = True,
        *,
        random_state: Seed = 0,
        clusters: ArrayLike | None = None,
        family: Family = "auto",
        guarantee: Guarantee = "exact",
        time_limit: float | None = None,
    ) -> Solution:
        """The best rule for some rows. Its ``rule`` is a `MultilabelRule`.

        Parameters
        ----------
        scores
            Rows × labels of probabilities.
        y
            The true label sets. With them, the objective and the constraints are measured on the
            truth. Without them, the scores are trusted, and the answer is proved optimal. A blank
            cell is one that nobody has reviewed, and counts only in ``size`` and ``rate``.
        groups, sample_weight
            Each row's group, and how much it counts.
        confidence, randomize, random_state, family, guarantee, time_limit
            As for `DecisionProblem.solve`.
        clusters
            As for `Cells.from_scores`.

        Raises
        ------
        InfeasibleError
            No rule meets the constraints, or no label set obeys the rules.
        NoRuleFoundError
            None was found, though none is proved impossible.
        """
        goals, space, rows = self._posed(scores, y, groups, sample_weight, clusters)
        return self._solve(
            goals, space, rows, confidence, randomize, random_state, family, guarantee, time_limit
        )

    def cross_validate(
        self,
        scores: ArrayLike,
        y: ArrayLike,
        cv: "Folds" = 5,
        *,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        **solve_arguments: Any,
    ) -> "Evaluation":
        """What new rows will show; see `DecisionProblem.cross_validate`.

        Each fold gets its share of the rows of the rare labels.
        """
        from cpmlc.decision.cross_validation import cross_validated
        from cpmlc.decision.evaluation.held_out import Outcomes

        goals, space, rows = self._posed(scores, y, groups, sample_weight, clusters)
        if (truth := rows.truth) is None:
            raise InputError("Cross-validation needs the true labels of the rows: pass y.")

        def fit(part: IntArray) -> MultilabelRule:
            return self._solve(goals, space, rows.take(part), **solve_arguments).rule

        def judge(rule: MultilabelRule, part: IntArray) -> Outcomes:
            codes = None if rows.groups is None else rows.groups[part]
            chances = absent_and_present(rule.chances(rows.scores[part], codes))
            ids = None if rows.clusters is None else rows.clusters[part]
            return Outcomes.of(chances, truth[part], codes, rows.shares[part], ids)

        state = seed(solve_arguments.get("random_state", 0))
        return cross_validated(rows, cv, state, fit, judge)

    def verify(
        self,
        scores: ArrayLike,
        decisions: ArrayLike | MultilabelRule,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> SetVerdict:
        """Judge anyone's label sets, or a `MultilabelRule`, against the best on the same rows.

        The verdict is that of `DecisionProblem.verify`, and its ``valid`` says which rows obey
        the rules.
        """
        goals, space, rows = self._posed(scores, y, groups, sample_weight)
        warn_if_reordered(scores, decisions=decisions)
        return audit(goals, space, rows, decisions, lambda: self._solve(goals, space, rows))

    def tradeoff(
        self,
        scores: ArrayLike,
        constraint: str | None = None,
        bounds: ArrayLike | None = None,
        *,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        **options: Any,
    ) -> "TradeOff":
        """The optimum as a function of one bound; see `DecisionProblem.tradeoff`."""
        from cpmlc.decision.tradeoff import trade_off

        goals, space, rows = self._posed(scores, y, groups, sample_weight, clusters)
        return trade_off(
            lambda moved: self._solve(moved, space, rows, **options),
            goals,
            space.vocabulary_on(rows),
            constraint,
            bounds,
        )

    def model(
        self,
        scores: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> "MultilabelModel":
        """The problem on these rows in CP-SAT, to extend and solve. The scores are trusted."""
        from cpmlc.multilabel.model import MultilabelModel

        goals, space, rows = self._posed(scores, None, groups, sample_weight)
        return MultilabelModel(goals, space, rows, read_scores(scores, space.labels)[0])

    def _posed(
        self, scores: ArrayLike, *known: ArrayLike | None
    ) -> tuple[Specification, LabelSpace, LabelledRows]:
        given = self.labels or (None if names_columns(scores) else self.rules.column_order)
        labels, rows = read_rows(given, scores, *known, fixed=self.fixed)
        space = LabelSpace(self.rules, labels, fixed_labels(self.fixed, labels), has_blanks(rows))
        return self._goals_over(labels), space, rows

    def _goals_over(self, labels: tuple[str, ...]) -> Specification:
        """The goals with a cost for each label, once they and the rules are known to suit."""
        require_satisfiable(self.rules.bind(labels, self.derive))
        goals = self.goals
        if goals.cost is not None:
            goals = replace(goals, cost=error_costs(goals.cost, labels))
        goals.check(LabelVocabulary.before_data(labels, goals.groups))
        return goals

    def _solve(
        self,
        goals: Specification,
        space: LabelSpace,
        rows: LabelledRows,
        confidence: Confidence | None = None,
        randomize: bool = True,
        random_state: Seed = 0,
        family: Family = "auto",
        guarantee: Guarantee = "exact",
        time_limit: float | None = None,
    ) -> Solution:
        check_family(family, labelled=rows.truth is not None)
        promise = Promise.of(confidence, guarantee, labelled=rows.truth is not None)
        with progress.monitored(time_limit):
            if rows.truth is None:
                return _plug_in_optimum(goals, space, rows, randomize)
            from cpmlc.decision.fitting import fit

            sample = Sample.of(rows, goals, space, seed(random_state))
            solution = fit(sample, promise, randomize, family)
        return replace(solution, notes=(*solution.notes, *blank_notes(space.labels, rows)))

    def _page(self) -> Page:
        lines = [["rules", f"{len(self.rules):,}"]]
        lines += [["labels", listing(self.labels, 20)]] if self.labels else []
        lines += [["fixed", listing(self.fixed, 20)]] if self.fixed else []
        lines += self.goals.lines()
        return [Table(lines[0], lines[1:], "MultilabelProblem", left=2)]


def _names(fixed: Iterable[Hashable] | None) -> tuple[str, ...]:
    if fixed is None:
        return ()
    if isinstance(fixed, str):
        return (fixed,)
    if not isinstance(fixed, Iterable):
        raise InputError(f"fixed must be a list of labels; got {fixed!r}.")
    return tuple(map(str, fixed))


def _plug_in_optimum(
    goals: Specification, space: LabelSpace, rows: LabelledRows, randomize: bool
) -> Solution:
    """The optimum on scores that are taken as they stand, with its proof.

    What it reports is measured afresh, by applying the rule to every row.
    """
    programme = goals.compile(space.vocabulary_on(rows))
    chooser, masses = space.chooser(rows.scores, rows), absent_and_present(rows.scores)
    masses *= rows.shares[:, None, None]
    oracle = RepairOracle(chooser, masses)
    solver = ColumnGeneration(oracle, guide=partial(boxstep, oracle))
    mixture = optimise(programme, solver, randomize=randomize)
    parts = (mixture.costs, mixture.weights, goals, rows.group_names)
    rule = MultilabelRule(space.rules, space.labels, *parts, fixed=space.fixed)

    def sums_under(lagrangian: FloatArray) -> PassSums:
        cheapest = chooser.best(worth_of(lagrangian, len(space.labels)), chooser.rows)
        least = float(np.vdot(lagrangian, label_table(rows, cheapest)))
        chances = rule.chances(rows.scores, rows.groups)
        at_random = ((chances > 0) & (chances < 1)).any(axis=1)
        return PassSums(label_table(rows, chances), float(rows.shares @ at_random), least)

    proof = certify(programme, mixture.duals, mixture.bound, sums_under)
    return Solution.of(
        programme,
        replace(mixture, table=proof.table, bound=proof.bound),
        rule,
        space.axes(rows.group_names),
        randomized_share=proof.randomized,
    )
