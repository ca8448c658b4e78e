"""Sets of label rules."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from os import PathLike
from typing import Any, TypeAlias, overload

from cpmlc.errors import CpmlcWarning, InputError
from cpmlc.files.output import whole_file
from cpmlc.files.rules.formats import RULES_MARK, STORED_TABLES, detect_format
from cpmlc.files.text import format_suffix
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.formula import ALL, Formula, Pattern, labels_in, leaves_in, renamed
from cpmlc.logic.parsing import parse_rules
from cpmlc.logic.rule import Rule, RuleData, check_size, clause_rules, joined_aliases
from cpmlc.validation import distinct_names

# A `RuleSet`, or what one is made of.
RulesLike: TypeAlias = Iterable[Rule | Formula | str] | Mapping[str, Formula | str] | Formula

_CACHED_BINDINGS = 4
_SHOWN_RULES = 20


class RuleSet(Sequence[Rule]):
    """Rules that the labels of every row must obey.

    Parameters
    ----------
    rules
        Formulas built with operators, lines of the rule language, or rules of another set; or a
        mapping from names to formulas or lines.
    labels
        The column order to assume for a bare array.
    derived
        Labels that need no column, such as the inner terms of a hierarchy.
    aliases
        Other names under which a column or a rule may name a label.
    notes
        Sentences on how the rules were read, for reports.

    Examples
    --------
    >>> from cpmlc.logic import Label
    >>> dog, cat, animal = map(Label, ["dog", "cat", "animal"])
    >>> print(RuleSet([(dog | cat) >> animal, "cat excludes dog"]))
    dog or cat -> animal
    cat excludes dog
    """

    patterns: tuple[Pattern, ...] = ()  # For stored rule sets that lack the attribute.
    _extension: tuple[tuple[Formula, ...], RuleSet] | None = None

    def __init__(
        self,
        rules: RulesLike = (),
        labels: Iterable[Hashable] = (),
        derived: Iterable[str] = (),
        aliases: Mapping[str, str] | None = None,
        notes: Iterable[str] = (),
    ) -> None:
        self.rules = tuple(_as_rules(rules))
        check_size(len(self.rules))
        self.column_order = distinct_names(labels) or None
        self.aliases = dict(aliases or {})
        self.mentioned, self.patterns = _leaves(self.rules)
        if not self.aliases.keys().isdisjoint(self.mentioned):
            self.rules = tuple(_without_aliases(rule, self.aliases) for rule in self.rules)
            self.mentioned, self.patterns = _leaves(self.rules)
        columns, derived = (
            [self.aliases.get(name, name) for name in names]
            for names in (self.column_order or (), derived)
        )
        self.derived = frozenset(derived)
        self.labels = tuple(dict.fromkeys((*columns, *derived, *self.mentioned)))
        self.notes = tuple(notes)
        self._bindings: tuple[tuple[tuple[Hashable, ...], bool, BoundRules], ...] = ()

    @classmethod
    def parse(cls, text: str, file: str | None = None) -> RuleSet:
        """Read the rule language: one rule a line. ``file`` names the text in messages."""
        return cls(parse_rules(text, file))

    @classmethod
    def read(cls, *paths: str | PathLike[str], **options: Any) -> RuleSet:
        """Read and combine rule files and hierarchies; see `cpmlc.logic.reading.read_rules`."""
        from cpmlc.logic.reading import read_rules

        return cls._joined(read_rules(paths, **options))

    @classmethod
    def from_edges(
        cls,
        edges: Iterable[Sequence[object]] | Mapping[Any, object],
        exclusive_siblings: bool = False,
        parent_needs_child: bool = False,
    ) -> RuleSet:
        """A hierarchy of (child, parent) pairs; see `cpmlc.logic.hierarchy.from_edges`."""
        from cpmlc.logic.hierarchy import from_edges

        return cls._joined(from_edges(edges, exclusive_siblings, parent_needs_child))

    @classmethod
    def from_clauses(
        cls,
        clauses: Iterable[Iterable[int]],
        labels: Iterable[Hashable],
        file: str | None = None,
        lines: Sequence[int] | None = None,
    ) -> RuleSet:
        """Rules from lists of signed label numbers, counted from 1 as in DIMACS.

        ``[-1, 2]`` says that the first label is off or the second is on. ``file`` and ``lines``
        say where the clauses were written.
        """
        return cls(*clause_rules(clauses, distinct_names(labels), file, lines))

    @classmethod
    def _joined(cls, parts: Iterable[RuleData]) -> RuleSet:
        return reduce(operator.add, (cls(*part) for part in parts))

    def bind(self, columns: Iterable[Hashable] | None = None, derive: bool = False) -> BoundRules:
        """The rules over the columns of a table, by default one column per label.

        With ``derive``, every label that has no column is derived instead of refused.
        """
        given = self.labels if columns is None else tuple(columns)
        if bound := self._bound_to(given, derive):
            return bound
        names = distinct_names(given)
        if bound := self._bound_to(names, derive):
            return bound
        derivable = frozenset(self.mentioned) if derive else self.derived
        bound = BoundRules(self.rules, names, self.mentioned, derivable, self.aliases)
        bound.require_matches(self.patterns)
        # Replaced, not changed in place, so that threads may share a rule set.
        latest = given if given == names else names, derive, bound
        self._bindings = (latest, *self._bindings)[:_CACHED_BINDINGS]
        return bound

    def _bound_to(self, names: tuple[Hashable, ...], derive: bool) -> BoundRules | None:
        # Not a dict: hashing the names of an ontology takes longer than repairing a row.
        for known, derives, bound in self._bindings:
            if derives == derive and (known is names or known == names):
                return bound
        return None

    def including(self, formulas: tuple[Formula, ...]) -> RuleSet:
        """These rules and the formulas that they lack. A repeated call keeps what was bound."""
        if (known := self._extension) is None or known[0] != formulas:
            stated = {rule.formula for rule in self}
            if not (lacking := [formula for formula in formulas if formula not in stated]):
                return self
            known = self._extension = formulas, self + lacking
        return known[1]

    def unknown_among(self, labels: Iterable[str]) -> list[str]:
        """The labels that the rules neither name nor match with a pattern other than ``*``."""
        labels = list(labels)
        known = set(self.labels).union(*(pattern.matches(labels) for pattern in self.patterns))
        return [label for label in labels if label not in known]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the rules in the rule language, such that `read` takes them under any name."""
        text = f"{self}\n"
        with whole_file(path) as file:
            if format_suffix(path) in STORED_TABLES:
                raise InputError(f"{path}: rules are saved as text. Choose a name such as a.rules.")
            if (suggested := detect_format(path, text)) != "rules":
                text = f"{RULES_MARK}\n{text}"
                message = f"{path} holds the rule language, and not the format {suggested!r}."
                warnings.warn(message, CpmlcWarning, stacklevel=2)
            file.write(text)

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    @overload
    def __getitem__(self, position: int) -> Rule: ...

    @overload
    def __getitem__(self, position: slice) -> tuple[Rule, ...]: ...

    def __getitem__(self, position: int | slice) -> Rule | tuple[Rule, ...]:
        return self.rules[position]

    def __add__(self, other: RulesLike) -> RuleSet:
        other = as_rule_set(other)
        derived = self.derived | other.derived
        return RuleSet(
            self.rules + other.rules,
            labels=self.column_order or other.column_order or (),
            derived=[name for name in self.labels + other.labels if name in derived],
            aliases=joined_aliases(self.aliases, other.aliases),
            notes=dict.fromkeys(self.notes + other.notes),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RuleSet) and self.rules == other.rules

    def __hash__(self) -> int:
        return hash(self.rules)

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_bindings": (), "_extension": None}

    def __str__(self) -> str:
        return "\n".join(
            f"{rule}  # {rule.comment}" if rule.comment else str(rule) for rule in self
        )

    def __repr__(self) -> str:
        return f"<RuleSet of {len(self):,} rules over {len(self.labels):,} labels>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        lines = [repr(self), *str(RuleSet(self.rules[:_SHOWN_RULES])).splitlines()]
        printer.text("\n  ".join(lines + ["..."] * (len(self) > _SHOWN_RULES)))


