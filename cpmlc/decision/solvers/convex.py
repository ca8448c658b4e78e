"""Anyone's cvxpy problem under any installed solver, with our errors, time limit and Ctrl-C."""

import threading
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from itertools import product
from math import inf, isfinite
from numbers import Real
from time import monotonic
from typing import NamedTuple, TypeVar

import cvxpy as cp
import numpy as np
from cvxpy import settings
from cvxpy.reductions.solution import Solution
from cvxpy.reductions.solvers.conic_solvers.pdlp_conif import PDLP
from scipy import sparse

from cpmlc.decision import progress
from cpmlc.decision.solvers.reference import ScaledHighs
from cpmlc.errors import CpmlcError, InputError, SolverError, listing, parameter
from cpmlc.open_models.programme import Programme
from cpmlc.validation import one_of

Settings = Mapping[str, object]
Answer = TypeVar("Answer")

# For the solvers that come with cvxpy: settings under which "optimal" means to about eight digits.
_ACCURATE: dict[str, Settings] = {
    "CLARABEL": {"tol_gap_abs": 1e-9, "tol_gap_rel": 1e-9, "tol_feas": 1e-9},
    "SCS": {"eps_abs": 1e-8, "eps_rel": 1e-8},
    "OSQP": {
        "eps_abs": 1e-8,
        "eps_rel": 1e-8,
        "max_iter": 200_000,
        "rho": 1e-3,
        "adaptive_rho": False,
    },
}
_TIME_LIMITS = {
    **dict.fromkeys(("CLARABEL", "HIGHS", "OSQP", "SCIPY"), "time_limit"),
    **dict.fromkeys(("GLOP", "PDLP"), "time_limit_sec"),
    "SCS": "time_limit_secs",
}
# These catch Ctrl-C themselves, and only mention it in their status.
_INTERRUPTED: dict[str, Callable[..., str]] = {
    "SCS": lambda found: found["info"]["status"],
    "OSQP": lambda found: found.info.status,
}
# Another solver that is still running so long after the deadline is left behind.
_GRACE_SECONDS = 1.0
_OPTIMAL_WITHIN = 1e-7


class _Pdlp(PDLP):
    """cvxpy's own interface fails on variables that have bounds, so they become constraints."""

    BOUNDED_VARIABLES = False

    def name(self) -> str:
        return "CPMLC_PDLP"


class Outcome(NamedTuple):
    """How far a solver got. ``gap`` is its distance to a proved bound, if it has one."""

    status: str
    solver: str
    gap: float | None = None
    has_duals: bool = False

    def bound(self, objective: float, maximize: bool) -> float | None:
        """The bound on the best objective."""
        return None if self.gap is None else objective + (self.gap if maximize else -self.gap)


