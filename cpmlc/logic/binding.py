"""Rules matched to the columns of a table."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from cpmlc.errors import CpmlcWarning, InputError, parameter, suggestion
from cpmlc.logic.encoding import Encoding, encode
from cpmlc.logic.evaluation import Evaluator, Sets
from cpmlc.logic.formula import Pattern, labels_in, leaves_in
from cpmlc.logic.rule import Rule

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class BoundRules:
    """Rules over numbered labels: a table's columns first, and then the derived labels.

    Attributes
    ----------
    labels
        The names of all labels, as the rules know them.
    columns
        How many of them are columns.
    """

    def __init__(
        self,
        rules: tuple[Rule, ...],
        columns: tuple[str, ...],
        mentioned: Sequence[str],
        derivable: Set[str],
        aliases: Mapping[str, str],
    ) -> None:
        names = _without_aliases(columns, aliases)
        present = set(names)
        absent = [name for name in mentioned if name not in present]
        for name in absent:
            if name not in derivable:
                raise _unknown_label(name, rules, columns)
        if absent and columns and len(absent) == len(mentioned) and present.isdisjoint(derivable):
            raise _unknown_label(absent[0], rules, columns, "No column is a label of the rules. ")
        _warn_of_colons(rules, columns)
        self.rules = rules
        self.labels = (*names, *absent)
        self.columns = len(columns)

    def require_matches(self, patterns: Iterable[Pattern]) -> None:
        """Refuse a pattern that no label fits, which is most likely misspelt."""
        for pattern in patterns:
            if not pattern.matches(self.labels):
                rule = next(rule for rule in self.rules if pattern in leaves_in(rule.formula))
                raise InputError(
                    f"{_cited(rule)} has the pattern {pattern}, which no label matches."
                    + suggestion(pattern, self.labels)
                )

    @cached_property
    def encoding(self) -> Encoding:
        """The rules as the solvers read them."""
        return encode([rule.formula for rule in self.rules], self.labels)

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator([rule.formula for rule in self.rules], self.labels)

    def valid(self, sets: Sets) -> NDArray[np.bool_]:
        """Which rows of a dense or sparse boolean matrix over all labels obey every rule."""
        return self._evaluator.valid(sets)

    def broken(self, sets: Sets, unknown: Sets | None = None) -> "csr_array":
        """A sparse matrix, rows × rules, of the rules that each row breaks.

        Cells marked in ``unknown``, and labels beyond the last column of ``sets``, could be on or
        off: a rule counts as broken only where the known cells settle it.
        """
        return self._evaluator.broken(sets, unknown)


def _without_aliases(columns: tuple[str, ...], aliases: Mapping[str, str]) -> tuple[str, ...]:
    column_of: dict[str, str] = {}
    for column in columns:
        name = aliases.get(column, column)
        if column_of.setdefault(name, column) != column:
            raise InputError(
                f"The columns {column_of[name]!r} and {column!r} are both the label {name!r}; "
                "keep one of them."
            )
    return tuple(column_of)


def _warn_of_colons(rules: Iterable[Rule], columns: Iterable[str]) -> None:
    """``breed:dog -> animal`` is a rule about dog, with the name breed."""
    by_spelling: dict[str, list[str]] = {}
    for column in (column for column in columns if ":" in column):
        by_spelling.setdefault(column.replace(": ", ":"), []).append(column)
    for rule in (rule for rule in rules if by_spelling and rule.given_name):
        first_word = re.split(r"[\s,)]", f"{rule.given_name}:{rule.text}", maxsplit=1)[0]
        for column in by_spelling.get(first_word, ()):
            message = (
                f"{_cited(rule)} is read as {rule.text!r}, since a colon ends a rule's name. "
                f'If the column {column!r} is meant, put it in quotes: "{column}".'
            )
            warnings.warn(message, CpmlcWarning, stacklevel=5)


def _cited(rule: Rule) -> str:
    return f"The rule {rule.name[:80]!r}" + (f" ({rule.source})" if rule.source else "")


def _unknown_label(
    name: str, rules: Sequence[Rule], columns: Sequence[str], opening: str = ""
) -> InputError:
    rule = next(rule for rule in rules if name in labels_in(rule.formula))
    derive = " If it has no scores on purpose, add " + parameter("derive", True) + "."
    remedy = "" if opening else derive
    if name == rule.name and rule.file is None and Path(name).suffix[1:].isalpha():
        remedy = " If it is a file of rules, use RuleSet.read."
    elif "*" in name:
        remedy = " In a pattern, the * stands outside the quotes; in Python, use logic.matching."
    return InputError(
        f"{opening}{_cited(rule)} names {name!r}, which is not a column."
        f"{suggestion(name, columns)}" + remedy
    )