def as_rule_set(rules: RulesLike) -> RuleSet:
    """Take rules in any form that `RuleSet` takes."""
    return rules if isinstance(rules, RuleSet) else RuleSet(rules)


def _leaves(rules: Iterable[Rule]) -> tuple[tuple[str, ...], tuple[Pattern, ...]]:
    """The labels that rules name, and their patterns other than ``*``."""
    leaves = dict.fromkeys(leaf for rule in rules for leaf in leaves_in(rule.formula))
    patterns = (leaf for leaf in leaves if isinstance(leaf, Pattern) and (leaf,) != ALL)
    return tuple(leaf for leaf in leaves if isinstance(leaf, str)), tuple(patterns)


def _without_aliases(rule: Rule, aliases: Mapping[str, str]) -> Rule:
    if aliases.keys().isdisjoint(labels_in(rule.formula)):
        return rule
    return replace(rule, formula=renamed(rule.formula, aliases), typed=None)


def _as_rules(given: object) -> Iterator[Rule]:
    if isinstance(given, Rule):
        yield given
    elif isinstance(given, Formula):
        yield Rule(given)
    elif isinstance(given, str):
        yield from parse_rules(given, None)
    elif isinstance(given, Mapping):
        for name, statement in given.items():
            rules = list(_as_rules(statement))
            if len(rules) != 1:
                raise InputError(f"{name!r} must name one rule, not {len(rules)}.")
            yield Rule(rules[0].formula, str(name), typed=rules[0].typed)
    elif (
        isinstance(given, Iterable)
        and not isinstance(given, bytes)
        and getattr(given, "ndim", 1) == 1  # A DataFrame would give its headings.
    ):
        for part in given:
            yield from _as_rules(part)
    else:
        raise InputError(
            f"Rules are text or formulas; got {given!r:.200}. Use RuleSet.read for a file, "
            "RuleSet.from_edges for a hierarchy, and RuleSet.from_clauses for lists of numbers."
        )
