"""Questions about rules: can they hold with these labels, and if not, which are to blame?"""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from cpmlc.logic import search
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.encoding import built_once, encode
from cpmlc.logic.search import Booleans, Integers

Literals = Sequence[int] | Integers


@built_once
def prover_for(bound: BoundRules) -> "Prover":
    """The prover of these rules."""
    return Prover(bound)


class Prover:
    """Decides exactly whether rules can hold together with assumed DIMACS literals.

    Rules are given by position, as a list or a mask; the default is all of them.

    Attributes
    ----------
    encoding
        The rules as clauses and gates, so that assumptions alone can break any one of them.
    base
        A valid value for each variable, or None if there is none.
    """

    def __init__(self, bound: BoundRules) -> None:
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
        if (changed := self.example(())) is not None:
            self._true.reshape(-1, 2)[changed] ^= True
            self._waiting = 0
            self.base = self._true[::2].copy()

    def example(self, assumed: Literals, rules: Any = None) -> Integers | None:
        """The variables in which some valid set differs from the base; None if none is valid."""
        found, answer = self._decide(assumed, rules)
        return answer if found else None

    def satisfiable(self, assumed: Literals, rules: Any = None) -> bool:
        """Whether some label set obeys the rules and the assumptions."""
        return self._decide(assumed, rules)[0]

    def refuting(self, assumed: Literals, rules: Any = None) -> list[int] | None:
        """Some of the rules that suffice to refute the assumptions; None if all do not."""
        found, answer = self._decide(assumed, rules)
        return None if found else answer.tolist()

    def minimal_rules(self, assumed: Literals, rules: Any = None) -> list[int] | None:
        """Rules that refute the assumptions, none to spare; None if nothing refutes them."""
        suspects = self.refuting(assumed, rules)
        return None if suspects is None else minimal(suspects, partial(self.refuting, assumed))

    def _decide(self, assumed: Literals, rules: Any) -> tuple[bool, Integers]:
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
            return self._decide_by_cp_sat(literals.tolist(), np.flatnonzero(enabled[:-1]))

    def _decide_by_cp_sat(self, assumed: list[int], rules: Integers) -> tuple[bool, Integers]:
        from ortools.sat.python import cp_model

        from cpmlc.logic.sat import solve

        model, switches, variables = self._switched_model
        model.clear_assumptions()
        model.add_assumptions([variables[n - 1] if n > 0 else ~variables[-n - 1] for n in assumed])
        model.add_assumptions([switches[rule] for rule in rules])
        # Counts that clash take exponential time by clause learning, and none with an LP.
        gates = self.encoding.gates
        counts = ((gates.need > 1) & (gates.need < np.diff(gates.starts))).any()
        status, solver = solve(model, linearization_level=2 if counts else 1)
        if status == cp_model.INFEASIBLE:
            # The switches are the model's first variables, so their indices are rule positions.
            blamed = solver.sufficient_assumptions_for_infeasibility()
            return False, rules[np.isin(rules, list(blamed))]
        values = np.array([solver.boolean_value(variable) for variable in variables])
        return True, np.flatnonzero(values != self._true[::2])

    @cached_property
    def _switched_model(self) -> tuple[Any, list[Any], list[Any]]:
        from ortools.sat.python import cp_model

        from cpmlc.logic.sat import add_variables_and_rules

        model = cp_model.CpModel()
        switches = [model.new_bool_var("") for _ in range(self._rules)]
        return model, switches, add_variables_and_rules(model, self.encoding, switches)


def minimal(suspects: list[int], refuting: Callable[[list[int]], list[int] | None]) -> list[int]:
    """Shrink a set that cannot hold together until it can without any one member.

    ``refuting`` returns None for a set that can hold, and otherwise a part of it that cannot.
    Members are dropped in runs that double and halve, since few of a long list are needed.
    """
    needed: set[int] = set()
    run = 1
    while untried := [suspect for suspect in suspects if suspect not in needed]:
        dropped = set(untried[-run:])
        smaller = refuting([suspect for suspect in suspects if suspect not in dropped])
        if smaller is not None:
            suspects, run = smaller, 2 * len(dropped)
        elif len(dropped) > 1:
            run = len(dropped) // 2
        else:
            needed |= dropped
    return suspects
