"""Label rules in CP-SAT, and a way to solve that Ctrl-C can stop."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from ortools.sat.python import cp_model

from cpmlc.errors import SolverError
from cpmlc.logic.encoding import Encoding
from cpmlc.parallel import checkpoint

_POLL_SECONDS = 0.05


def add_rules(model: cp_model.CpModel, encoding: Encoding) -> list[cp_model.IntVar]:
    """Add a boolean per label to a model, constrained by the rules, and return those booleans."""
    return add_variables_and_rules(model, encoding)[: len(encoding.labels)]


def add_variables_and_rules(
    model: cp_model.CpModel, encoding: Encoding, switches: Sequence[cp_model.IntVar] | None = None
) -> list[cp_model.IntVar]:
    """Like `add_rules`, but return the gates too. Each rule may have a switch that turns it on."""
    variables = [model.new_bool_var(name) for name in encoding.labels]

    def literals(numbers: Any) -> list[Any]:
        return [variables[n - 1] if n > 0 else ~variables[-n - 1] for n in numbers.tolist()]

    for index, need in enumerate(encoding.gates.need.tolist()):
        inputs, gate = literals(encoding.gates.literals_of(index)), model.new_bool_var("")
        _at_least(model, need, inputs).only_enforce_if(gate)
        _at_least(model, len(inputs) - need + 1, [~x for x in inputs]).only_enforce_if(~gate)
        variables.append(gate)
    for index, need in enumerate(encoding.constraints.need.tolist()):
        constraint = _at_least(model, need, literals(encoding.constraints.literals_of(index)))
        if switches is not None:
            constraint.only_enforce_if(switches[encoding.origin[index]])
    return variables


def solve(
    model: cp_model.CpModel,
    time_limit: float | None = None,
    callback: cp_model.CpSolverSolutionCallback | None = None,
    **parameters: Any,
) -> tuple[Any, cp_model.CpSolver]:
    """Solve a model and return the status and the solver. One worker keeps answers repeatable."""
    solver = cp_model.CpSolver()
    settings = {"num_workers": 1, "catch_sigint_signal": False} | parameters
    if time_limit is not None:
        settings["max_time_in_seconds"] = time_limit
    for name, value in settings.items():
        setattr(solver.parameters, name, value)
    # Python sees Ctrl-C only between its own steps, so it waits while another thread solves.
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(solver.solve, model, callback)
        try:
            while wait([search], _POLL_SECONDS).not_done:
                checkpoint()
        finally:
            # A search that has not yet begun misses the request, so it is repeated.
            while not search.done():
                solver.stop_search()
                wait([search], _POLL_SECONDS)
    if search.result() == cp_model.MODEL_INVALID:
        raise SolverError(f"CP-SAT refused the model: {model.validate() or solver.solution_info()}")
    return search.result(), solver


def _at_least(model: cp_model.CpModel, need: int, literals: list[Any]) -> cp_model.Constraint:
    if need == 1:
        return model.add_bool_or(literals)
    if need == len(literals):
        return model.add_bool_and(literals)
    return model.add(cp_model.LinearExpr.sum(literals) >= need)
