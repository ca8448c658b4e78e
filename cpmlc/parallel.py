"""Work on several threads, and on the partitions of Dask arrays and DataFrames."""

import operator
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cached_property
from itertools import accumulate
from math import inf, isnan
from numbers import Integral
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from cpmlc.errors import InputError, parameter

Job = TypeVar("Job")
Answer = TypeVar("Answer")

_POLL_SECONDS = 0.05

_worker = threading.local()


def thread_count(n_jobs: int | None) -> int:
    """The threads to use: one per core for None or -1, one fewer for -2, and so on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if n_jobs is None:
        return cores or 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(
            parameter("n_jobs") + f" must be a whole number other than 0; got {n_jobs!r}."
        )
    return n_jobs if n_jobs > 0 else max((cores or 1) + 1 + n_jobs, 1)


def in_threads(
    work: Callable[[Job], Answer], jobs: Iterable[Job], n_jobs: int | None = None
) -> list[Answer]:
    """Do the jobs on several threads, and return their answers in order.

    After Ctrl-C or an error, the jobs that are running stop at their next `checkpoint`.
    """
    jobs = list(jobs)
    threads = min(thread_count(n_jobs), len(jobs))
    if threads <= 1:
        return [work(job) for job in jobs]
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_worker, "abandoned", abandoned))
    try:
        return list(pool.map(work, jobs))
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def checkpoint() -> None:
    """End a job of `in_threads` whose caller has stopped waiting; elsewhere, do nothing."""
    if hasattr(_worker, "abandoned") and _worker.abandoned.is_set():
        raise CancelledError


def run_interruptibly(
    work: Callable[[], Answer], stop: Callable[[], object], deadline: float = inf
) -> Answer:
    """Run native code so that Ctrl-C, `checkpoint` or a deadline can end it through ``stop``.

    Python sees a signal only between its own steps, so it waits while another thread works.
    ``deadline`` is a reading of `time.monotonic`; past it, the stopped work's answer is returned.
    """
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        try:
            while not running.done() and (left := deadline - monotonic()) > 0:
                wait([running], min(left, _POLL_SECONDS))
                checkpoint()
        finally:
            # Work that has not yet begun misses the request, so it is repeated.
            while not running.done():
                stop()
                wait([running], _POLL_SECONDS)
    return running.result()


def deadline_after(time_limit: float | None) -> float:
    """The reading of `time.monotonic` at which a time limit that starts now is up."""
    return inf if time_limit is None else monotonic() + time_limit


def time_left(deadline: float) -> float | None:
    """The time limit that ends at a deadline."""
    return None if deadline == inf else max(deadline - monotonic(), 0)


def is_lazy(data: Any) -> bool:
    """Whether this is a Dask collection, found out without loading Dask."""
    return hasattr(type(data), "__dask_graph__")


class Partitions:
    """The rows of a Dask array, DataFrame or Series, in the parts that it has.

    Attributes
    ----------
    parts
        Each part, delayed.
    empty
        A part with no rows. Work on it checks the arguments at once, and shows what comes out.
    sizes
        The number of rows of each part, NaN where it is not known yet.
    """

    def __init__(self, data: Any) -> None:
        if not hasattr(data, "to_delayed"):
            raise InputError(f"Expected a Dask array or DataFrame; got {type(data).__name__}.")
        self._data = data
        if hasattr(data, "chunks"):
            if data.ndim not in (1, 2) or any(map(isnan, data.shape[1:])):
                raise InputError(f"Expected the shape rows × columns; got {data.shape}.")
            whole_rows = data if data.numblocks[1:] in ((), (1,)) else data.rechunk({1: -1})
            self.parts = list(whole_rows.to_delayed().ravel())
            self.empty, self.sizes = np.empty((0, *data.shape[1:]), data.dtype), data.chunks[0]
        else:
            self.parts = data.to_delayed()
            self.empty, self.sizes = data._meta, (np.nan,) * data.npartitions

    @cached_property
    def starts(self) -> list[Any]:
        """The position of each part's first row, delayed where the sizes are not known."""
        from dask import delayed

        sizes = map(delayed(len), self.parts[:-1]) if self._unsized else self.sizes[:-1]
        return list(accumulate(sizes, initial=0))

    def beside(self, other: Any, name: str) -> list[Any]:
        """Something with an entry for each row, lazy or not, cut into the same parts."""
        from dask import delayed

        if other is None:
            return [None] * len(self.parts)
        if not is_lazy(other):
            limits = zip(self.starts, [*self.starts[1:], None], strict=True)
            whole = delayed(other, traverse=False)
            return [delayed(_between)(whole, start, stop) for start, stop in limits]
        if hasattr(other, "chunks") and not self._unsized and not isnan(other.shape[0]):
            if len(other) != sum(self.sizes):
                raise InputError(f"{name} has {len(other):,} rows, not {sum(self.sizes):,}.")
            other = other.rechunk({0: self.sizes})
        if len(parts := Partitions(other).parts) != len(self.parts):
            raise InputError(
                f"{name} has {len(parts):,} partitions and the scores have {len(self.parts):,}. "
                "Partition them alike."
            )
        return parts

    def map(self, work: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        """``work`` on each part and its entry of each argument, delayed."""
        import cloudpickle
        from dask import delayed

        # A task of its own, so that a worker unpacks the rules and indexes them only once.
        shared = delayed(pickle.loads)(cloudpickle.dumps(work))
        call = delayed(operator.call)
        return [call(shared, *each) for each in zip(self.parts, *arguments, strict=True)]

    def collect(self, answers: Sequence[Any], like: Any) -> Any:
        """Delayed answers, one for each part, as a collection. ``like`` is the one for `empty`."""
        if isinstance(like, np.ndarray):
            import dask.array as da

            return da.concatenate(
                [
                    da.from_delayed(answer, (size, *like.shape[1:]), meta=like)
                    for answer, size in zip(answers, self.sizes, strict=True)
                ]
            )
        import dask.dataframe as dd

        divisions = self._data.divisions if self._data.known_divisions else None
        return dd.from_delayed(list(answers), like, divisions, verify_meta=False)

    @property
    def _unsized(self) -> bool:
        return any(map(isnan, self.sizes))


def _between(rows: Any, start: int, stop: int | None) -> Any:
    return getattr(rows, "iloc", rows)[start:stop]
