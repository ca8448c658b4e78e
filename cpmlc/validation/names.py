"""Names of classes, labels, options, groups and columns, found from how they were written."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmlc.errors import InputError, suggestion
from cpmlc.validation.containers import is_frame

if TYPE_CHECKING:
    import pandas as pd

NEGATION = r"(?:not|non|no|un|1_minus)_?"

_TRUTHS = {"true": "1", "false": "0"}
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")


class Names:
    """The position of a name among known ones, matched by text.

    ``1``, ``1.0`` and ``"1"`` find each other, as do ``True``, ``"true"`` and ``1``. The exact
    text wins, and any other match counts only where a single name fits.

    Parameters
    ----------
    known
        The names, in order.
    kind
        What they name, such as ``"class"``, for messages.
    aliases
        Other names for some of the known ones.
    loose
        Match names that are equal once `folded`, as suits what people type into files. Codes
        such as ``250.1`` and ``250.10`` then stay apart.
    """

    def __init__(
        self,
        known: Iterable[Hashable],
        kind: str,
        aliases: Mapping[str, str] | None = None,
        loose: bool = False,
    ) -> None:
        self.known = tuple(known)
        self.texts = tuple(map(str, self.known))
        self.kind = kind
        self._loose = loose
        own = {text: at for at, text in reversed(list(enumerate(self.texts)))}
        others = {alias: own[name] for alias, name in (aliases or {}).items() if name in own}
        self._by_text = others | own
        self.aliases = {alias: self.texts[at] for alias, at in others.items()}

    def __contains__(self, name: object) -> bool:
        """Whether this is a name or an alias, letter for letter."""
        return str(name) in self._by_text

    def find(self, name: object) -> int | None:
        """The name's position, or None."""
        text = str(name)
        position = self._by_text.get(text)
        if position is None and self._loose:
            return self._by_text.get(text.strip(), self._by_folded.get(_loosely(text)))
        return self._by_value.get(_value(text)) if position is None else position

    def get(self, name: object) -> str | None:
        """The text of the known name that this one stands for, or None."""
        position = self.find(name)
        return None if position is None else self.texts[position]

    def spelling(self, name: str) -> str:
        """As `get`, but an unknown name stands for itself, without its padding."""
        return self.get(name) or unicodedata.normalize("NFC", name.strip())

    def index(self, name: object) -> int:
        """The name's position; an unknown name raises an error that offers the nearest."""
        position = self.find(name)
        if position is None:
            raise InputError(f"Unknown {self.kind} {str(name)!r}.{suggestion(name, self.known)}")
        return position

    @cached_property
    def _by_value(self) -> dict[Hashable, int]:
        return self._unambiguous(_value)

    @cached_property
    def _by_folded(self) -> dict[Hashable, int]:
        meanings: dict[Hashable, set[int]] = {}
        for alias in self.aliases:
            meanings.setdefault(_loosely(alias), set()).add(self._by_text[alias])
        aliased = {text: found.pop() for text, found in meanings.items() if len(found) == 1}
        return aliased | self._unambiguous(_loosely)

    def _unambiguous(self, key: Callable[[str], Hashable]) -> dict[Hashable, int]:
        keys = list(map(key, self.texts))
        counts = Counter(keys)
        return {each: at for at, each in enumerate(keys) if counts[each] == 1 and each is not None}


def folded(name: str) -> str:
    """A name without what people vary: case, padding, ``_`` or ``-`` or space, and 1.0 for 1."""
    text = unicodedata.normalize("NFKC", name).replace("\u200b", "").replace("\ufeff", "")
    text = re.sub(r"^(\d+)\.0+$", r"\1", text.strip().casefold())
    return re.sub(r"(?<!^)[\s-]+", "_", text)


def mentions(heading: str, name: str, before: str = "") -> bool:
    """Whether a name is a word of a heading, behind what the pattern ``before`` matches."""
    words = folded(re.sub("(?<=[a-z])(?=[A-Z])", "_", heading))
    word = rf"(^|[\W_]){before}{re.escape(folded(name))}($|[\W_])"
    return not name.isdecimal() and re.search(word, words) is not None


def _loosely(name: str) -> str:
    return _TRUTHS.get(text := folded(name), text)


def _value(name: str) -> Decimal | None:
    text = _TRUTHS.get(name.casefold(), name)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def plain(name: Any) -> Any:
    """A numpy scalar as the Python value it holds; anything else as it is."""
    return name.item() if isinstance(name, np.generic) else name


def label_names(labels: Iterable[Hashable], count: int | None = None) -> tuple[Any, ...]:
    """Labels as they were listed, each with its own text.

    A set has no order, and that of a mapping may mislead, so both are refused.
    """
    is_list = isinstance(labels, Iterable) and getattr(labels, "ndim", 1) == 1
    if not is_list or isinstance(labels, str | set | frozenset | Mapping):
        raise InputError(f"labels must be a list of names in column order; got {labels!r:.200}.")
    names = tuple(labels.tolist() if isinstance(labels, np.ndarray) else labels)
    if count is not None and len(names) != count:
        raise InputError(f"labels has {len(names)} names for {count} labels; give one for each.")
    if len(set(map(str, names))) < len(names):
        name, times = Counter(map(str, names)).most_common(1)[0]
        raise InputError(f"The label {name!r} occurs {times} times; give each its own name.")
    return names


def distinct_names(labels: Iterable[Hashable]) -> tuple[str, ...]:
    """`label_names` as text, which is how rules name them."""
    return tuple(map(str, label_names(labels)))


def column_names(table: object) -> tuple[Hashable, ...] | None:
    """The columns of a table of pandas, Arrow or Polars, or None for anything else."""
    columns = getattr(
        table, "column_names" if hasattr(type(table), "column_names") else "columns", None
    )
    return None if columns is None else tuple(map(plain, columns))


def take_columns(table: Any, positions: Sequence[int]) -> Any:
    """Some columns of a table of pandas, Arrow or Polars."""
    if is_frame(table):
        return table.iloc[:, list(positions)]
    names = column_names(table) or ()
    return table.select([names[at] for at in positions])


def frame_columns(frame: object) -> "pd.Index":
    """The columns of what must be a DataFrame."""
    if not is_frame(frame):
        raise InputError(f"frame must be a DataFrame; got {type(frame).__name__}.")
    return frame.columns


def are_positions(columns: Sequence[Hashable]) -> bool:
    """Whether columns are only numbered from 0, as pandas does by default."""
    return list(columns) == list(range(len(columns)))


def column_order(
    columns: Sequence[Hashable],
    names: Sequence[Hashable],
    kind: str = "class",
    what: str = "scores",
) -> list[int] | None:
    """The column of each class or label, or None where the columns are only numbered from 0."""
    known = Names(columns, "column")
    found = [known.find(name) for name in names]
    if None in found and are_positions(columns):
        return None
    counts = Counter(map(str, columns))
    for name, position in zip(names, found, strict=True):
        if position is None:
            raise InputError(
                f"{what} has no column for the {kind} {name!r}.{suggestion(name, columns)} "
                f"Name a column after each {kind}, or pass an array in their order."
            )
        if counts[str(columns[position])] > 1:
            raise InputError(f"{what} has several columns named {name!r}; keep one of them.")
    return [position for position in found if position is not None]
