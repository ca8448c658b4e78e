"""What the reports of repairs and checks share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cpmlc.logic.rule import Rule
from cpmlc.reporting import Page, Table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_LONGEST_NAME = 80


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in "1 row" and "2 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rows_by_rule(rules: Sequence[Rule], violations: "csr_array") -> dict[str, int]:
    """From a CSR array of rows × rules: how many rows break each broken rule, the most first."""
    counts = np.bincount(violations.indices, minlength=len(rules))
    order = np.argsort(-counts, stable=True)[: np.count_nonzero(counts)]
    return {rules[rule].name: int(counts[rule]) for rule in order}


def rule_table(by_rule: dict[str, int], most: int) -> Page:
    """The rules that are broken most, if any are broken."""
    rows = [
        (name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "...", f"{count:,}")
        for name, count in list(by_rule.items())[:most]
    ]
    if len(by_rule) > most:
        rows.append((f"and {counted(len(by_rule) - most, 'more rule')}", ""))
    return [Table(("Broken rule", "Rows"), rows)] if rows else []
