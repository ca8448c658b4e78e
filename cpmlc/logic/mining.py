"""Mine label rules from true label sets."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import CpmlcWarning, listing
from cpmlc.logic.associations import Association, Settings, associations, distinct_rows
from cpmlc.logic.formula import And, Formula, Implies, Label, Not
from cpmlc.logic.label_sets import label_sets
from cpmlc.logic.rule import Rule
from cpmlc.logic.rules import RuleSet


def mine(
    y: Any,
    min_support: float = 0.1,
    min_confidence: float = 0.95,
    minimal: bool = True,
    labels: Iterable[Hashable] | None = None,
    *,
    max_body: int | None = None,
    negations: bool = True,
    drop_weakest: bool = False,
) -> RuleSet:
    """Find rules such as ``a and not b -> c`` that hold in most rows to which they apply.

    Parameters
    ----------
    y
        Rows × labels of zeros and ones: a DataFrame, an array or a scipy.sparse matrix.
    min_support
        The least share of all rows in which body and head hold together, inclusive.
    min_confidence
        The least share of the body's rows in which the head holds too, inclusive.
    minimal
        Leave out a rule if part of its body gives the same head. It would forbid nothing more.
    labels
        The names of an array's columns, or the columns of a DataFrame that are labels.
    max_body
        The most items in a body. A body is never empty.
    negations
        Whether ``not label`` is an item too.
    drop_weakest
        Keep rules from the strongest down, leaving out each one after which some label could not
        be both on and off. The rules' ``notes`` name those left out.

    Returns
    -------
    RuleSet
        By falling confidence and then support. Each rule's comment has its statistics.

    Raises
    ------
    LimitError
        The search would explode; the message says how to narrow it.

    Warns
    -----
    CpmlcWarning
        The rules contradict each other, or leave some label only one value.

    Examples
    --------
    >>> y = [[1, 1], [1, 1], [0, 1], [0, 0]]
    >>> print(mine(y, min_support=0.5, labels=["dog", "animal"]))
    dog -> animal  # support 0.5000, confidence 1.0000 (2 of 2 rows)
    """
    settings = Settings(min_support, min_confidence, max_body, negations)
    sets, names = label_sets(y, labels)
    distinct, counts = distinct_rows(sets)
    # The minimal rules forbid all that the others do, so they alone are examined for faults.
    general = associations(distinct, counts, settings)
    found = general if minimal else associations(distinct, counts, settings, minimal=False)
    rules = RuleSet(_written(general, names, len(sets)), names)
    obeying = distinct[rules.bind().valid(distinct)]
    notes = []
    if not (obeying.any(axis=0) & ~obeying.all(axis=0)).all():
        if drop_weakest:
            kept = _strongest_harmless(rules)
            found = _covered(found, [general[at] for at in kept])
            notes = _dropping_notes(rules, kept)
        elif notes := _faults(rules):
            advice = "Raise min_confidence, or set drop_weakest=True (--drop-weakest)."
            warnings.warn("\n".join([*notes, advice]), CpmlcWarning, stacklevel=2)
    chosen = rules if found is general else _written(found, names, len(sets))
    return RuleSet(chosen, names, notes=notes)


def candidate_rules(sets: NDArray[np.bool_], names: tuple[str, ...], settings: Settings) -> RuleSet:
    """The minimal rules, unexamined: soft rules are free to contradict each other."""
    return RuleSet(_written(associations(*distinct_rows(sets), settings), names, len(sets)), names)


def _written(found: list[Association], names: tuple[str, ...], rows: int) -> list[Rule]:
    items: list[Formula] = [*map(Label, names), *(Not(Label(name)) for name in names)]
    rules = []
    for body, head, held, covered in found:
        parts = tuple(items[item] for item in sorted(body))
        statistics = (
            f"support {held / rows:.4f}, confidence {held / covered:.4f} "
            f"({held:,} of {covered:,} rows)"
        )
        formula = Implies(And(parts) if len(parts) > 1 else parts[0], items[head])
        rules.append(Rule(formula, comment=statistics))
    return rules


def _faults(rules: RuleSet) -> list[str]:
    """A sentence for a contradiction, or for the labels that have only one value left."""
    from cpmlc.logic.checking import check_rules

    report = check_rules(rules, redundancy=False)
    if report.conflict:
        return [f"The mined rules contradict each other: {_names(report.conflict, 20)}."]
    sentences = []
    for state, reasons in (("off", report.never_on), ("on", report.never_off)):
        if reasons:
            first = next(iter(reasons))
            sentences.append(
                f"The mined rules force these labels always {state}: {listing(reasons, 30)}. "
                f"For {first} the cause is: {_names(reasons[first], 8)}. "
                "check_rules (cpmlc check) gives the cause for each."
            )
    return sentences


def _strongest_harmless(rules: RuleSet) -> list[int]:
    """From first to last, the rules with which every label can still be on and be off."""
    from cpmlc.logic.prover import prover_for

    prover = prover_for(rules.bind())
    literals = [sign * number for sign in (1, -1) for number in range(1, len(rules.labels) + 1)]
    kept = np.zeros(len(rules), dtype=bool)

    def admit(start: int, stop: int, at_risk: list[int]) -> None:
        kept[start:stop] = True
        if lost := [literal for literal in at_risk if not prover.satisfiable([literal], kept)]:
            kept[start:stop] = False
            if stop - start > 1:
                admit(start, middle := (start + stop) // 2, lost)
                admit(middle, stop, lost)

    admit(0, len(rules), literals)
    return np.flatnonzero(kept).tolist()


def _covered(found: list[Association], kept: list[Association]) -> list[Association]:
    """The rules whose body holds that of a kept rule with the same head."""
    bodies = defaultdict(list)
    for rule in kept:
        bodies[rule.head].append(rule.body)
    return [rule for rule in found if any(map(set(rule.body).issuperset, bodies[rule.head]))]


def _dropping_notes(rules: RuleSet, kept: list[int]) -> list[str]:
    dropped = [rules[at] for at in sorted(set(range(len(rules))) - set(kept))]
    sentence = (
        f"Dropped the {len(dropped):,} weakest of {len(rules):,} minimal rules, so that every "
        f"label can be on and be off: {_names(dropped, 8)}."
    )
    return [sentence] if dropped else []


def _names(rules: Iterable[Rule], most: int) -> str:
    return listing((f"'{rule.name}'" for rule in rules), most)
