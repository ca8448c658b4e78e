"""Finding a class, option or group from its name as it was written."""

import re
from collections.abc import Hashable, Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from cpmlc.errors import InputError, suggestion

_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")


class Names:
    """The position of a name among known ones, matched by text.

    ``1``, ``1.0`` and ``"1"`` find each other, as do ``True``, ``"true"`` and ``1``. The exact
    text wins, and a looser match counts only where a single name fits.

    Parameters
    ----------
    known
        The names, in order.
    kind
        What they name, such as ``"class"``, for messages.
    """

    def __init__(self, known: Iterable[Hashable], kind: str) -> None:
        self.known = tuple(known)
        self.kind = kind
        self._by_text: dict[str, int] = {}
        self._by_value: dict[Decimal | None, list[int]] = {}
        for position, name in enumerate(self.known):
            self._by_text.setdefault(str(name), position)
            self._by_value.setdefault(_value(name), []).append(position)

    def find(self, name: object) -> int | None:
        """The name's position, or None."""
        if (position := self._by_text.get(str(name))) is not None:
            return position
        value = _value(name)
        equals = [] if value is None else self._by_value.get(value, [])
        return equals[0] if len(equals) == 1 else None

    def index(self, name: object) -> int:
        """The name's position; an unknown name raises an error that offers the nearest."""
        position = self.find(name)
        if position is None:
            raise InputError(f"Unknown {self.kind} {str(name)!r}.{suggestion(name, self.known)}")
        return position


def plain(name: Any) -> Any:
    """A numpy scalar as the Python value it holds; anything else as it is."""
    return name.item() if isinstance(name, np.generic) else name


def _value(name: object) -> Decimal | None:
    text = str(name).casefold()
    text = {"true": "1", "false": "0"}.get(text, text)
    return Decimal(text) if _NUMBER.fullmatch(text) else None
