"""What a cell means: numbers, truth values and blanks, as people and programs spell them."""

import json
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cpmlc.validation import ROUNDING_NOISE

# A column of mixed or nested values holds each as JSON text, and its field carries this mark.
JSON_MARK = {b"cpmlc": b"json"}
# A field with this mark holds answers rather than cells that pass through.
ANSWER_MARK = {b"cpmlc": b"answer"}

_TRUE = "true yes y t wahr ja vrai oui verdadero sí vero waar"
_FALSE = "false no n f falsch nein faux non falso onwaar nee"
_BLANK = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "\\n"]
_WORDS = (
    dict.fromkeys(_TRUE.split(), "1")
    | dict.fromkeys(_FALSE.split(), "0")
    | dict.fromkeys(_BLANK, "nan")
)
_PADDING = " \t\n\r\xa0\u2009\u200b\u202f\ufeff\"'"
_NUMBER = r"^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,4})?|inf|infinity|nan)$"
_DECIMAL = re.compile(r"\s*-?\d*([.,])\d+\s*%?\s*")
_GROUPED = r"^\s*-?[1-9][0-9]?[0-9]?[{}][0-9][0-9][0-9]\s*$"
_PERCENT = "([0-9.])[ \xa0\u202f]?%$"


def number(cell: object) -> float | None:
    """One cell as a float, NaN if blank, or else None. `numbers` reads whole columns."""
    if isinstance(cell, float | bool):
        return float(cell)
    text = as_text(cell).strip(_PADDING).lower().replace(",", ".").replace("−", "-")
    text = _WORDS.get(text) or re.sub(_PERCENT, r"\1e-2", text)
    return float(text) if re.match(_NUMBER, text) else None


def amount(cell: str, decimal_comma: bool) -> float | None:
    """A number with a currency's sign or grouped digits: $1,300.75 or 1.300,75 €."""
    text = re.sub(r"[\s'$€£¥₹]", "", cell)
    for group, point in (",.", ".,"):
        grouped = rf"\d{{1,3}}(\{group}\d{{3}})+"
        # A lone mark before three digits may be either, so a second must show that it groups.
        if re.fullmatch(rf"{grouped}(\{point}\d+|\{group}\d{{3}})", text):
            return number(text.replace(group, ""))
    return None if re.match(_GROUPED.format("." if decimal_comma else ","), text) else number(text)


def is_value(cell: str) -> bool:
    """Whether one cell is a number, a truth value or a blank."""
    return number(cell) is not None


def is_blank(cell: object) -> bool:
    """Whether one cell is empty, or spells that."""
    return as_text(cell).strip(_PADDING).lower() in _BLANK


def is_binary(values: np.ndarray) -> np.ndarray:
    """Which values are 0, 1 or blank."""
    return (values == 0) | (values == 1) | np.isnan(values)


def is_probability(values: np.ndarray) -> np.ndarray:
    """Which values are probabilities or blank."""
    return ~((values < -ROUNDING_NOISE) | (values > 1 + ROUNDING_NOISE))


def has_decimal_commas(sample: Iterable[str]) -> bool:
    """Whether more numbers have a decimal comma than a point. 1,234 and 1.234 count for neither."""
    marks = Counter(
        match[1]
        for cell in sample
        if (match := _DECIMAL.fullmatch(cell)) and not re.match(_GROUPED.format(match[1]), cell)
    )
    return marks[","] > marks["."]


def is_whole_number(name: str) -> bool:
    """Whether a name is an integer that would be written back the same."""
    return re.fullmatch("0|-?[1-9][0-9]{0,17}", name) is not None


def numbers(cells: pa.ChunkedArray, decimal_comma: bool) -> tuple[np.ndarray, np.ndarray]:
    """Cells as floats, NaN where blank, and a mask of those that are something else.

    1,234 is a number only in a table with decimal commas, and 1.234 only in one without.
    """
    if not is_nested(cells.type) and not decimal_comma:
        try:
            plain = cells.cast(pa.float64(), safe=False) if _is_plain(cells.type) else None
        except pa.ArrowInvalid:
            plain = None
        if plain is not None:
            return plain.to_numpy(), np.zeros(len(cells), bool)
    distinct = texts(cells).dictionary_encode()
    spelled = _respelled(distinct.dictionary)
    readable = pc.match_substring_regex(spelled, _NUMBER)
    grouped = _GROUPED.format("." if decimal_comma else ",")
    readable = pc.and_not(readable, pc.match_substring_regex(distinct.dictionary, grouped))
    values = pc.if_else(readable, spelled, "nan").cast(pa.float64()).to_numpy()
    codes = distinct.indices.to_numpy()
    return values[codes], ~readable.to_numpy(zero_copy_only=False)[codes]


def texts(cells: pa.ChunkedArray, holds_json: bool = False) -> pa.Array:
    """Cells as text, empty where blank. Lists and objects come as JSON."""
    if holds_json or is_nested(cells.type):
        return pa.array([as_text(value) for value in objects(cells, holds_json)], pa.string())
    if pa.types.is_timestamp(cells.type):  # Arrow would add six zeros to whole seconds.
        return pa.array([as_text(value) for value in cells.to_pylist()], pa.string())
    try:
        return cells.cast(pa.string()).fill_null("").combine_chunks()
    except pa.ArrowException:
        return pa.array([as_text(value) for value in cells.to_pylist()], pa.string())


def objects(cells: pa.ChunkedArray, holds_json: bool = False) -> list[object]:
    """Cells as Python values."""
    values = cells.to_pylist()
    if holds_json:
        return [None if value is None else json.loads(value) for value in values]
    if pa.types.is_map(cells.type):
        return [None if pairs is None else dict(pairs) for pairs in values]
    return values


def as_text(value: object) -> str:
    """One Python value as a text table shows it."""
    if isinstance(value, list | dict | bool):
        return as_json(value)
    return "" if value is None else str(value)


def as_json(value: object) -> str:
    """One Python value as JSON; dates and the like become text."""
    return json.dumps(value, ensure_ascii=False, default=str)


def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A JSON object. The decoder on its own would silently keep the last of two equal keys."""
    record = dict(pairs)
    if len(record) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {key!r} occurs twice.")
    return record


def holds_json(field: pa.Field) -> bool:
    """Whether a column's cells are JSON text."""
    return field.metadata == JSON_MARK


def is_nested(kind: pa.DataType) -> bool:
    """Whether a column's cells are Arrow's own lists or objects."""
    return bool(pa.types.is_nested(kind))


def json_type(kind: pa.DataType) -> pa.DataType:
    """The type of a value that has been through `as_json`."""
    return kind if _is_plain(kind) or is_nested(kind) else pa.string()


def _is_plain(kind: pa.DataType) -> bool:
    checks = (pa.types.is_string, pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    return any(check(kind) for check in checks)


def _respelled(cells: pa.Array) -> pa.Array:
    """Cells in the one spelling of numbers that Arrow reads."""
    cells = pc.utf8_lower(pc.utf8_trim(cells, _PADDING))
    word = pc.index_in(cells, pa.array(list(_WORDS)))
    cells = pc.coalesce(pa.array(list(_WORDS.values())).take(word), cells)
    cells = pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")
    # An exponent gives the very float that 0.457 does; dividing 45.7 by 100 would not.
    return pc.replace_substring_regex(cells, _PERCENT, r"\1e-2")
