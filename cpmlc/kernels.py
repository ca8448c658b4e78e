"""Kernels: loops that run as Python while their work is small, and are compiled once it is not.

Loading numba takes longer than a small job, and compiling far longer. So each kernel gets about
that loading time in the interpreter before it turns to `compiler`. The answers are the same.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from functools import cached_property, partial, update_wrapper
from time import thread_time
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., object])
Answer = TypeVar("Answer")

# The interpreter's time for each kernel, over all its calls. With 0, every kernel is compiled.
interpreter_seconds = 0.3

_MAX_INTERPRETED_ENTRIES = 50_000

_interpreter = threading.local()


def kernel(function: Function) -> Function:
    """Make a function a `Kernel`.

    Compiled kernels release the GIL and start no threads of their own, so any thread may call
    them. A kernel may call those of other files that its own file imports by name. One that Python
    calls must not return a tuple of arrays, or Ctrl-C during it becomes a `SystemError`.
    """
    return cast(Function, Kernel(function, allocates=True))


def lean_kernel(function: Function) -> Function:
    """A `kernel` that allocates nothing, and so can do without counting references to arrays.

    That counting takes most of the time of a search whose small steps pass arrays around.
    """
    return cast(Function, Kernel(function, allocates=False))


def summing_kernel(function: Function) -> Function:
    """A `lean_kernel` that may add in any order, which lets it use vector units.

    As with BLAS, the last bits of a sum then depend on the processor.
    """
    return cast(Function, Kernel(function, allocates=False, reorders=True))


def are_interpreted() -> bool:
    """Whether nothing has needed the compiler yet, as any kernel outside the main thread does."""
    return interpreter_seconds > 0 and "cpmlc.compiler" not in sys.modules


def bound_to(function: Callable[..., Answer], *arguments: object) -> Callable[[], Answer]:
    """A kernel's call on arrays that are used again and again, compiled at once.

    It skips numba's look at the arguments' types, which takes longer than a small job.
    """
    from numba import typeof

    entry = cast(Kernel, function).compiled.compile(tuple(map(typeof, arguments)))
    return partial(entry, *arguments)


class _OutOfTimeError(Exception):
    """A kernel has used up its time in the interpreter."""


class Kernel:
    """A function of numbers, arrays and tuples of these, in the part of Python that numba takes."""

    def __init__(
        self, function: Callable[..., Any], allocates: bool, reorders: bool = False
    ) -> None:
        update_wrapper(self, function)
        self.function = function
        self._allocates, self._reorders = allocates, reorders
        self._spent = 0.0

    def __call__(self, *arguments: Any) -> Any:
        """Run the function, compiled unless the interpreter can be done with it soon."""
        if (deadline := getattr(_interpreter, "deadline", None)) is not None:
            if thread_time() > deadline:
                raise _OutOfTimeError
            return self.function(*arguments)
        # Other threads may share an array of answers, which a run that is given up would reset.
        if (
            self._spent < interpreter_seconds
            and threading.current_thread() is threading.main_thread()
        ):
            try:
                if sum(array.size for array in _arrays(arguments)) <= _MAX_INTERPRETED_ENTRIES:
                    return self.interpreted(arguments, interpreter_seconds - self._spent)
            except (_OutOfTimeError, ArithmeticError):
                pass
            self._spent = np.inf
        return self.compiled(*arguments)

    def __reduce__(self) -> str:
        return self.function.__qualname__

    def interpreted(self, arguments: tuple[Any, ...], seconds: float) -> Any:
        """Run as Python. A run that is given up leaves the arguments as they were."""
        before = [(array, array.copy()) for array in _arrays(arguments) if array.flags.writeable]
        start = thread_time()
        _interpreter.deadline = start + seconds
        try:
            # numba widens small integers, where numpy would wrap them round.
            with np.errstate(over="raise", divide="ignore", invalid="ignore"):
                return self.function(*arguments)
        except (_OutOfTimeError, ArithmeticError):
            for array, entries in before:
                array[...] = entries
            raise
        finally:
            _interpreter.deadline = None
            self._spent += thread_time() - start

    @cached_property
    def compiled(self) -> Any:
        """numba's dispatcher, which compiles the function for each type of arguments."""
        from cpmlc.compiler import dispatcher

        return dispatcher(self.function, self._allocates, self._reorders)

    @property
    def _numba_type_(self) -> object:
        """How numba sees this kernel when it compiles another that calls it."""
        return self.compiled._numba_type_


def _arrays(values: tuple[object, ...]) -> Iterator[np.ndarray]:
    for value in values:
        if isinstance(value, np.ndarray):
            yield value
        elif isinstance(value, tuple):
            yield from _arrays(value)
