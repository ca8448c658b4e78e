"""Rules as plain data: each with its name and the place where it was written."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from types import MappingProxyType
from typing import NamedTuple

from cpmlc.errors import InfeasibleError, InputError, LimitError
from cpmlc.logic.formula import KEYWORDS, Formula, Label, Not, Or
from cpmlc.syntax import quoted

MAX_RULES = 1_000_000


@dataclass(frozen=True, slots=True)
class Rule:
    """A formula that must hold in every row. Rules are equal if formula and given name are."""

    formula: Formula
    given_name: str | None = None
    file: str | None = field(default=None, compare=False)
    line: int | None = field(default=None, compare=False)
    comment: str | None = field(default=None, compare=False)
    typed: str | None = field(default=None, compare=False, repr=False)

    @property
    def text(self) -> str:
        """The formula in the rule language, as the user typed it if they did."""
        return self.typed or str(self.formula)

    @property
    def name(self) -> str:
        """The given name, or else the text."""
        return self.given_name or self.text

    @property
    def source(self) -> str:
        """The file and line, as far as they are known."""
        if self.line is None:
            return self.file or ""
        return f"{self.file}:{self.line}" if self.file else f"line {self.line}"

    @property
    def cited(self) -> str:
        """The rule, its source and its comment, as reports show them."""
        parts = (
            str(self),
            self.source and f"({self.source})",
            self.comment and f"# {self.comment}",
        )
        return "  ".join(filter(None, parts))

    def __str__(self) -> str:
        return f"{quoted(self.given_name, KEYWORDS)}: {self.text}" if self.given_name else self.text


class RuleData(NamedTuple):
    """What one source of rules says: the arguments of `RuleSet`."""

    rules: Sequence[Rule]
    labels: Sequence[str] = ()
    derived: Iterable[str] = ()
    aliases: Mapping[str, str] = MappingProxyType({})
    notes: Sequence[str] = ()


def joined_aliases(first: Mapping[str, str], second: Mapping[str, str]) -> dict[str, str]:
    """The aliases of two sources, without those on which they disagree."""
    both = {**first, **second}
    return {alias: name for alias, name in both.items() if first.get(alias, name) == name}


def clause_rules(
    clauses: Iterable[Iterable[int]],
    names: Sequence[str],
    file: str | None,
    lines: Sequence[int] | None,
) -> RuleData:
    """A rule for each list of DIMACS literals."""
    if not isinstance(clauses, Iterable):
        raise InputError(f"clauses must be lists of label numbers; got {clauses!r}.")
    rules = [
        Rule(_disjunction(clause, at + 1, names), file=file, line=lines[at] if lines else None)
        for at, clause in enumerate(clauses)
    ]
    return RuleData(rules, names)


def _disjunction(clause: Iterable[int], number: int, names: Sequence[str]) -> Formula:
    if not isinstance(clause, Iterable):
        raise InputError(f"Clause {number} must be a list of label numbers; got {clause!r}.")
    literals: list[Formula] = []
    for literal in clause:
        if not isinstance(literal, Integral) or not 1 <= abs(literal) <= len(names):
            raise InputError(
                f"Clause {number} holds {literal!r}, but the {len(names)} labels are numbered "
                f"from 1 to {len(names)}, with a minus sign for 'not'."
            )
        label = Label(names[abs(literal) - 1])
        literals.append(label if literal > 0 else Not(label))
    if not literals:
        message = f"Clause {number} is empty, so no label set satisfies it; remove it."
        raise InfeasibleError(message, [f"clause {number}"])
    return Or(tuple(literals)) if len(literals) > 1 else literals[0]


def check_size(rules: int) -> None:
    """Refuse more than `MAX_RULES`."""
    if rules > MAX_RULES:
        raise LimitError(
            f"There are {rules:,} rules, and the limit is {MAX_RULES:,}. "
            "One 'excludes' or 'at most 1 of' can replace the rules for all pairs of a group."
        )
