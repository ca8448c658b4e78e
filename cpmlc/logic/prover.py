"""SAT under assumptions: can the rules hold with these labels, and if not, which cannot?

Each rule has a selector, so one prover answers for any subset of them, and a refutation comes with
an unsatisfiable core. A short DPLL search answers first, and CP-SAT where that gives up.

References
----------
Eén and Sörensson (2003). An extensible SAT-solver. Theory and Applications of Satisfiability
Testing.
"""

import threading
from collections.abc import Sequence
from functools import cached_property, partial
from math import inf
from typing import TYPE_CHECKING

import numpy as np

from cpmlc.conflicts import deletion_filter
from cpmlc.logic import search
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.encoding import built_once, encode
from cpmlc.logic.search import Booleans, Integers

if TYPE_CHECKING:
    from ortools.sat.python.cp_model import CpModel, IntVar

Literals = Sequence[int] | Integers
# Rules by position, as a list or a mask. None stands for all of them.
Subset = Sequence[int] | Booleans | None


@built_once
def prover_for(bound: BoundRules, deadline: float = inf) -> "Prover":
    """The prover of these rules. Making it settles whether they can hold, by the deadline."""
    return Prover(bound, deadline)


class Prover:
    """Decides exactly whether rules can hold together with assumed DIMACS literals.

    A deadline is a reading of `time.monotonic`. A question that needs CP-SAT and is still open
    then raises `TimeoutError`.

    Attributes
    ----------
    encoding
        The rules as clauses and gates, so that assumptions alone can break any one of them.
    base
        A valid value for each variable, or None if there is none.
    """

    def __init__(self, bound: BoundRules, deadline: float) -> None:
        self.encoding = encode([r.formula for r in bound.rules], bound.labels, clauses_only=True)
        self._rules = len(bound.rules)
        self._statements = search.statements_of(self.encoding)
        self._lock = threading.Lock()
        self._true = np.tile([False, True], self.encoding.variables)
        self._pinned = np.zeros(self.encoding.variables, bool)
        self._trail, self._reasons = np.empty((2, self.encoding.variables), np.int64)
        self._waiting = len(self._statements.need)
        self._agenda = np.arange(self._waiting + len(self._statements.users))
        self.base: Booleans | None = None
        found, changed = self._decide((), None, deadline)
        if found:
            self._true.reshape(-1, 2)[changed] ^= True
            self._waiting = 0
            self.base = self._true[::2].copy()

    def example(self, assumed: Literals, rules: Subset = None) -> Integers | None:
        """The variables in which some valid set differs from the base; None if none is valid."""
        found, answer = self._decide(assumed, rules, inf)
        return answer if found else None

    def core(
        self, assumed: Literals, rules: Subset = None, deadline: float = inf
    ) -> list[int] | None:
        """Some of the rules that suffice to refute the assumptions; None if all do not."""
        found, answer = self._decide(assumed, rules, deadline)
        return None if found else answer.tolist()

    def mus(self, assumed: Literals) -> list[int] | None:
        """A minimal unsatisfiable subset: a core with no rule to spare."""
        core = self.core(assumed)
        return None if core is None else deletion_filter(core, partial(self.core, assumed))

    def _decide(self, assumed: Literals, rules: Subset, deadline: float) -> tuple[bool, Integers]:
        """True and the changed variables, or False and rules that suffice for the refutation."""
        literals = np.asarray(assumed, np.int64)
        # The last entry stands for the definitions of gates, which always apply.
        enabled, used = np.zeros((2, self._rules + 1), bool)
        enabled[-1] = True
        if rules is None or np.asarray(rules).dtype == bool:
            enabled[:-1] = True if rules is None else rules
        else:
            enabled[rules] = True
        with self._lock:
            state = self._true, self._pinned
            agenda, scratch = (self._agenda, self._waiting), (self._trail, self._reasons)
            outcome, pins = search.search(
                self._statements, enabled, *state, *agenda, *scratch, search.coded(literals), used
            )
            trail = self._trail[:pins]
            search.undo(*state, trail)
            if outcome == search.FOUND:
                return True, trail[trail & 1 == 1] >> 2
            if outcome == search.REFUTED:
                return False, np.flatnonzero(used[:-1])
            return self._decide_by_cp_sat(literals.tolist(), np.flatnonzero(enabled[:-1]), deadline)

    def _decide_by_cp_sat(
        self, assumed: list[int], rules: Integers, deadline: float
    ) -> tuple[bool, Integers]:
        from ortools.sat.python import cp_model

        from cpmlc.logic.sat import solve

        model, selectors, variables = self._model
        model.clear_assumptions()
        model.add_assumptions([variables[n - 1] if n > 0 else ~variables[-n - 1] for n in assumed])
        model.add_assumptions([selectors[rule] for rule in rules])
        # Counts that clash take exponential time by clause learning, and none with an LP.
        gates = self.encoding.gates
        counts = ((gates.need > 1) & (gates.need < gates.weight_of())).any()
        status, solver = solve(model, deadline=deadline, linearization_level=2 if counts else 1)
        if status == cp_model.UNKNOWN:
            raise TimeoutError
        if status == cp_model.INFEASIBLE:
            # The selectors are the model's first variables, so their indices are rule positions.
            core = solver.sufficient_assumptions_for_infeasibility()
            return False, rules[np.isin(rules, list(core))]
        values = np.array([solver.boolean_value(variable) for variable in variables])
        return True, np.flatnonzero(values != self._true[::2])

    @cached_property
    def _model(self) -> "tuple[CpModel, list[IntVar], list[IntVar]]":
        from ortools.sat.python import cp_model

        from cpmlc.logic.sat import add_variables_and_rules

        model = cp_model.CpModel()
        selectors = [model.new_bool_var("") for _ in range(self._rules)]
        return model, selectors, add_variables_and_rules(model, self.encoding, selectors)
