"""The commands' work on a Dask cluster.

Workers read the files of a Parquet table themselves. Any other table is read here and sent to
them in blocks. Every task can run again, so a lost worker costs only time.
"""

import pickle
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cpmlc.cli.scored import Rows, Scored
from cpmlc.errors import InputError
from cpmlc.files.tables.binary import ParquetTable, Piece
from cpmlc.files.tables.joins import JoinedTable, blocks_with
from cpmlc.files.tables.labelled import Block, LabelTable

if TYPE_CHECKING:
    from distributed import Client, Future

Answer = TypeVar("Answer")
Joined = Sequence[JoinedTable | None]

_SECONDS_TO_CONNECT = 10
_TASKS_PER_THREAD = 2


@contextmanager
def connected(address: str | None) -> "Iterator[Client | None]":
    """A client of the cluster, which is Dask's default meanwhile; None without an address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install cpmlc with its extra 'dask'.") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: no Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, _SECONDS_TO_CONNECT)
        except TimeoutError:
            raise InputError(f"--scheduler: the cluster at {address} has no workers.") from None
        yield client


def answers_on(
    client: "Client", work: Callable[..., Answer], source: LabelTable, joined: Joined
) -> Generator[tuple[Answer, float], None, None]:
    """The answer of ``work`` for each block in order, with the share done."""
    jobs: Iterator[tuple[Callable[..., object], tuple[object, ...], float]]
    if pieces := _pieces(source, joined):
        ends = [piece.start + piece.rows for piece in pieces]
        jobs = (
            (_on_piece, (source, piece, joined), end / ends[-1])
            for piece, end in zip(pieces, ends, strict=True)
        )
    else:
        jobs = ((_on_block, call, call[0].rows.progress) for call in blocks_with(source, joined))
    shared = client.submit(pickle.loads, pickle.dumps(work), pure=False)
    most = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1)
    running: deque[tuple[Future, float]] = deque()

    def finished(keep: int) -> Iterator[tuple[Answer, float]]:
        while len(running) > keep:
            future, done = running.popleft()
            answers, notes = future.result()
            for note in notes:
                source.table.note(note)
            yield from ((answer, done) for answer in answers)

    for function, arguments, done in jobs:
        # Pickled, the arguments are safe from Dask's own unpacking of containers.
        running.append((client.submit(function, shared, pickle.dumps(arguments), pure=False), done))
        yield from finished(most)
    yield from finished(0)


def lazy_rows(scored: Scored) -> Rows:
    """The rows of a table as Dask arrays."""
    import dask
    import dask.array as da

    if pieces := _pieces(scored.source, scored.joined):
        read = dask.delayed(_piece_rows)
        tasks = [read(pickle.dumps((scored.read, scored.source, piece))) for piece in pieces]
        example = scored.read(scored.source.block(scored.source.table.head, 0))

        def lazy(field: int, like: np.ndarray) -> Any:
            shapes = [(piece.rows, *like.shape[1:]) for piece in pieces]
            parts = zip((task[field] for task in tasks), shapes, strict=True)
            return da.concatenate([da.from_delayed(*part, dtype=like.dtype) for part in parts])

        fields: list[Any] = [
            lazy(at, like) if isinstance(like, np.ndarray) else None
            for at, like in enumerate(example)
        ]
        return Rows(*fields)
    rows = scored.whole()[1]
    return rows._replace(scores=da.from_array(rows.scores, ("auto", -1)))


def _pieces(source: LabelTable, joined: Joined) -> list[Piece]:
    """What the workers can read by themselves; nothing, unless each line is a whole row."""
    alone = source.shape == "wide" and not any(joined)
    return source.table.pieces if alone and isinstance(source.table, ParquetTable) else []


def _blocks(source: LabelTable, piece: Piece) -> Iterator[Block]:
    assert isinstance(source.table, ParquetTable)
    for chunk in source.table.chunks_of(piece):
        yield source.block(chunk, int(chunk.lines[0]) - 1)


def _on_block(work: Callable[..., Answer], arguments: bytes) -> tuple[list[Answer], list[str]]:
    """The answers, and the notes of the worker's copy of the table."""
    block, *others = pickle.loads(arguments)
    return [work(block, *others)], block.source.table.notes


def _on_piece(work: Callable[..., Answer], arguments: bytes) -> tuple[list[Answer], list[str]]:
    source, piece, absent = pickle.loads(arguments)
    return [work(block, *absent) for block in _blocks(source, piece)], source.table.notes


def _piece_rows(arguments: bytes) -> list[np.ndarray | None]:
    read, source, piece = pickle.loads(arguments)
    fields = zip(*map(read, _blocks(source, piece)), strict=True)
    return [None if parts[0] is None else np.concatenate(parts) for parts in fields]
