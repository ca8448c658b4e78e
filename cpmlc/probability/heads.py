"""Softmax heads: groups of labels of which exactly one is on, scored as one choice."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from cpmlc.errors import InputError, parameter
from cpmlc.logic.binding import BoundRules
from cpmlc.logic.columns import label_places
from cpmlc.logic.formula import exactly
from cpmlc.logic.rules import RuleSet, RulesLike, as_rule_set
from cpmlc.validation import FloatArray, IntArray, LabelMatrix

HeadsLike: TypeAlias = Iterable[Iterable[Hashable]] | Mapping[str, Iterable[Hashable]] | None
Heads: TypeAlias = tuple[tuple[str, ...], ...]


def checked_heads(given: HeadsLike) -> Heads:
    """The labels of each head. A mapping gives its values, and a list of names is one head."""
    if given is None:
        return ()
    lists = list(given.values() if isinstance(given, Mapping) else given) if _is_list(given) else []
    if lists and not any(map(_is_list, lists)):
        lists = [lists]
    if not _is_list(given) or not all(map(_is_list, lists)):
        raise InputError(
            parameter("heads")
            + f" must hold a list of labels for each softmax; got {given!r:.200}."
        )
    heads = tuple(tuple(map(str, head)) for head in lists)
    if not all(heads):
        raise InputError(parameter("heads") + " holds an empty list; give each head its labels.")
    for label, times in Counter(label for head in heads for label in head).most_common(1):
        if times > 1:
            raise InputError(
                parameter("heads") + f" lists {label!r} {times} times; a label has one head."
            )
    return heads


def _is_list(given: object) -> bool:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes)


def with_heads(rules: RulesLike | None, heads: Heads) -> RuleSet:
    """The rules, and for each head the rule that exactly one of its labels is on."""
    if rules is None and not heads:
        raise InputError("There are no rules. Give some, or " + parameter("heads") + ".")
    rules = as_rule_set(() if rules is None else rules)
    return rules.including(tuple(exactly(1, head) for head in heads)) if heads else rules


def head_columns(heads: Heads, table: LabelMatrix, bound: BoundRules) -> list[IntArray]:
    """The columns of each head, in ascending order."""
    columns = [np.sort(label_places(head, "heads", table, bound)) for head in heads]
    for head in columns:
        if head[-1] >= bound.columns:
            raise InputError(
                parameter("heads") + f" names {bound.labels[head[-1]]!r}, which has no column."
            )
    return columns


def log_softmax(logits: FloatArray) -> FloatArray:
    """The logs of a head's probabilities, from rows of finite logits."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    # Unlike sum, cumsum adds in one order whatever the number of rows.
    return shifted - np.log(np.exp(shifted).cumsum(axis=1)[:, -1:])


def top_classes(scores: FloatArray, heads: Sequence[IntArray]) -> list[IntArray]:
    """For each head, the column of each row's highest score: the first of equals, never a NaN's."""
    return [head[np.fmax(scores[:, head], -np.inf).argmax(axis=1)] for head in heads]
