"""Label rules in CP-SAT, and a way to solve that Ctrl-C can stop."""

from collections.abc import Sequence
from math import inf

from ortools.sat.python import cp_model

from cpmlc.errors import SolverError
from cpmlc.logic.encoding import Encoding, PseudoBoolean
from cpmlc.parallel import run_interruptibly

_SETTINGS: dict[str, float] = {
    "num_workers": 1,
    "catch_sigint_signal": False,
    # With coefficients beyond 32 bits, this part of the presolve cuts off optima (OR-Tools 9.15).
    "presolve_inclusion_work_limit": 0,
}


def add_rules(model: cp_model.CpModel, encoding: Encoding) -> list[cp_model.IntVar]:
    """Add a boolean per label to a model, constrained by the rules, and return those booleans."""
    return add_variables_and_rules(model, encoding)[: len(encoding.labels)]


def add_variables_and_rules(
    model: cp_model.CpModel, encoding: Encoding, selectors: Sequence[cp_model.IntVar] | None = None
) -> list[cp_model.IntVar]:
    """Like `add_rules`, but return the gates too. A rule applies only while its selector is on."""
    labels = [model.new_bool_var(name) for name in encoding.labels]
    return constrain(model, encoding, labels, selectors)


def constrain(
    model: cp_model.CpModel,
    encoding: Encoding,
    labels: Sequence[cp_model.IntVar],
    selectors: Sequence[cp_model.IntVar] | None = None,
) -> list[cp_model.IntVar]:
    """Put the rules on booleans that a model has, and return those followed by the gates.

    The model's last constraints are then the encoding's, in order.
    """
    variables = list(labels)

    def add(statements: PseudoBoolean, index: int) -> cp_model.Constraint:
        numbers, need = statements.literals_of(index).tolist(), int(statements.need[index])
        literals = [variables[n - 1] if n > 0 else ~variables[-n - 1] for n in numbers]
        if need == 1:
            return model.add_bool_or(literals)
        weights = statements.weights_of(index).tolist()
        if need == sum(weights):
            return model.add_bool_and(literals)
        return model.add(cp_model.LinearExpr.weighted_sum(literals, weights) >= need)

    opposites = encoding.gates.negated()
    for index in range(len(encoding.gates)):
        variables.append(gate := model.new_bool_var(""))
        add(encoding.gates, index).only_enforce_if(gate)
        add(opposites, index).only_enforce_if(~gate)
    for index, rule in enumerate(encoding.origin.tolist()):
        constraint = add(encoding.constraints, index)
        if selectors is not None:
            constraint.only_enforce_if(selectors[rule])
    return variables


def solve(
    model: cp_model.CpModel,
    time_limit: float | None = None,
    callback: cp_model.CpSolverSolutionCallback | None = None,
    deadline: float = inf,
    **parameters: float,
) -> tuple[cp_model.CpSolverStatus, cp_model.CpSolver]:
    """Solve a model and return the status and the solver. One worker keeps answers repeatable.

    CP-SAT may stop a little short of a time limit, but never short of a deadline.
    """
    solver = cp_model.CpSolver()
    settings = _SETTINGS | parameters
    if time_limit is not None:
        settings["max_time_in_seconds"] = time_limit
    for name, value in settings.items():
        setattr(solver.parameters, name, value)
    status = run_interruptibly(lambda: solver.solve(model, callback), solver.stop_search, deadline)
    if status == cp_model.MODEL_INVALID:
        raise SolverError(f"CP-SAT refused the model: {model.validate() or solver.solution_info()}")
    return status, solver
