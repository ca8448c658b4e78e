"""A multi-label problem in the user's hands: one CP-SAT model over all rows and labels.

With a boolean x[r, l] for each cell, the table of joint probabilities is linear::

    table[g, l, on, present] = sum(share[r] * score[r, l] * x[r, l] for the rows r of group g)

and likewise with 1 - x for off and 1 - score for absent. So is every bound of the metric language.
"""

from dataclasses import replace

import numpy as np

from cpmlc.decision.cells import LabelledRows
from cpmlc.decision.modelling.constraint_results import constraint_results
from cpmlc.decision.modelling.problem_data import Linear, ProblemData, sides
from cpmlc.decision.modelling.specification import Specification
from cpmlc.decision.modelling.statements import bounds_of, linear_form, objective_of, piecewise
from cpmlc.errors import LimitError
from cpmlc.multilabel.pricing import EVEN
from cpmlc.multilabel.rows import absent_and_present, label_table
from cpmlc.multilabel.space import LabelSpace
from cpmlc.open_models.amounts import Amount
from cpmlc.open_models.arguments import Metric
from cpmlc.open_models.formulation import Objective
from cpmlc.open_models.result import infeasible, out_of_time
from cpmlc.open_models.sat_model import SatModel, SetsResult
from cpmlc.validation import LabelMatrix, RowSelection, row_index

MAX_PIECES = 2_000


class MultilabelModel(SatModel):
    """A label set for each row, with no random draws, open to further constraints and objectives.

    Text is in the metric language. Label rules are given as objects, such as a `RuleSet`.
    """

    def __init__(
        self, goals: Specification, space: LabelSpace, rows: LabelledRows, scores: LabelMatrix
    ) -> None:
        self._vocabulary = space.vocabulary_on(rows)
        data = goals.compile(self._vocabulary)
        piecewise(data.objective)
        super().__init__(space.bound, RowSelection.of(None, len(rows), row_index(scores.source)))
        self._scored, self._scores, self._order = rows, scores, space.labels
        chosen = self._chosen[:, : len(space.labels)]
        self._literals = np.stack([~chosen, chosen], axis=2)
        self._masses = absent_and_present(rows.scores) * rows.shares[:, None, None]
        self._fix(rows.scores >= EVEN, np.tile(np.isin(space.labels, space.fixed), (len(rows), 1)))
        self._data = replace(data, constraints=())
        self._add_bounds(data)
        self.cost = self._tie_cost = self._largest(data)
        self._formulation.aim(Objective(self.cost, data.objective.maximize, data.objective.text))

    def _amount(self, form: Linear) -> Amount:
        rows = self._scored
        table = form.dense(self._data.shape).reshape(rows.group_count, -1, 2, 2)
        factors = np.einsum("rlot,rlt->rlo", table[rows.codes], self._masses)
        return Amount.total(self._literals[factors != 0], factors[factors != 0], form.constant)

    def _largest(self, data: ProblemData) -> Amount:
        costs = data.objective.costs
        _limit_pieces(len(costs), data.objective.text)
        return self._formulation.maximum([self._amount(piece.numerator) for piece in costs])

    def _add_bounds(self, data: ProblemData) -> None:
        for constraint in data.constraints:
            _limit_pieces(len(constraint.rows), constraint.name)
            for side in sides([constraint]):
                self._formulation.add(constraint.name, self._amount(side.form) <= 0)
        self._data = replace(self._data, constraints=(*self._data.constraints, *data.constraints))

    def _linear(self, text: Metric) -> Amount:
        return self._amount(linear_form(text, self._vocabulary))

    def _cost(self, text: Metric, maximize: bool) -> Amount:
        return self._largest(objective_of(text, maximize, self._vocabulary))

    def _add_text(self, name: str, texts: list[Metric]) -> None:
        for text in texts:
            self._add_bounds(bounds_of(name, text, self._vocabulary))

    def _answer(self, result: SetsResult) -> SetsResult:
        if result.sets is None:
            raise infeasible(result.conflict, result.notes) if result.conflict else out_of_time()
        sets = result.sets[:, : len(self._order)]
        written = constraint_results(self._data, label_table(self._scored, sets))
        names = [*map(str, self._scores.names or self._order)]
        ordered = sets[:, [self._order.index(name) for name in names]]
        return replace(
            result,
            constraints={name: written.get(name, own) for name, own in result.constraints.items()},
            decisions=self._scores.like_source(ordered),
        )


def _limit_pieces(count: int, text: str) -> None:
    if count > MAX_PIECES:
        raise LimitError(
            f"{text!r} has {count:,} linear pieces, and the open model allows {MAX_PIECES:,}. "
            "Build it from model.maximum and model.expression."
        )
