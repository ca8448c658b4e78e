"""Compiling kernels with numba, and keeping their machine code for later runs."""

import hashlib
import logging
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.serialize import dumps

_IMPORT = re.compile(r"^from (cpmlc[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_DIGEST_BYTES = 32


def dispatcher(function: Callable[..., Any], allocates: bool, reorders: bool) -> Any:
    """The function as numba compiles it, with a `_Cache` where one can be had."""
    # A division by zero gives inf, as in numpy. Testing for it would keep loops off vector units.
    options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    # Stated even when false, since a kernel would otherwise take it from its caller.
    options["fastmath"] = {"reassoc"} if reorders else False
    if not allocates:
        options |= {"_nrt": False, "forceinline": True}
    try:
        compiled = numba.njit(cache=True, **options)(function)
        # numba has no public way to ask for this. Where its insides differ, nothing is cached.
        index = Path(compiled._cache._cache_file._index_path)
        compiled._cache._cache_file = _Cache(index, _sources(Path(function.__code__.co_filename)))
        if not allocates:
            # It needs none of numba's runtime, whose start is a third of a short command.
            compiled._cache.load_overload = compiled._cache._load_overload
    except (AttributeError, OSError, RuntimeError):  # The last: no folder is writable.
        compiled = numba.njit(**options)(function)
    # Otherwise numba compiles a kernel again for each constant that another passes to it.
    template = compiled.get_call_template
    compiled.get_call_template = lambda arguments, keywords: template(
        tuple(map(numba.types.unliteral, arguments)), keywords
    )
    return compiled


class _Cache:
    """A kernel's machine code, in a file for each type of arguments.

    numba's own index misses a change to a constant, a NamedTuple or a kernel of another file, and
    trusts a damaged entry. Here each file starts with a checksum of itself and of those sources.
    """

    def __init__(self, index: Path, sources: bytes) -> None:
        self._index, self._sources = index, sources

    def load(self, key: tuple[object, ...]) -> object:
        """The saved code, or None, which makes numba compile."""
        try:
            saved = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, code = saved[:_DIGEST_BYTES], saved[_DIGEST_BYTES:]
        return pickle.loads(code) if checksum == self._checksum(code) else None

    def save(self, key: tuple[object, ...], data: object) -> None:
        """Keep the code if that can be done. A write that is cut short fails its checksum."""
        code = dumps(data)
        with suppress(OSError):
            self._path(key).write_bytes(self._checksum(code) + code)

    def _path(self, key: tuple[object, ...]) -> Path:
        return self._index.with_suffix(
            f".{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"
        )

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(self._sources + code).digest()


@cache
def _sources(file: Path) -> bytes:
    """A digest of a file, of all that it imports from this package, and of numba's version."""
    root, texts, waiting = Path(__file__).parents[1], {}, [file, Path(__file__)]
    while waiting:
        if (path := waiting.pop()) in texts:
            continue
        texts[path] = path.read_text(encoding="utf-8")
        for module, names in _IMPORT.findall(texts[path]):
            place = root.joinpath(*module.split("."))
            files = [place.with_suffix(".py"), place / "__init__.py"]
            files += [place / f"{name}.py" for name in re.findall(r"\w+", names)]
            waiting += filter(Path.is_file, files)
    return hashlib.sha256(repr([numba.__version__, *texts.values()]).encode()).digest()


@cache
def _announce_once() -> None:
    logging.getLogger("cpmlc").warning("cpmlc is compiling its kernels; later runs reuse them.")


class _CompilationNotice(event.Listener):
    """Explains the pause of a first run. numba sends no event for code found in its cache."""

    def on_start(self, compilation: event.Event) -> None:
        if (compilation.data["dispatcher"].py_func.__module__ or "").startswith("cpmlc."):
            _announce_once()

    def on_end(self, compilation: event.Event) -> None:
        """Nothing is left to say."""


event.register("numba:compile", _CompilationNotice())