@dataclass(frozen=True)
class Runner:
    """A solver of cvxpy, or None for the one that suits each problem, and the user's settings."""

    solver: str | None
    options: Settings

    @classmethod
    def of(cls, solver: object, options: object) -> "Runner":
        """Check the arguments."""
        if not isinstance(options, Mapping | None):
            raise InputError(f"solver_options must be a dict; got {type(options).__name__}.")
        name = solver.upper() if isinstance(solver, str) else solver
        # Listing the solvers loads them all.
        if name not in (None, "HIGHS"):
            one_of(cp.installed_solvers(), name, "solver")
        return cls(None if name is None else str(name), options or {})

    def solve(self, problem: cp.Problem) -> Outcome:
        """Solve a problem. If there is an answer, its variables and duals get their values."""
        if self.solver == "PDLP" and self.feasible(problem) is False:  # It would never end.
            return Outcome("infeasible", self.solver)
        name, solution = self._run(problem)
        status = solution.status
        if status == settings.INFEASIBLE_OR_UNBOUNDED:
            met = self.feasible(problem)
            status = status if met is None else cp.UNBOUNDED if met else cp.INFEASIBLE
        if status == cp.UNBOUNDED:
            raise InputError("The objective is unbounded. Give each variable of yours a bound.")
        if status == cp.INFEASIBLE:
            return Outcome("infeasible", name)
        if status not in settings.SOLUTION_PRESENT:
            if progress.expired():
                return Outcome("unknown", name)
            if self.feasible(problem) is False:
                return Outcome("infeasible", name)
            raise SolverError(f"{name} ended with the status {status!r}. Take another solver.")
        for row in problem.constraints:
            for dual in row.dual_variables:
                dual.save_value(None)
        problem.unpack(solution)
        for variable in problem.variables():
            if variable.attributes["boolean"] is True or variable.attributes["integer"] is True:
                variable.save_value(np.asarray(variable.value).round() + 0.0)
        if not problem.is_mixed_integer():
            solved = status == cp.OPTIMAL
            return Outcome("optimal" if solved else "feasible", name, 0.0 if solved else None, True)
        gap = _integer_gap(solution)
        size = max(abs(solution.opt_val), 1e-2 * (status == cp.OPTIMAL))
        proved = gap is not None and gap <= _OPTIMAL_WITHIN * size
        return Outcome("optimal" if proved else "feasible", name, gap)

    def feasible(self, problem: cp.Problem) -> bool | None:
        """Whether anything meets a problem's constraints; None if no solver can tell."""
        search = cp.Problem(cp.Minimize(0), problem.constraints)
        # HiGHS gives the surest verdict, where it can.
        judge = Runner(None, {}) if search.is_qp() else self
        try:
            status = judge._run(search)[1].status
        except SolverError:
            return None
        refuted = status in (cp.INFEASIBLE, settings.INFEASIBLE_OR_UNBOUNDED)
        return True if status == cp.OPTIMAL else False if refuted else None

    def _run(self, problem: cp.Problem) -> tuple[str, Solution]:
        name, (data, chain, inverse) = self._compiled(problem)
        scaled = isinstance(chain.solver, ScaledHighs)
        options = dict(self.options) if scaled else self._settings(name, problem)

        def work() -> object:
            return chain.solver.solve_via_data(data, False, False, options, {})

        try:
            stoppable = scaled or name in _INTERRUPTED
            found = None if progress.expired() else work() if stoppable else _awaited(work)
            if found is None:
                return name, Solution(settings.UNKNOWN, None, {}, {}, {})
            if name in _INTERRUPTED and "interrupt" in _INTERRUPTED[name](found):
                raise KeyboardInterrupt
            return name, chain.invert(found, inverse)
        except CpmlcError:
            raise
        except Exception as error:  # Each solver has its own kinds.
            raise (InputError if self.options else SolverError)(f"{name} failed: {error}") from None

    def _settings(self, name: str, problem: cp.Problem) -> dict[str, object]:
        ours = dict(_ACCURATE.get(name, {}))
        if name in _TIME_LIMITS and progress.deadline() < inf:
            ours[_TIME_LIMITS[name]] = max(progress.seconds_left(), 1e-3)
        if name == "SCIPY":
            exact = {"mip_rel_gap": 0} if problem.is_mixed_integer() else {}
            ours = {"scipy_options": {"method": "highs", **exact, **ours}}
        return ours | dict(self.options)

    def _compiled(self, problem: cp.Problem) -> tuple[str, tuple]:
        """The first suitable solver's name, and the problem in its form."""
        own = [ScaledHighs()] if self.solver in (None, "HIGHS") else []
        named = _Pdlp() if self.solver == "PDLP" else self.solver
        for solver in [*own, *([named] if named else ["CLARABEL", None])]:
            try:
                with warnings.catch_warnings(action="ignore"):
                    compiled = problem.get_problem_data(solver, ignore_dpp=True, solver_opts={})
            except cp.SolverError:
                continue
            except ValueError as error:
                raise InputError(f"cvxpy cannot take this model: {error}") from None
            return compiled[1].solver.name().removeprefix("CPMLC_"), compiled
        if self.solver is not None:
            raise InputError(
                f"{self.solver} cannot solve this model, because of its integer variables or its "
                "terms that are not linear. Leave out "
                + parameter("solver")
                + f", or take another of {listing(cp.installed_solvers(), 20)}."
            )
        raise InputError(
            "No installed solver takes integer variables together with terms that are not linear. "
            "Install one, such as SCIP (pip install pyscipopt), or use cvxpy.abs and cvxpy.norm1."
        )


def checked_constraint(given: object, shares: cp.Variable) -> cp.Constraint:
    """A user's constraint, once it is known to be convex."""
    if not isinstance(given, cp.Constraint):
        raise InputError(
            "Expected text, such as 'error <= 0.05', or a cvxpy constraint, such as "
            f"model.shares[0, 1] == 0; got {type(given).__name__}."
        )
    _require_usable(given, shares)
    if not given.is_dcp():
        raise InputError(
            "It is not convex by cvxpy's rules (DCP): bound convex terms from above and concave "
            "ones from below, and equate only linear ones."
        )
    return given


