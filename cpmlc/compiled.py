"""How kernels are compiled, cached and spread over the cores."""

import logging
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from cpmlc.errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])
Job = TypeVar("Job")
Answer = TypeVar("Answer")


def kernel(function: Function) -> Function:
    """Compile a function on its first call, and keep the machine code for later runs.

    Kernels release the GIL and start no threads of their own, so any thread may call them.
    numba renews its cache only when a kernel's own file changes: a kernel should call only
    kernels of the same file.
    """
    try:
        return cast(Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return cast(Function, numba.njit(nogil=True)(function))


def thread_count(n_jobs: int | None) -> int:
    """The threads to use: one per core for None or -1, one fewer for -2, and so on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if n_jobs is None:
        return cores or 1
    if n_jobs == 0 or not hasattr(n_jobs, "__index__"):
        raise InputError(f"n_jobs must be a whole number other than 0, or None; got {n_jobs!r}.")
    return n_jobs if n_jobs > 0 else max((cores or 1) + 1 + n_jobs, 1)


def in_threads(
    work: Callable[[Job], Answer], jobs: Iterable[Job], n_jobs: int | None = None
) -> list[Answer]:
    """Do the jobs on several threads, and return their answers in order.

    Ctrl-C waits only for the jobs that are running, so each should be short.
    """
    jobs = list(jobs)
    threads = min(thread_count(n_jobs), len(jobs))
    if threads <= 1:
        return [work(job) for job in jobs]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, jobs))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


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
