"""A rule that draws nothing, as one expression of standard SQL."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import product

import numpy as np

from cpmlc.decision.calibration import Calibration
from cpmlc.decision.modelling.mixture import untied
from cpmlc.decision.modelling.options import Options
from cpmlc.decision.quantities import Units
from cpmlc.decision.thresholds import ThresholdChooser
from cpmlc.errors import InputError, LimitError, listing, parameter, suggestion, within
from cpmlc.validation import JOINER, FloatArray, Names

# SQL has no portable argmin, so each pair of options is compared.
MAX_OPTIONS = 256
# Beyond this, exp overflows or vanishes.
_LARGEST_LOGIT = 600


class SqlExpression:
    """Builds the expression in steps. Each step is a subquery that names its results.

    Parameters
    ----------
    options
        The rule's classes and options.
    columns
        The score columns, as `DecisionRule.to_sql` takes them.
    groups, group_columns
        The groups, where the rule tells them apart, and the columns that hold them.
    """

    def __init__(
        self,
        options: Options,
        columns: str | Sequence[str] | Mapping[Hashable, str] | None,
        groups: Sequence[Hashable] | None,
        group_columns: str | Sequence[str] | None,
    ) -> None:
        if max(len(options), len(options.classes)) > MAX_OPTIONS:
            raise LimitError(
                f"SQL is written for at most {MAX_OPTIONS} options and classes, since it compares "
                "each pair of them. Save the rule, and read its JSON."
            )
        self._classes = options.classes
        self._columns = _score_columns(options.classes, columns)
        self._names = list(map(_literal, options.names))
        self._tests = None if groups is None else _group_tests(groups, group_columns)
        self._steps: list[str] = []

    def of_thresholds(self, chooser: ThresholdChooser, cuts: FloatArray) -> str:
        """The expression for groups × classes of thresholds."""
        scores, names = self._scores(), self._names

        def decision(limits: FloatArray) -> str:
            pairs = zip(scores, limits, strict=True)
            reached = [f"{score} >= {_number(min(cut, 2))}" for score, cut in pairs]
            own, fallback = ([names[at] for at in x] for x in (chooser.own, chooser.fallback))
            if chooser.kind == "two classes":
                first = [(reached[0], own[0])] * (own[0] != fallback[0])
                known = (f"{scores[1]} IS NOT NULL", fallback[0])
                return _case([(reached[1], own[1]), *first, known])
            if chooser.kind == "top class":
                outcomes = [
                    _case([(test, name)], other, " ")
                    for test, name, other in zip(reached, own, fallback, strict=True)
                ]
                return _first_best(scores, ">=", outcomes)
            if (most := chooser.max_size) < len(scores):
                reached = [f"{x} AND {_rank(scores, at)} < {most}" for at, x in enumerate(reached)]
            code = " + ".join(_case([(x, str(1 << at))], "0", " ") for at, x in enumerate(reached))
            codes = enumerate(chooser.by_members)
            sets = [(str(at), names[x]) for at, x in codes if 0 < at.bit_count() <= most]
            return _case(sets, _first_best(scores, ">=", own), subject=code)

        return self._finished(self._by_group(map(decision, cuts)))

    def of_costs(
        self,
        costs: FloatArray,
        calibration: Calibration | None,
        units: Units,
        quantity_columns: Mapping[str, str],
    ) -> str:
        """The expression for groups × options × columns of costs."""
        for name in quantity_columns.keys() - units.keys():
            raise InputError(f"The rule has no quantity {name!r}.{suggestion(name, units)}")
        scores, costs = self._scores(), untied(costs)
        if calibration is not None:
            scores = self._calibrated(scores, calibration)
        amounts = [_identifier(quantity_columns.get(name, name)) for name in units]
        costs = costs / np.repeat([1.0, *units.values()], len(scores))
        masses = [*scores, *(f"{score} * {amount}" for amount, score in product(amounts, scores))]
        tables = costs.swapaxes(0, 1)
        expected = [self._by_group(_weighted(row, masses) for row in own) for own in tables]
        # A NULL must reach the first cost even where that does not depend on it.
        expected[0] += f" + 0 * ({' + '.join([scores[0], *amounts])})"
        return self._finished(_first_best(self._step("cost", expected), "<=", self._names))

    def _scores(self) -> list[str]:
        """The normalised scores. A row of zeros counts as equal scores."""
        if len(self._columns) == 1:
            ((position, column),) = self._columns.items()
            return [column if at == position else f"(1e0 - {column})" for at in range(2)]
        columns = [self._columns[at] for at in range(len(self._classes))]
        (total,) = self._step("total", [" + ".join(["0e0", *columns])])
        equal = (f"{total} = 0", _number(1 / len(columns)))
        return self._step("score", [_case([equal], f"{x} / {total}", " ") for x in columns])

    def _calibrated(self, scores: Sequence[str], calibration: Calibration) -> list[str]:
        """Odds, not probabilities: their sum does not change which option is cheapest."""
        logs = self._step("log", [f"LN({x} + {_number(calibration.floor)})" for x in scores])
        logits = [
            f"{_weighted(weights, logs)} + {self._by_group(map(_number, own))}"
            for weights, own in zip(calibration.mixing.T, calibration.biases.T, strict=True)
        ]
        reach = abs(calibration.mixing).sum(axis=0).max() * max(-np.log(calibration.floor), 1)
        if reach + abs(calibration.biases).max() > _LARGEST_LOGIT:
            logits = self._step("logit", logits)
            top = _first_best(logits, ">=", logits)
            *logits, top = self._step("shifted", [*logits, top])
            logits = [f"{logit} - {top}" for logit in logits]
        return self._step("odds", [f"EXP({logit})" for logit in logits])

    def _by_group(self, texts: Iterable[str]) -> str:
        """One of some texts, a group each. An unknown group gives NULL."""
        if self._tests is None:
            return next(iter(texts))
        return _case(list(zip(self._tests, texts, strict=True)))

    def _step(self, word: str, values: Sequence[str]) -> list[str]:
        """Name some values, which are all that the next step can use besides the columns."""
        names = [f"cpmlc_{word}_{at}" for at in range(len(values))]
        named = [f"{value} AS {name}" for value, name in zip(values, names, strict=True)]
        self._steps.append(",\n".join(named))
        return names

    def _finished(self, decision: str) -> str:
        query = ""
        for depth, step in enumerate([*self._steps, decision] if self._steps else []):
            source = f"\nFROM (\n{_indented(query)}\n) AS cpmlc_step_{depth}" if query else ""
            query = f"SELECT\n{_indented(step)}{source}"
        return f"(\n{_indented(query)}\n)" if query else decision


def _score_columns(
    classes: Sequence[Hashable], columns: str | Sequence[str] | Mapping[Hashable, str] | None
) -> dict[int, str]:
    """The quoted column of each class that has one."""
    if isinstance(columns, Mapping):
        with within("columns"):
            found = {Names(classes, "class").index(x): name for x, name in columns.items()}
    else:
        names = [columns] if isinstance(columns, str) else classes if columns is None else columns
        texts, known = list(map(str, names)), Names(classes, "class")
        found = {at: text for text in texts if (at := known.find(text)) is not None}
        if len(found) < len(texts):
            found = dict(enumerate(texts, start=int(len(texts) == 1)))
    if len(found) != len(classes) and (len(found), len(classes)) != (1, 2):
        raise InputError(
            parameter("columns") + f" must name a column for each of the {len(classes)} classes "
            f"({listing(classes)}), but names {len(found)}."
        )
    return {position: _identifier(name) for position, name in found.items()}


def _group_tests(groups: Sequence[Hashable], columns: str | Sequence[str] | None) -> list[str]:
    """For each group, the condition that a row is in it."""
    if not (columns := [columns] if isinstance(columns, str) else list(columns or ())):
        raise InputError(
            f"This rule depends on each row's group ({listing(groups)}): name their column in "
            + parameter("groups")
            + "."
        )
    tests = []
    for group in groups:
        values = [group] if len(columns) == 1 else str(group).split(JOINER)
        if len(values) != len(columns):
            raise InputError(
                f"The group {group!r} does not split into {len(columns)} columns at {JOINER!r}. "
                "Name one column that holds the groups as the rule has them."
            )
        pairs = zip(columns, values, strict=True)
        tests.append(" AND ".join(f"{_identifier(name)} = {_literal(x)}" for name, x in pairs))
    return tests


def _rank(scores: Sequence[str], own: int) -> str:
    """How many classes come before one in the order of their scores."""
    tests = (f"{x} {'>=' if at < own else '>'} {scores[own]}" for at, x in enumerate(scores))
    return " + ".join(_case([(x, "1")], "0", " ") for at, x in enumerate(tests) if at != own)


def _first_best(values: Sequence[str], comparison: str, outcomes: Sequence[str]) -> str:
    """The outcome of the first value that is as good as every later one; NULL if the first is."""
    tests = [
        " AND ".join(f"{value} {comparison} {other}" for other in values[at + 1 :])
        for at, value in enumerate(values[:-1])
    ]
    unknown = (f"{values[0]} IS NULL", "NULL")
    return _case([unknown, *zip(tests, outcomes, strict=False)], outcomes[-1])


def _case(
    branches: Sequence[tuple[str, str]],
    otherwise: str | None = None,
    gap: str = "\n",
    subject: str = "",
) -> str:
    lines = [f"WHEN {test} THEN {outcome}" for test, outcome in branches]
    lines += [] if otherwise is None else [f"ELSE {otherwise}"]
    body = _indented("\n".join(lines)) if gap == "\n" else gap.join(lines)
    return gap.join([f"CASE {subject}".rstrip(), body, "END"])


def _weighted(weights: FloatArray, values: Sequence[str]) -> str:
    pairs = zip(weights, values, strict=True)
    return " + ".join(f"{_number(weight)} * {value}" for weight, value in pairs if weight) or "0e0"


def _indented(text: str) -> str:
    """Each line moved right, but for those that continue a quoted name."""
    return "  " + re.sub(r"""('[^']*'|"[^"]*")|\n""", lambda found: found[1] or "\n  ", text)


def _number(value: float) -> str:
    """With an exponent, a literal is a double and not a decimal."""
    text = repr(float(value))
    return text if "e" in text else f"{text}e0"


def _literal(value: object) -> str:
    if isinstance(value, int | float):
        return str(value).upper()
    return "'" + str(value).replace("'", "''") + "'"


def _identifier(name: str) -> str:
    return '"' + str(name).replace('"', '""') + '"'