def checked_objective(
    given: object, maximize: bool, shares: cp.Variable
) -> cp.Minimize | cp.Maximize:
    """A user's objective, once it is known to be convex."""
    given = cp.Constant(given) if isinstance(given, Real) else given
    if not isinstance(given, cp.Expression):
        raise InputError(
            "Expected text, such as 'error + 0.3 * reject', or a cvxpy expression, such as "
            f"model.cost; got {type(given).__name__}."
        )
    if not given.is_scalar() or not given.is_real():
        raise InputError(f"It must be one real number, and has the shape {given.shape}. Sum it.")
    _require_usable(given, shares)
    if not (objective := cp.Maximize(given) if maximize else cp.Minimize(given)).is_dcp():
        raise InputError(f"It is not {'concave' if maximize else 'convex'} by cvxpy's rules (DCP).")
    return objective


def programme(
    problem: cp.Problem,
    row_names: Mapping[int, str],
    axes: Mapping[int, Sequence[Sequence[Hashable]]],
) -> Programme:
    """A linear problem as arrays, given names for constraints and for variables' entries, by id."""
    try:
        data, _, inverse = problem.get_problem_data(ScaledHighs(), ignore_dpp=True)
    except cp.SolverError:
        raise InputError("LP and MPS files hold linear models only, and this is not one.") from None
    stuffed, sign = (
        data[settings.PARAM_PROB],
        -1 if isinstance(problem.objective, cp.Maximize) else 1,
    )
    own = {variable.id: variable for variable in problem.variables()}
    columns: list[str] = []
    for variable in sorted(stuffed.variables, key=lambda each: stuffed.var_id_to_col[each.id]):
        name = own[variable.id].name() if variable.id in own else f"aux{len(columns)}"
        columns += _entries(name, axes.get(variable.id, [range(size) for size in variable.shape]))
    rows = [
        entry
        for row in stuffed.constraints
        for entry in _entries(row_names.get(row.id, "aux"), [range(size) for size in row.shape])
    ]
    lower, upper, integer = ScaledHighs.domains(data)
    bounds = data[settings.B]
    return Programme(
        columns,
        lower,
        upper,
        integer,
        rows,
        sparse.csr_array(data[settings.A]),
        np.where(np.arange(len(bounds)) < data[settings.DIMS].zero, bounds, -np.inf),
        bounds,
        sign * data[settings.C],
        sign * float(inverse[-1][settings.OFFSET]),
        sign < 0,
    )


def _entries(name: str, axes: Sequence[Sequence[Hashable]]) -> list[str]:
    """A name for each entry of an array, in cvxpy's order: the first axis varies fastest."""
    if not axes:
        return [name]
    return [f"{name}({','.join(map(str, at[::-1]))})" for at in product(*axes[::-1])]


def _require_usable(given: cp.Constraint | cp.Expression, shares: cp.Variable) -> None:
    if any(x.name() == shares.name() and x.id != shares.id for x in given.variables()):
        raise InputError("It has the shares of another model. Each problem.model call has its own.")
    if unset := [each.name() for each in given.parameters() if each.value is None]:
        raise InputError(f"The parameter {listing(unset)} has no value.")
    for value in (each.value for each in (*given.constants(), *given.parameters())):
        if not np.isfinite(value.data if sparse.issparse(value) else value).all():
            raise InputError("It has a number that is NaN or infinite.")


def _integer_gap(solution: Solution) -> float | None:
    """The distance to the bound of a branch and bound, from the solvers that report it."""
    stats = solution.attr.get(settings.EXTRA_STATS)
    if isinstance(stats, Mapping):
        gap = stats.get("mip_gap", inf) * abs(solution.opt_val)
    else:
        gap = getattr(stats, "objective_function_value", inf) - getattr(stats, "mip_dual_bound", 0)
    return max(float(gap), 0.0) if isfinite(gap) else None


def _awaited(work: Callable[[], Answer]) -> Answer | None:
    """Wait for a solver that cannot be stopped, until Ctrl-C or the deadline leaves it behind."""
    answer: Future[Answer] = Future()

    def run() -> None:
        try:
            answer.set_result(work())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    end = progress.deadline() + _GRACE_SECONDS
    while not answer.done() and monotonic() < end:
        wait([answer], 0.05)
    return answer.result() if answer.done() else None
