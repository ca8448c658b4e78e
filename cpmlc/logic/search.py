"""A compiled DPLL search for a valid label set, which touches only the rules that get broken.

It is unit propagation with chronological backtracking over pseudo-Boolean statements. It starts
from a base set and changes a label only to mend a broken statement, so a question about one term of
an ontology costs what that term's ancestors cost. `cpmlc.logic.prover` drives it, and turns to
CP-SAT where it gives up.

Here literal ``2 * v`` says that variable v is on, and ``2 * v + 1`` that it is off.

References
----------
Davis, Logemann and Loveland (1962). A machine program for theorem-proving. Communications of the
ACM 5(7).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cpmlc.kernels import kernel, lean_kernel
from cpmlc.logic.encoding import Encoding

FOUND, REFUTED, GAVE_UP = range(3)

_MOST_CONFLICTS = 2_000
_MOST_LITERALS_READ = 100_000_000

Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]


class Statements(NamedTuple):
    """The true literals of statement s weigh ``need[s]``, or else its ``escape`` literal holds.

    ``escape`` is -1 where there is none. ``owner`` is the rule, or -1 for the definition of a
    gate. ``users`` lists, from ``user_starts[literal]`` on, the statements that a literal supports.
    """

    starts: Integers
    literals: Integers
    weights: Integers
    need: Integers
    escape: Integers
    owner: Integers
    user_starts: Integers
    users: Integers


def coded(literals: Integers) -> Integers:
    """DIMACS literals in this module's numbering."""
    return 2 * (np.abs(literals) - 1) + (literals < 0)


def statements_of(encoding: Encoding) -> Statements:
    """The constraints, and each gate as two statements: one for on, and one for off."""
    rules, gates, opposites = encoding.constraints, encoding.gates, encoding.gates.negated()
    outputs = 2 * np.arange(len(encoding.labels), encoding.variables)
    inputs, fan_in = coded(gates.literals), np.diff(gates.starts)
    lengths = np.concatenate([np.diff(rules.starts), fan_in, fan_in])
    literals = np.concatenate([coded(rules.literals), inputs, inputs ^ 1])
    escape = np.concatenate([np.full(len(rules), -1), outputs ^ 1, outputs])
    supports = np.concatenate([literals, escape[len(rules) :]])
    numbers = np.arange(len(lengths))
    supported = np.concatenate([np.repeat(numbers, lengths), numbers[len(rules) :]])
    return Statements(
        starts=np.append(0, np.cumsum(lengths)),
        literals=literals,
        weights=np.concatenate([rules.weights, gates.weights, opposites.weights]),
        need=np.concatenate([rules.need, gates.need, opposites.need]),
        escape=escape,
        owner=np.concatenate([encoding.origin, np.full(2 * len(gates), -1)]),
        user_starts=np.append(0, np.bincount(supports, minlength=2 * encoding.variables).cumsum()),
        users=supported[np.argsort(supports, kind="stable")],
    )


