"""Mine label rules from true label sets."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import CpmlcWarning, LimitError, Message, listing, parameter
from cpmlc.logic.associations import Association, MiningSettings, associations, distinct_rows
from cpmlc.logic.formula import And, Formula, Implies, Label, Not
from cpmlc.logic.prover import prover_for
from cpmlc.logic.rule import Rule
from cpmlc.logic.rules import RuleSet
from cpmlc.validation import Matrix, label_sets

MAX_RULES_TO_DROP_FROM = 50_000


def mine(
    y: Matrix,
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
    settings = MiningSettings(min_support, min_confidence, max_body, negations)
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
            kept = _strongest_harmless(rules, general)
            found = _covered(found, [general[at] for at in kept])
            notes = _dropping_notes(rules, kept)
        elif notes := _faults(rules):
            advice = (
                "Raise "
                + parameter("min_confidence")
                + ", or set "
                + parameter("drop_weakest", True)
                + "."
            )
            warnings.warn(Message("\n").join([*notes, advice]), CpmlcWarning, stacklevel=2)
    chosen = rules if found is general else _written(found, names, len(sets))
    return RuleSet(chosen, names, notes=notes)


def candidate_rules(
    sets: NDArray[np.bool_], names: tuple[str, ...], settings: MiningSettings
) -> RuleSet:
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
    prover = prover_for(rules.bind())

    def cause(assumed: list[int], most: int) -> str:
        return _names((rules[at] for at in prover.mus(assumed) or ()), most)

    if prover.base is None:
        return [f"The mined rules contradict each other: {cause([], 20)}."]
    sentences = []
    for state, sign in (("off", 1), ("on", -1)):
        literals = {name: sign * number for number, name in enumerate(rules.labels, 1)}
        if stuck := [
            name for name, literal in literals.items() if prover.example([literal]) is None
        ]:
            sentences.append(
                f"The mined rules force these labels always {state}: {listing(stuck, 30)}. "
                f"For {stuck[0]} the cause is: {cause([literals[stuck[0]]], 8)}. "
                "check_rules (cpmlc check) gives the cause for each."
            )
    return sentences


def _strongest_harmless(rules: RuleSet, found: list[Association]) -> list[int]:
    """From first to last, the rules with which every label can still be on and be off.

    Each item has a witness, a valid label set that holds it. Only a rule that some witness breaks
    needs a search.
    """
    if len(rules) > MAX_RULES_TO_DROP_FROM:
        raise LimitError(
            f"The weakest can be dropped from at most {MAX_RULES_TO_DROP_FROM:,} rules, and there "
            f"are {len(rules):,}. Raise "
            + parameter("min_confidence")
            + ", or set "
            + parameter("negations", False)
            + "."
        )
    prover, labels = prover_for(rules.bind()), len(rules.labels)
    base = np.zeros(prover.encoding.variables, bool) if prover.base is None else prover.base
    kept = np.zeros(len(rules), bool)
    # Witnesses × items. With no rules, all on and all off will do.
    holds = np.kron(np.eye(2, dtype=bool), np.ones((labels, labels), bool))

    def replace_witnesses(items: NDArray[np.intp]) -> bool:
        while items.size:
            negated, label = divmod(int(items[0]), labels)
            if (changed := prover.example([-label - 1 if negated else label + 1], kept)) is None:
                return False
            on = base.copy()
            on[changed] ^= True
            witness = np.concatenate([on[:labels], ~on[:labels]])
            holds[items[witness[items]]] = witness
            items = items[~witness[items]]
        return True

    for at, (body, head, _, _) in enumerate(found):
        kept[at] = True
        kept[at] = replace_witnesses(np.flatnonzero(holds[:, body].all(axis=1) & ~holds[:, head]))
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
