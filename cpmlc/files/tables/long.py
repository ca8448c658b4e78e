"""The long shape: a line for each pair of a row and a label, as in CAFA's files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array
from scipy.sparse import csr_array

from cpmlc.errors import InputError, listing
from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import LabelIndex, is_identifier, is_index
from cpmlc.files.tables.labelled import Block, LabelTable, Request, is_binary, written_values
from cpmlc.files.tables.table import Chunk, TableFile, Write
from cpmlc.files.tables.writers import write_table
from cpmlc.files.text import FilePath


class LongTable(LabelTable):
    """Lines of identifier, label and score, in any order. Without scores, a listed label is on.

    A first pass finds the labels, and whether each identifier's lines stand together. If they do
    not, they are grouped through temporary files, and the output is put back in their order.
    """

    shape = "long"

    def __init__(self, table: TableFile, request: Request, label: int, score: int | None) -> None:
        self._label, self._score = label, score
        super().__init__(table, request, [label] if score is None else [label, score])
        self.unlisted = "zero" if score is None else "free"
        self._index = LabelIndex(request.known, request.labels)
        self.labels = self._index.labels
        roles = [f"{table.title(column)} identifies rows" for column in self.id_columns]
        roles.append(f"{table.title(label)} has the labels")
        roles.append("all of which are on" if score is None else f"{table.title(score)} the scores")
        table.note(f"Read as a long table: {', '.join(roles)}.")
        self._survey()

    def block(self, chunk: Chunk, start: int) -> Block:
        rows, places = self._pairs(chunk)
        keys = rows * len(self.labels) + places
        order = np.argsort(keys, kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        if len(firsts) < len(keys):
            self._note_repeat(chunk, order[np.flatnonzero(np.diff(keys[order]) == 0)[0] + 1])
        first_lines, kept = np.unique(rows, return_index=True)[1], order[firsts]
        scores = np.fmax.reduceat(self._scores(chunk)[order], firsts)
        bounds = np.searchsorted(rows[kept], np.arange(len(first_lines) + 1))
        values = csr_array((scores, places[kept], bounds), (len(first_lines), len(self.labels)))
        return Block(self, start, values, chunk.take(first_lines), chunk)

    def answered(self, block: Block, answers: Any, labels: Sequence[str]) -> pa.Table:
        """Also adds each line's number in the input as a last column, which `writing` removes."""
        chunk, found = block.lines, csr_array(answers)
        rows, places = self._pairs(chunk)
        listed = found[rows, places] if len(chunk) else found.data[:0]
        found = found.tocoo()
        keys = found.row.astype(np.int64) * len(labels) + found.col
        listed_keys, firsts = np.unique(rows * len(labels) + places, return_index=True)
        new = (found.data != 0) & ~np.isin(keys, listed_keys, assume_unique=True)
        last_lines = np.zeros(len(block), int)
        np.maximum.at(last_lines, rows, np.arange(len(rows)))
        # A new pair goes after the last line of its row, and takes the identifier from that line.
        origin = np.concatenate([np.arange(len(rows)), last_lines[found.row[new]]])
        added = chunk.take(origin[len(rows) :])
        added = added.blanked([c for c in range(len(self.table.names)) if c not in self.id_columns])
        data = pa.concat_tables([chunk.data, added.data])
        data = data.set_column(self._label, *self._label_cells(chunk, labels, found.col[new]))
        values = written_values(np.concatenate([listed, found.data[new]]))
        kept = np.concatenate([firsts, np.arange(len(rows), len(origin))])  # A pair comes once.
        order = kept[np.argsort(origin[kept], kind="stable")]
        if self._score is None:
            order = order[values[order] != 0]
        else:
            data = data.set_column(self._score, data.field(self._score).name, pa.array(values))
        return _with_lines(data.rename_columns(self._headings()), chunk.lines[origin]).take(order)

    @contextmanager
    def writing(self, path: FilePath) -> Iterator[Write]:
        with write_table(path, self.table) as write:
            if self._piles <= 1:
                yield lambda data: write(_split_lines(data)[0])
                return
            with spilling() as spill:
                size = self.table.chunk_rows
                yield lambda data: spill.add(data, _split_lines(data)[1] // size)
                for data, lines in map(_split_lines, spill):
                    write(data.take(np.argsort(lines, kind="stable")))

    def _chunks(self) -> Iterator[Chunk]:
        return self._regrouped() if self._piles else self._cut_between_rows()

    def _cut_between_rows(self) -> Iterator[Chunk]:
        """The file's chunks, each with its last row moved on to the next, where it may continue."""
        chunks = self.table.chunks()
        waiting = next(chunks)
        for chunk in chunks:
            ids = self.ids_of(waiting)
            if cut := pc.index(ids, ids[-1]).as_py():
                yield waiting.take(slice(cut))
            waiting = Chunk.joined([waiting.take(slice(cut, None)), chunk])
        yield waiting

    def _regrouped(self) -> Iterator[Chunk]:
        if self._piles == 1:
            yield Chunk.joined(list(self.table.chunks()))
            return
        with spilling() as spill:
            for chunk in self.table.chunks():
                piles = _hashes(self.ids_of(chunk)) % np.uint64(self._piles)
                spill.add(_with_lines(chunk.data, chunk.lines), piles)
            for done, pile in enumerate(spill, 1):
                yield Chunk(self.table, *_split_lines(pile), done / len(spill))

    def _survey(self) -> None:
        runs, lines, self.binary = [np.zeros(0, np.uint64)], 0, True
        for chunk in self.table.chunks():
            self._pairs(chunk)
            self.binary &= bool(is_binary(self._scores(chunk)).all())
            hashes = _hashes(pc.run_end_encode(self.ids_of(chunk)).values)
            if len(hashes := hashes[1:] if hashes[0] in runs[-1][-1:] else hashes):
                runs.append(hashes)
            lines += len(chunk)
        (starts := np.concatenate(runs)).sort()
        scattered = (starts[1:] == starts[:-1]).any()
        self._piles = -(-lines // self.table.chunk_rows) if scattered else 0
        self.in_order = self._piles <= 1

    def _pairs(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """For each line, its row within the chunk and the position of its label."""
        ids, names = self.ids_of(chunk), chunk.joined_texts([self._label])
        for column, texts in ((self.id_columns[0], ids), (self._label, names)):
            if (line := pc.index(texts, "").as_py()) >= 0:
                cause = "the cell is blank, but every line needs an identifier and a label."
                raise chunk.error(line, column, cause)
        codes = names.dictionary_encode()
        distinct = codes.dictionary.to_pylist()
        for name in distinct:
            if "|" in name and not self.request.shape and self.request.known.get(name) is None:
                cause = f"{name[:40]!r} looks like a list. Say which with --shape lists or long."
                raise chunk.error(pc.index(names, name).as_py(), self._label, cause)
        places = np.array([self._index.place(name) for name in distinct], int)
        rows = ids.dictionary_encode().indices.to_numpy().astype(np.int64)
        return rows, places[codes.indices.to_numpy()]

    def _scores(self, chunk: Chunk) -> np.ndarray:
        if self._score is None:
            return np.ones(len(chunk))
        scores = chunk.numbers([self._score])[:, 0]
        self._check_values(scores, lambda cause, line: chunk.error(line, self._score, cause))
        return scores

    def _note_repeat(self, chunk: Chunk, line: int) -> None:
        if self._score is None:
            return
        others = [self.table.names[at] for at in self.passed_columns if at not in self.id_columns]
        if others := [name for name in others if not is_index(name)]:
            cause = (
                "this identifier has had this label before. If further columns tell rows apart "
                f"({listing(others)}), name all that do with --id."
            )
            raise chunk.error(line, None, cause)
        self.table.note("A pair that is listed more than once takes its highest score.")

    def _label_cells(
        self, chunk: Chunk, labels: Sequence[str], added: np.ndarray
    ) -> tuple[str, pa.Array]:
        """The label column with the added labels at its end. Numbers stay numbers if they can."""
        field = self.table.schema.field(self._label)
        places, codes = np.unique(added, return_inverse=True)
        names = pa.array([self._index.typed(labels[at]) for at in places], pa.string())
        texts = pa.concat_arrays([chunk.texts(self._label), names.take(codes)])
        numbered = pa.types.is_integer(field.type) and all(map(cells.is_whole_number, labels))
        return field.name, texts.cast(pa.int64()) if numbered else texts

    def _headings(self) -> list[str]:
        """The columns' names. A table without a header gets some, for formats that need them."""
        if self.table.dialect.header:
            return self.table.schema.names
        roles = {self.id_columns[0]: "id", self._label: "label", self._score: "score"}
        return [roles.get(column, name) for column, name in enumerate(self.table.names)]

    def _guess_ids(self) -> list[int]:
        names = self.table.names
        others = [at for at in self.request.candidates(self.table) if at not in self.columns]
        named = [at for at in others if is_identifier(names[at])]
        likely = named or [at for at in others if not is_index(names[at])][:1] or others[:1]
        if len(likely) != 1:
            choice = f"Choose among {listing(names[at] for at in named)}" if named else "Name one"
            raise InputError(
                f"{self.table.name}: a long table needs an identifier that says which lines make "
                f"a row. {choice} with --id."
            )
        return likely


def _hashes(ids: pa.Array) -> np.ndarray:
    return hash_array(ids.to_numpy(zero_copy_only=False), categorize=False)


def _with_lines(data: pa.Table, lines: np.ndarray) -> pa.Table:
    return data.append_column("line", pa.array(lines))


def _split_lines(data: pa.Table) -> tuple[pa.Table, np.ndarray]:
    last = data.num_columns - 1
    return data.remove_column(last), data.column(last).to_numpy()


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
