"""Saved objects as versioned JSON documents."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from cpmlc.errors import InputError, within
from cpmlc.files.output import whole_file
from cpmlc.files.text import FilePath, read_text
from cpmlc.validation import FloatArray, IntArray

Stored = TypeVar("Stored")


def save_document(path: FilePath, kind: str, version: int, body: Mapping[str, Any]) -> None:
    """Write plain data, one top-level key a line, under a format name and version."""
    document = {"format": f"cpmlc {kind}", "version": version, **body}
    try:
        lines = [
            f" {json.dumps(key)}: {json.dumps(value, allow_nan=False, ensure_ascii=False)}"
            for key, value in document.items()
        ]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"This {kind} cannot be saved: names must be text or finite numbers ({error})."
        ) from None
    with whole_file(path) as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def load_document(
    path: FilePath, kind: str, newest: int, build: Callable[[dict[str, Any]], Stored]
) -> Stored:
    """Read a document, and build an object from it. Any damage raises `InputError`."""
    document = _parsed(path)
    found = document.get("format") if isinstance(document, dict) else None
    if found != f"cpmlc {kind}":
        holds = (
            f"it holds a {found}" if str(found).startswith("cpmlc ") else "it has no such format"
        )
        raise InputError(f"{path}: this is not a saved {kind}; {holds}.")
    if (version := document.get("version")) not in range(1, newest + 1):
        raise InputError(
            f"{path}: its format has the version {version!r}, and this cpmlc reads versions "
            f"1 to {newest}. Upgrade cpmlc, or make the {kind} again."
        )
    with within(f"{path}, which is damaged"):
        try:
            return build(document)
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"The entry {error} is missing.") from None
        except (AttributeError, IndexError, OverflowError, TypeError, ValueError) as error:
            raise InputError(f"An entry has the wrong form ({error}).") from None


def kind_of(path: FilePath) -> str | None:
    """What a document says that it holds."""
    document = _parsed(path)
    return (
        str(document.get("format")).removeprefix("cpmlc ") if isinstance(document, dict) else None
    )


def finite(values: object, what: str, shape: tuple[int, ...] | None = None) -> FloatArray:
    """Stored numbers as an array, checked."""
    array = np.array(values, dtype=float)
    if not np.isfinite(array).all():
        raise InputError(f"The {what} must be finite numbers.")
    if shape is not None and array.shape != shape:
        raise InputError(f"The {what} must have the shape {shape}, not {array.shape}.")
    return array


def positions(values: object, what: str, count: int) -> IntArray:
    """Stored positions as an array, checked."""
    array = finite(values, what)
    if not ((array >= 0) & (array < count) & (array % 1 == 0)).all():
        raise InputError(f"The {what} must be whole numbers from 0 to {count - 1}.")
    return array.astype(np.intp)


def _parsed(path: FilePath) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}"
    except (RecursionError, ValueError):
        cause = "too deeply nested, or a number is too long"
    raise InputError(f"{path}: this is not valid JSON, or it was cut short ({cause}).")