@kernel
def search(
    statements: Statements,
    enabled: Booleans,
    true: Booleans,
    pinned: Booleans,
    agenda: Integers,
    waiting: int,
    trail: Integers,
    reasons: Integers,
    assumed: Integers,
    used: Booleans,
) -> tuple[int, int]:
    """Look for values that satisfy the enabled rules and the assumed literals.

    ``true`` holds the base set by literal, and the first ``waiting`` entries of ``agenda`` are the
    statements that it breaks. Returns the outcome and the trail's length. Where values are found,
    the trail lists all that may differ from the base, and `undo` restores it. Where none exist,
    the rules marked in ``used`` suffice to prove that. ``reasons`` is room for the statement that
    forced each entry of the trail.
    """
    pins = 0
    for literal in assumed:
        if not pinned[literal >> 1]:
            pins, waiting = _pin(statements, true, pinned, agenda, waiting, trail, pins, literal)
        elif not true[literal]:
            return REFUTED, pins
    given = pins
    choices = [(0, 0)]  # The trail's and the agenda's lengths before each open choice.
    conflicts = read = 0
    while conflicts < _MOST_CONFLICTS and read < _MOST_LITERALS_READ:
        pins_before, choice, fewest, conflict, position = pins, -1, len(true), False, 0
        while position < waiting and not conflict:
            statement = agenda[position]
            position += 1
            escape, owner = statements.escape[statement], statements.owner[statement]
            if not enabled[owner] or (escape >= 0 and true[escape]):
                continue
            first, stop = statements.starts[statement], statements.starts[statement + 1]
            read += stop - first
            # The literals that could still be made true: their number, weight and heaviest one.
            lacking, ways, reach, heaviest, way = statements.need[statement], 0, 0, 0, -1
            for place in range(first, stop):
                literal, weight = statements.literals[place], statements.weights[place]
                if true[literal]:
                    lacking -= weight
                elif not pinned[literal >> 1]:
                    ways, reach = ways + 1, reach + weight
                    if weight >= heaviest:
                        heaviest, way = weight, literal
            if lacking <= 0:
                continue
            may_escape = escape >= 0 and not pinned[escape >> 1]
            if reach >= lacking and (may_escape or reach - heaviest >= lacking):
                if ways < fewest:
                    choice, fewest = way, ways
                continue
            conflict = reach < lacking and not may_escape
            if conflict:
                _mark_core(statements, statement, trail[given:pins], reasons[given:pins], used)
            else:
                forced, reasons[pins] = escape if reach < lacking else way, statement
                pins, waiting = _pin(statements, true, pinned, agenda, waiting, trail, pins, forced)
                position -= 1  # It may lack more.
        if conflict:
            if len(choices) == 1:
                return REFUTED, pins
            conflicts += 1
            kept, waiting = choices.pop()
            choice = (trail[kept] >> 1) ^ 1
            undo(true, pinned, trail[kept:pins])
            pins = kept
        elif choice < 0:
            return FOUND, pins
        elif pins > pins_before:
            continue
        else:
            choices.append((pins, waiting))
        reasons[pins] = -1
        pins, waiting = _pin(statements, true, pinned, agenda, waiting, trail, pins, choice)
    return GAVE_UP, pins


@kernel
def _mark_core(
    statements: Statements, broken: int, trail: Integers, reasons: Integers, used: Booleans
) -> None:
    """Mark the rule of a broken statement, and those whose forcing led to it, but no bystanders."""
    involved = np.zeros(len(statements.user_starts) // 2 + 1, np.bool_)
    for step in range(len(trail), -1, -1):
        if step == len(trail):
            statement = broken
        elif reasons[step] >= 0 and involved[trail[step] >> 2]:
            statement = reasons[step]
        else:
            continue
        used[statements.owner[statement]] = True
        involved[statements.escape[statement] >> 1] = True  # The last entry takes the -1.
        for place in range(statements.starts[statement], statements.starts[statement + 1]):
            involved[statements.literals[place] >> 1] = True


@kernel
def undo(true: Booleans, pinned: Booleans, trail: Integers) -> None:
    """Take back the entries of a trail. Each is twice its literal, plus 1 if it was a change."""
    for entry in trail:
        literal = entry >> 1
        pinned[literal >> 1] = False
        if entry & 1:
            true[literal], true[literal ^ 1] = False, True


@lean_kernel
def _pin(
    statements: Statements,
    true: Booleans,
    pinned: Booleans,
    agenda: Integers,
    waiting: int,
    trail: Integers,
    pins: int,
    literal: int,
) -> tuple[int, int]:
    """Make a literal true for good, and put the statements that may suffer on the agenda."""
    pinned[literal >> 1] = True
    trail[pins] = 2 * literal + (not true[literal])
    if not true[literal]:
        lost = literal ^ 1
        true[literal], true[lost] = True, False
        for user in range(statements.user_starts[lost], statements.user_starts[lost + 1]):
            agenda[waiting] = statements.users[user]
            waiting += 1
    return pins + 1, waiting
