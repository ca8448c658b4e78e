"""A multi-label problem: label rules, an objective and performance constraints."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.solution import Solution
from cpmlc.errors import InputError, listing
from cpmlc.logic.conflicts import require_satisfiable
from cpmlc.logic.rules import RuleSet, as_rule_set
from cpmlc.multilabel import solve as trusted
from cpmlc.multilabel.cases import Cases, names_columns
from cpmlc.multilabel.terms import LabelVocabulary, error_costs
from cpmlc.reporting import Page, Reported, Table
from cpmlc.validation import Seed, distinct_names, seed

if TYPE_CHECKING:
    from cpmlc.decision.tradeoff import TradeOff
    from cpmlc.multilabel.verify import SetVerdict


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

    def __init__(
        self,
        rules: RuleSet | str | Iterable[Any] = (),
        minimize: Any = None,
        maximize: Any = None,
        cost: Any = None,
        subject_to: Any = (),
        labels: Iterable[Hashable] | None = None,
        derive: bool = False,
    ) -> None:
        self.rules = as_rule_set(rules)
        self.labels = None if labels is None else distinct_names(labels)
        self.derive = derive
        self.goals = Specification.parse(minimize, maximize, cost, subject_to, default="errors")
        if self.labels is not None:
            self._goals_over(self.labels)

    def solve(
        self,
        scores: Any,
        y: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        confidence: float | None = None,
        randomize: bool = True,
        *,
        random_state: Seed = 0,
    ) -> Solution:
        """The best rule for some rows. Its ``rule`` is a `MultilabelRule`.

        Parameters
        ----------
        scores
            Rows × labels of probabilities.
        y
            The true label sets. With them, the scores are calibrated, and the objective and the
            constraints are measured on the truth. Without them, the scores are trusted, and the
            answer is proved optimal.
        groups, sample_weight
            Each row's group, and how much it counts.
        confidence, randomize, random_state
            As for `DecisionProblem.solve`.

        Raises
        ------
        InfeasibleError
            No rule meets the constraints, or no label set obeys the rules.
        NoRuleFoundError
            None was found, though none is proved impossible.
        """
        goals, cases = self._posed(scores, y, groups, sample_weight)
        return self._solve(goals, cases, confidence, randomize, random_state)

    def verify(
        self,
        scores: Any,
        decisions: Any,
        y: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> "SetVerdict":
        """Judge anyone's label sets, or a `MultilabelRule`, against the best on the same rows.

        The verdict is that of `DecisionProblem.verify`, and its ``valid`` says which rows obey
        the rules.
        """
        from cpmlc.multilabel.verify import audit

        goals, cases = self._posed(scores, y, groups, sample_weight)
        return audit(goals, self.rules, cases, decisions, lambda: self._solve(goals, cases))

    def tradeoff(
        self,
        scores: Any,
        constraint: str | None = None,
        bounds: Any = None,
        *,
        y: Any = None,
        groups: Any = None,
        sample_weight: Any = None,
        **options: Any,
    ) -> "TradeOff":
        """The optimum as a function of one bound; see `DecisionProblem.tradeoff`."""
        from cpmlc.decision.tradeoff import trade_off

        goals, cases = self._posed(scores, y, groups, sample_weight)
        return trade_off(
            lambda moved: self._solve(moved, cases, **options),
            goals,
            cases.vocabulary(),
            constraint,
            bounds,
        )

    def _posed(self, scores: Any, *known: Any) -> tuple[Specification, Cases]:
        labels = self.labels or (None if names_columns(scores) else self.rules.column_order)
        cases = Cases.of(labels, scores, *known)
        return self._goals_over(cases.labels), cases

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
        cases: Cases,
        confidence: float | None = None,
        randomize: bool = True,
        random_state: Seed = 0,
    ) -> Solution:
        if cases.truth is not None:
            from cpmlc.decision.fitting import fit
            from cpmlc.multilabel.sample import LabelSample

            sample = replace(LabelSample.of(goals, self.rules, cases), seed=seed(random_state))
            return fit(sample, confidence, randomize)
        if confidence is not None:
            raise InputError("confidence needs the true labels of the rows: pass y.")
        return trusted.solve(goals, self.rules, cases, randomize)

    def _page(self) -> Page:
        lines = [["rules", f"{len(self.rules):,}"]]
        lines += [["labels", listing(self.labels, 20)]] if self.labels else []
        lines += self.goals.lines()
        return [Table(lines[0], lines[1:], "MultilabelProblem", left=2)]
