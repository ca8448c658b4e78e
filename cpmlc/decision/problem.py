"""A decision problem: classes, options, an objective and performance constraints."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from cpmlc.decision import progress
from cpmlc.decision.cells import Cells, require_cells
from cpmlc.decision.empirical.sample import Family, check_family
from cpmlc.decision.modelling.options import Options, Subsets
from cpmlc.decision.modelling.specification import Bounds, Goal, MatrixConstraint, Specification
from cpmlc.decision.modelling.terms import cost_matrix
from cpmlc.decision.modelling.weighted import before_data
from cpmlc.decision.promise import Confidence, Guarantee, Promise
from cpmlc.decision.rule import DecisionRule
from cpmlc.decision.solution import Solution, Verdict
from cpmlc.decision.verify import audit
from cpmlc.errors import InputError, listing, parameter, suggestion
from cpmlc.reporting import Page, Reported, Table
from cpmlc.validation import IntArray, Matrix, Seed, numbers, seed

if TYPE_CHECKING:
    from cpmlc.decision.cross_validation import Folds
    from cpmlc.decision.evaluation.held_out import Evaluation
    from cpmlc.decision.model import LinearModel
    from cpmlc.decision.tradeoff import TradeOff

SOLVERS = ("auto", "lp", "decomposition")


class DecisionProblem(Reported):
    """Decide each case so that the objective is best and the constraints hold on average.

    Parameters
    ----------
    classes
        The class labels, in the order of the columns of scores.
    options
        ``"classes"``, ``"reject"`` (those, and rejection), ``"subsets"`` (every non-empty set
        of classes), a list of classes, tuples of classes and named actions, a dict of named sets,
        or a `RuleSet` whose nodes each hold the classes under them.
    minimize, maximize
        The objective, in the metric language. With no objective, ``error`` is minimised.
    cost
        A matrix, options × classes, in place of ``minimize``.
    subject_to
        A list of constraints, each named by its text, or a dict from name to constraint.
    max_size
        No option holds more classes than this.

    Examples
    --------
    Rejecting the doubtful cell removes 0.1 of errors and costs 0.1 more. Half of that is needed.

    >>> bounds = {"few errors": "error <= 0.05"}
    >>> problem = DecisionProblem(["a", "b"], "reject", "error + reject", subject_to=bounds)
    >>> solution = problem.solve(Cells.from_masses([[0.4, 0.0], [0.1, 0.1], [0.0, 0.4]]))
    >>> solution.status, round(solution.objective, 6), round(solution.multipliers["few errors"], 6)
    ('optimal', 0.15, 1.0)
    """

    def __init__(
        self,
        classes: Iterable[Hashable],
        options: str | Iterable[object] = "classes",
        minimize: Goal | None = None,
        maximize: Goal | None = None,
        cost: Matrix | Mapping[object, object] | None = None,
        subject_to: Bounds = (),
        *,
        max_size: int | None = None,
    ) -> None:
        self.options = Options.build(classes, options, max_size)
        if getattr(cost, "ndim", 2) == 3:
            raise InputError(
                "cost is one matrix for all cases. For costs that differ by case, pass a number "
                "for each row, as in Cells.from_scores(scores, quantities={'amount': amounts}), "
                "and multiply a term by it: minimize='amount * P(decide=fine, true=fraud) + ...'."
            )
        matrix = None if cost is None else cost_matrix(cost, self.options)
        self.goals = Specification.parse(minimize, maximize, matrix, subject_to)
        self.goals.check(before_data(self.options, self.goals.groups, self.goals.quantities))

    @classmethod
    def from_arrays(cls, cost: ArrayLike, alpha: ArrayLike, gamma: ArrayLike) -> "DecisionProblem":
        """The paper's form: minimise Σ cost × P, subject to Σ alpha[k] × P ≤ gamma[k].

        P holds the joint probabilities, options × classes. The shapes are (I, N), (K, I, N) and
        (K,). Classes and options are the integers from 0; constraints are named "0", "1", ...
        """
        costs, alphas, gammas = _checked_arrays(cost, alpha, gamma)
        constraints = {
            str(k): MatrixConstraint(alphas[k].copy(), float(gammas[k])) for k in range(len(gammas))
        }
        problem = cls.__new__(cls)
        problem.options = Options.numbered(*costs.shape)
        problem.goals = replace(Specification.parse(cost=costs), constraints=constraints)
        return problem

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The class labels."""
        return self.options.classes

    def solve(
        self,
        cells: Cells,
        solver: str = "auto",
        confidence: Confidence | None = None,
        randomize: bool = True,
        *,
        tolerance: float | None = None,
        random_state: Seed = 0,
        family: Family = "auto",
        guarantee: Guarantee = "exact",
        time_limit: float | None = None,
    ) -> Solution[DecisionRule]:
        """The best rule for a population.

        Parameters
        ----------
        cells
            The population.
        solver
            ``"lp"`` solves the whole linear programme in cvxpy. ``"decomposition"``, which
            ``"auto"`` takes, reaches the same optimum much sooner.
        confidence
            For cells with true classes: the probability with which all constraints must hold
            for the population that the rows came from. With ``"mean"``, each holds on average over
            draws of the rows, as in conformal prediction.
        randomize
            False asks for a rule that draws nothing at random, which may cost more.
        tolerance
            For cells from densities: refine them until the estimated error of the objective is
            at most this.
        random_state
            For cells with true classes: seeds the splits of the rows and the solve's own draws.
            None takes a fresh seed.
        family
            For cells with true classes. ``"thresholds"`` gives the best rule of one threshold on
            the scores for each class and group, and ``"costs"`` the cheapest option under
            calibrated scores. ``"auto"`` takes whichever does better on these rows, and draws for
            more than 3% of them only where that gains more than sampling noise.
        guarantee
            With ``confidence``. ``"exact"`` is proved for any number of rows. With
            ``"approximate"`` all rows fit the rule, and the promise holds as they grow many.
        time_limit
            Seconds after which the search ends with the best rule so far. Checking that rule
            takes a little longer.

        Raises
        ------
        InfeasibleError
            No rule meets the constraints. The error names a minimal conflict.
        NoRuleFoundError
            None was found, though none is proved impossible.
        """
        return self._solve(
            self.goals,
            cells,
            solver,
            confidence,
            randomize,
            tolerance,
            random_state,
            family,
            guarantee,
            time_limit,
        )

    def cross_validate(self, cells: Cells, cv: "Folds" = 5, **solve_arguments: Any) -> "Evaluation":
        """What new rows will show: `DecisionRule.evaluate`, pooled over held-out folds.

        Each fold is judged by the rule that `solve` gives on the other folds. The intervals take
        those rules as given, so they leave out how the rule varies with its fitting rows.

        Parameters
        ----------
        cells
            Rows with their true classes.
        cv
            The number of folds, each with its share of every class and group, or with whole
            clusters. Or a splitter of scikit-learn, or pairs of fitting and held-out rows.
        **solve_arguments
            As for `solve`. ``random_state`` also draws the folds.
        """
        from cpmlc.decision.cross_validation import cross_validated

        arranged = self._arranged(cells)
        rows, names = arranged.labelled_rows, np.array(cells.group_names, object)

        def known(part: IntArray) -> dict[str, Any]:
            columns = {
                "scores": rows.scores,
                "y": cells.y,
                "groups": None if cells.groups is None else names[cells.groups],
                "sample_weight": cells.weights,
                "clusters": cells.clusters,
            }
            amounts = {name: column[part] for name, column in (cells.quantities or {}).items()}
            given = {name: column[part] for name, column in columns.items() if column is not None}
            return given | {"quantities": amounts}

        def fit(part: IntArray) -> DecisionRule:
            fitting = Cells.from_scores(**known(part), priors=arranged.priors)
            return self.solve(fitting, **solve_arguments).rule

        state = seed(solve_arguments.get("random_state", 0))
        return cross_validated(rows, cv, state, fit, lambda rule, at: rule.outcomes(**known(at)))

    def verify(
        self,
        cells: Cells,
        decisions: ArrayLike | DecisionRule | None = None,
        *,
        multipliers: ArrayLike | Mapping[str, float] | None = None,
    ) -> Verdict:
        """Judge anyone's decisions, or multipliers, against the optimum on the same cells.

        Parameters
        ----------
        decisions
            An option for each cell, a distribution (cells × options), or a `DecisionRule`.
        multipliers
            In place of decisions: a number for each constraint, by name or in order. The verdict
            then gives their dual bound, and judges the rule that takes their cheapest option.
        """
        cells = self._arranged(cells).require_local("verify")
        return audit(
            self.goals, self.options, cells, decisions, multipliers, lambda: self.solve(cells)
        )

    def tradeoff(
        self,
        cells: Cells,
        constraint: str | None = None,
        bounds: ArrayLike | None = None,
        **options: Any,
    ) -> "TradeOff":
        """The optimum as a function of one constraint's bound.

        Parameters
        ----------
        constraint
            Its name; not needed if there is only one. One with a ``*`` moves all its bounds.
        bounds
            The values to try. By default, they spread around the bound as it is written.
        **options
            As for `solve`.
        """
        from cpmlc.decision.tradeoff import trade_off

        cells = self._arranged(cells)
        vocabulary = cells.vocabulary(self.options)
        return trade_off(
            lambda goals: self._solve(goals, cells, **options),
            self.goals,
            vocabulary,
            constraint,
            bounds,
        )

    def model(self, cells: Cells) -> "LinearModel":
        """The whole linear programme in cvxpy, to read, extend and solve."""
        from cpmlc.decision.model import LinearModel

        if isinstance(self.options, Subsets):
            raise self.options.refusal("The cvxpy model")
        cells = require_cells(cells).require_local("The cvxpy model").arranged(self.classes)
        quantities = sorted({*self.goals.quantities, *(cells.quantities or ())})
        return LinearModel(self.goals, self.options, cells.weighted(quantities))

    def _solve(
        self,
        goals: Specification,
        cells: Cells,
        solver: str = "auto",
        confidence: Confidence | None = None,
        randomize: bool = True,
        tolerance: float | None = None,
        random_state: Seed = 0,
        family: Family = "auto",
        guarantee: Guarantee = "exact",
        time_limit: float | None = None,
    ) -> Solution[DecisionRule]:
        from cpmlc.decision import solve as plug_in

        if solver not in SOLVERS:
            raise InputError(f"Unknown solver {solver!r}.{suggestion(solver, SOLVERS)}")
        cells = self._arranged(cells)
        check_family(family, labelled=cells.y is not None)
        promise = Promise.of(confidence, guarantee, labelled=cells.y is not None)
        if tolerance is not None and cells.discretisation is None:
            raise InputError(
                parameter("tolerance") + " refines densities, so it needs Cells.from_densities."
            )
        with progress.monitored(time_limit):
            if cells.y is not None:
                from cpmlc.decision import fitting

                settings = (promise, randomize, seed(random_state), family)
                return fitting.solve(goals, self.options, cells, solver, *settings)
            if tolerance is not None:
                cells = plug_in.refine(goals, self.options, cells, tolerance)
            return plug_in.solve(goals, self.options, cells, solver, randomize)

    def _arranged(self, cells: Cells) -> Cells:
        return require_cells(cells).arranged(self.classes).weighted(self.goals.quantities)

    def _page(self) -> Page:
        lines = [["options", self.options.text], *self.goals.lines()]
        return [Table(["classes", listing(self.classes, 20)], lines, "DecisionProblem", left=2)]


def _checked_arrays(cost: ArrayLike, alpha: ArrayLike, gamma: ArrayLike) -> tuple[np.ndarray, ...]:
    arrays = {"cost": numbers(cost, "cost"), "alpha": numbers(alpha, "alpha")}
    arrays["gamma"] = numbers(gamma, "gamma")
    costs, alphas, gammas = arrays.values()
    if costs.ndim != 2 or not len(costs) or costs.shape[1] < 2:
        raise InputError(
            f"cost must have the shape options × classes, with two classes or more; "
            f"got {costs.shape}."
        )
    if gammas.ndim != 1:
        raise InputError(f"gamma must have the shape (constraints,); got {gammas.shape}.")
    if alphas.shape != (expected := (len(gammas), *costs.shape)) and (alphas.size or gammas.size):
        raise InputError(
            f"alpha must have the shape {expected}: a matrix like cost for each entry of gamma; "
            f"got {alphas.shape}."
        )
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise InputError(f"{name} has an entry that is NaN or infinite; all must be finite.")
    return costs, alphas, gammas
