"""Work through a table block by block, and write what comes of it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from cpmlc.cli.cluster import answers_on, connected
from cpmlc.cli.report import progress
from cpmlc.errors import InputError
from cpmlc.files.tables.joins import JoinedTable, blocks_with
from cpmlc.files.tables.labelled import LabelTable

Answer = TypeVar("Answer")


@contextmanager
def each_block(
    title: str,
    work: Callable[..., Answer],
    source: LabelTable,
    *companions: JoinedTable | None,
    scheduler: str | None = None,
) -> Iterator[Iterator[Answer]]:
    """The answers of ``work`` for each block, in order, under a progress bar.

    ``work`` takes a block and then each companion's values for it, or None in place of an absent
    companion. It changes nothing, and can be pickled, like its arguments and its answer, so that
    it can run on the Dask cluster at the address ``scheduler``.
    """

    def answers(done: Iterator[tuple[Answer, float]]) -> Iterator[Answer]:
        for answer, share in done:
            yield answer
            advance(share)

    with connected(scheduler) as client, progress(title) as advance:
        here = ((work(*call), call[0].rows.progress) for call in blocks_with(source, companions))
        done: Any = here if client is None else answers_on(client, work, source, companions)
        with closing(done):
            yield answers(done)


@contextmanager
def optional(path: Path | None, opener: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """The writing function that ``opener`` gives for a file; without a file, one that ignores."""
    if path is None:
        yield lambda data: None
    else:
        with opener(path, *arguments) as write:
            yield write


def keep_apart(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Refuse an output that would replace an input or another output, or that has no folder."""
    taken = {Path(path).resolve(): "an input" for path in inputs if path}
    for path in filter(None, outputs):
        if str(path) == "-":
            raise InputError("Standard output carries the report. Name a file to write.")
        if not path.parent.is_dir():  # Say so before the work, which may be long.
            raise InputError(f"{path}: cannot be written: there is no folder {str(path.parent)!r}.")
        if path.exists() and not path.is_file() and not path.is_dir():
            continue
        if (other := taken.get(path.resolve())) is not None:
            raise InputError(f"{path} is also {other}, and would be lost. Choose another name.")
        taken[path.resolve()] = "another output"
