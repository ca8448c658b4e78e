"""How kernels are compiled and cached."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function on its first call, and keep the machine code for later runs.

    Kernels release the GIL and start no threads of their own, so any thread may call them.
    A kernel may call those of other files that its own file imports by name. One that Python
    calls must not return a tuple of arrays, or Ctrl-C during it becomes a `SystemError`.
    """
    return _compiled(function)


def lean_kernel(function: Function) -> Function:
    """A `kernel` that allocates nothing, and so can do without counting references to arrays.

    That counting takes most of the time of a search whose small steps pass arrays around.
    """
    return _compiled(function, _nrt=False, forceinline=True)


def _compiled(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        compiled = numba.njit(**options)(function)
    # numba has no public way to ask for these. Where its insides differ, kernels do without them.
    for adjust in (_compile_once_for_all_constants, _renew_with_callees, _load_without_runtime):
        with suppress(AttributeError):
            adjust(compiled)
    return cast(Function, compiled)


def _compile_once_for_all_constants(compiled: Any) -> None:
    """numba would compile a kernel again for each constant that another passes to it."""
    template = compiled.get_call_template
    compiled.get_call_template = lambda arguments, keywords: template(
        tuple(map(numba.types.unliteral, arguments)), keywords
    )


def _renew_with_callees(compiled: Any) -> None:
    """Cached code contains the kernels that it calls, so it is stale when their files change."""
    imported: list[Any] = [
        value
        for value in compiled.py_func.__globals__.values()
        if is_jitted(value) and value.py_func.__module__ != compiled.py_func.__module__
    ]
    stamps = tuple(each._cache._cache_file._source_stamp for each in (compiled, *imported))
    compiled._cache._cache_file._source_stamp = stamps


def _load_without_runtime(compiled: Any) -> None:
    """A lean kernel needs none of numba's runtime, whose start is a quarter of a short command."""
    if compiled.targetoptions.get("_nrt") is False:
        compiled._cache.load_overload = compiled._cache._load_overload


@cache
def _announce_once() -> None:
    logging.getLogger("cpmlc").warning("cpmlc is compiling its kernels; later runs reuse them.")


class _CompilationNotice(event.Listener):
    """Explains the pause of a first run. numba sends no event for code found in its cache."""

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("cpmlc."):
            _announce_once()

    def on_end(self, compilation: event.Event) -> None:
        """Nothing is left to say."""


event.register("numba:compile", _CompilationNotice())
