"""The text form of rankings: ``AB|CD``, or ``dog animal | cat`` where names are longer."""

import re
from collections.abc import Hashable, Iterable, Sequence
from string import ascii_uppercase

from cpmlc.errors import InputError, listing, parameter, suggestion
from cpmlc.syntax import Tokens, quoted
from cpmlc.validation import label_names

BAR = "|"
QUOTED = r'"(?:[^"\\]|\\.)*"'

_PIECE = re.compile(rf'{QUOTED}|[|"]|[^\s,|"]+')
_BARE = re.compile(r'[^\s,|">()]+')
_COMPACT = re.compile(r"\w*\|\w*")


def shown_names(labels: Sequence[Hashable] | None, count: int) -> list[str]:
    """The labels as text. Unnamed ones are letters, or their indices where letters run out."""
    if labels is None:
        labels = ascii_uppercase[:count] if count <= len(ascii_uppercase) else range(count)
    return [str(label) for label in labels]


def word_for(name: str) -> str:
    """A name as it is written: in double quotes if it could be mistaken for more than a name."""
    return name if _BARE.fullmatch(name) else quoted(name)


def unquoted(word: str) -> str:
    """The name that a word stands for."""
    return Tokens(word).take().text if word.startswith('"') else word


def write(full_orders: Iterable[Sequence[int]], names: Sequence[str]) -> list[str]:
    """One text per ranking, in which index ``len(names)`` is the calibration label."""
    words = [*map(word_for, names), BAR]
    separator = "" if all(len(name) == 1 and name.isalnum() for name in names) else " "
    return [separator.join([words[index] for index in order]) for order in full_orders]


def read(
    texts: Sequence[str], names: Sequence[str] | None
) -> tuple[list[list[int]], list[int], Sequence[str]]:
    """The order and the split of each text, and the names, sorted if none were given."""
    if names is None:
        if not texts:
            raise InputError(
                "There is no ranking to take the labels from; give "
                + parameter("labels", ...)
                + "."
            )
        names = sorted(set(_pieces(texts[0], 0, None)[0]), key=_natural)
    index = {name: position for position, name in enumerate(names)}
    letters = all(len(name) == 1 for name in names)
    orders, splits = [], []
    for row, text in enumerate(texts):
        listed, split = _pieces(text, row, letters)
        if len(listed) != len(index) or index.keys() != set(listed):
            raise InputError(f"Ranking {row} ({text[:60]!r}) {_fault(listed, names)}")
        orders.append([index[name] for name in listed])
        splits.append(split)
    return orders, splits, names


def _natural(name: str) -> tuple[str, str]:
    """A key that sorts y2 before y10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name), name


def _pieces(text: str, row: int, letters: bool | None) -> tuple[list[str], int]:
    """The names in a text, and how many precede the bar. With ``letters`` a name is a letter."""
    if not isinstance(text, str):
        raise InputError(f"Ranking {row} must be text such as 'AB|CD'; got {text!r}.")
    text = text.strip()
    if text.startswith("(") and text.endswith(")"):
        text = text[1:-1]
    words = _PIECE.findall(text)
    if '"' in words:
        raise InputError(f"Ranking {row} ({text[:60]!r}) has a quote that is never closed.")
    if words.count(BAR) != 1 or len(words) == 1:
        raise InputError(
            f"Ranking {row} ({text[:60]!r}) must list its labels with one '|' after the relevant "
            "ones, as in 'AB|CD' or 'dog animal | cat'."
        )
    if letters or (letters is None and _COMPACT.fullmatch(text)):
        words = [part for word in words for part in ([word] if word[0] == '"' else word)]
    return [unquoted(word) for word in words if word != BAR], words.index(BAR)


def _fault(listed: Sequence[str], names: Sequence[str]) -> str:
    known, seen = set(names), set()
    for name in listed:
        if name not in known:
            return f"has the unknown label {name!r}.{suggestion(name, names)}"
        if name in seen:
            return f"lists {name!r} twice. Put spaces around names of more than one letter."
        seen.add(name)
    return f"leaves out {listing(name for name in names if name not in seen)}; list every label."


def given_names(
    labels: Iterable[Hashable] | None, count: int | None = None
) -> tuple[Hashable, ...] | None:
    """The names of ranked labels, if there are any. As in the notation, "ABC" names three."""
    if labels is None:
        return None
    return label_names(tuple(labels) if isinstance(labels, str) else labels, count)
