"""Rules and solutions as versioned JSON documents."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from cpmlc.errors import InputError, within
from cpmlc.files.output import whole_file
from cpmlc.files.text import FilePath, read_text

VERSION = 1

Stored = TypeVar("Stored")


def save_document(path: FilePath, kind: str, body: Mapping[str, Any]) -> None:
    """Write plain data, one top-level key a line, under a format name and version."""
    document = {"format": f"cpmlc {kind}", "version": VERSION, **body}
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


def load_document(path: FilePath, kind: str, build: Callable[[dict[str, Any]], Stored]) -> Stored:
    """Read a document, and build an object from it. Any damage raises `InputError`."""
    document = _parsed(path)
    found = document.get("format") if isinstance(document, dict) else None
    if found != f"cpmlc {kind}":
        holds = (
            f"it holds a {found}" if str(found).startswith("cpmlc ") else "it has no such format"
        )
        raise InputError(f"{path}: this is not a saved {kind}; {holds}.")
    if (version := document.get("version")) != VERSION:
        raise InputError(
            f"{path}: its format has the version {version!r}, and this cpmlc reads version "
            f"{VERSION}. Upgrade cpmlc, or solve the problem again."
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


def storable(name: Any) -> Any:
    """A name as JSON can hold it. Names match by text, so a date or an interval loses nothing."""
    return name if isinstance(name, str | int | float) else str(name)


def finite(values: Any, what: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Stored numbers as an array, checked."""
    array = np.array(values, dtype=float)
    if not np.isfinite(array).all():
        raise InputError(f"The {what} must be finite numbers.")
    if shape is not None and array.shape != shape:
        raise InputError(f"The {what} must have the shape {shape}, not {array.shape}.")
    return array


def positions(values: Any, what: str, count: int) -> np.ndarray:
    """Stored positions as an array, checked."""
    array = finite(values, what)
    if not ((array >= 0) & (array < count) & (array % 1 == 0)).all():
        raise InputError(f"The {what} must be whole numbers from 0 to {count - 1}.")
    return array.astype(np.intp)


def packed_costs(costs: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    """Components whose table is ``values[entries]``. Entries that always agree share a value."""
    values, entries = np.unique(costs.reshape(len(costs), -1), axis=1, return_inverse=True)
    return {
        "weights": weights.tolist(),
        "values": values.tolist(),
        "entries": entries.reshape(costs.shape[1:]).tolist(),
    }


def unpacked_costs(
    data: Mapping[str, Any], shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The costs and weights that `packed_costs` described, for tables of a given shape."""
    values = finite(data["values"], "values")
    components, distinct = values.shape
    weights = finite(data["weights"], "weights", (components,))
    if weights.min() < 0 or abs(weights.sum() - 1) > 1e-9:
        raise InputError("The weights must be probabilities that sum to one.")
    entries = positions(finite(data["entries"], "entries", shape), "entries", distinct)
    return values[:, entries], weights


def _parsed(path: FilePath) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}, column {error.colno}: {error.msg}"
    except (RecursionError, ValueError):
        cause = "too deeply nested, or a number is too long"
    raise InputError(f"{path}: this is not valid JSON, or it was cut short ({cause}).")
