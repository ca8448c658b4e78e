"""Put the rows of a large table into groups, by way of temporary files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import pyarrow as pa

from cpmlc.errors import InputError


class Spill:
    """Numbered piles of rows. Each keeps its rows in the order in which they were added."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._piles: set[int] = set()

    def add(self, data: pa.Table, piles: np.ndarray) -> None:
        """Put each row on its pile."""
        order = np.argsort(piles, kind="stable")
        numbers, starts = np.unique(piles[order], return_index=True)
        for pile, rows in zip(numbers.tolist(), np.split(order, starts[1:]), strict=False):
            self._piles.add(pile)
            with (
                _temporary_space(),
                (self._folder / str(pile)).open("ab") as file,
                pa.ipc.new_stream(file, data.schema) as stream,
            ):
                stream.write_table(data.take(rows))

    def __len__(self) -> int:
        return len(self._piles)

    def __iter__(self) -> Iterator[pa.Table]:
        for pile in sorted(self._piles):
            path, parts = self._folder / str(pile), []
            with path.open("rb") as file:
                while file.peek(1):
                    parts.append(pa.ipc.open_stream(file).read_all())
            path.unlink()
            yield pa.concat_tables(parts).combine_chunks()


@contextmanager
def spilling() -> Iterator[Spill]:
    """Empty piles, whose files are removed at the end."""
    with _temporary_space():
        folder = TemporaryDirectory(prefix="cpmlc-")
    with folder:
        yield Spill(Path(folder.name))


@contextmanager
def _temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Temporary files cannot be written in {gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to another folder, or sort the table by its identifier."
        ) from None
