"""The long shape: a line for each pair of a row and a label, as in CAFA's files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas.util import hash_array
from scipy.sparse import csr_array

from cpmlc.errors import InputError, listing
from cpmlc.files.tables import cells
from cpmlc.files.tables.headings import LabelIndex, is_index
from cpmlc.files.tables.labelled import Answers, Block, LabelTable, written_values
from cpmlc.files.tables.schema import Request, Schema
from cpmlc.files.tables.table import Chunk, TableFile, Write
from cpmlc.files.tables.writers import write_table
from cpmlc.files.text import FilePath


class LongTable(LabelTable):
    """Lines of identifier, label and score, in any order. Without scores, a listed label is on.

    A first pass finds the labels, and whether each identifier's lines stand together. If they do
    not, they are grouped by hash partitioning on disk, and the output is put back in their order.
    """

    def __init__(self, table: TableFile, request: Request, schema: Schema) -> None:
        super().__init__(table, request, schema)
        self._label, self._per_row = schema.columns[0], schema.per_row
        self._score = schema.columns[1] if schema.columns[1:] else None
        self.unlisted = "zero" if self._score is None else "free"
        self._index = LabelIndex(request.known, schema.labels)
        self.labels = self._index.labels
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

    def answered(self, block: Block, answers: Answers, labels: Sequence[str]) -> pa.Table:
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
        # A new pair goes after the last line of its row.
        origin = np.concatenate([np.arange(len(rows)), last_lines[found.row[new]]])
        data = pa.concat_tables([chunk.data, self._new_lines(chunk, rows, origin[len(rows) :])])
        data = data.set_column(self._label, *self._label_cells(chunk, labels, found.col[new]))
        values = written_values(np.concatenate([listed, found.data[new]]))
        kept = np.concatenate([firsts, np.arange(len(rows), len(origin))])  # A pair comes once.
        order = kept[np.argsort(origin[kept], kind="stable")]
        if self._score is None or self._is_submission(values):
            order = order[values[order] != 0]
        if self._score is not None:
            data = data.set_column(self._score, data.field(self._score).name, pa.array(values))
        return _with_lines(data.rename_columns(self._headings()), chunk.lines[origin]).take(order)

    @contextmanager
    def writing(self, path: FilePath) -> Iterator[Write]:
        with write_table(path, self.table) as write:
            if self._partitions <= 1:
                yield lambda data: write(_split_lines(data)[0])
                return
            with partitioned() as partitions:
                size = self.table.chunk_rows
                yield lambda data: partitions.add(data, _split_lines(data)[1] // size)
                for data, lines in map(_split_lines, partitions):
                    write(data.take(np.argsort(lines, kind="stable")))

    def _chunks(self) -> Iterator[Chunk]:
        return self._regrouped() if self._partitions else self._cut_between_rows()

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
        if self._partitions == 1:
            yield Chunk.joined(list(self.table.chunks()))
            return
        with partitioned() as partitions:
            for chunk in self.table.chunks():
                numbers = _hashes(self.ids_of(chunk)) % np.uint64(self._partitions)
                partitions.add(_with_lines(chunk.data, chunk.lines), numbers)
            for done, data in enumerate(partitions, 1):
                yield Chunk(self.table, *_split_lines(data), done / len(partitions))

    def _survey(self) -> None:
        runs, lines, self.binary = [np.zeros(0, np.uint64)], 0, True
        for chunk in self.table.chunks():
            self._pairs(chunk)
            self.binary &= bool(cells.is_binary(self._scores(chunk)).all())
            hashes = _hashes(pc.run_end_encode(self.ids_of(chunk)).values)
            if len(hashes := hashes[1:] if hashes[0] in runs[-1][-1:] else hashes):
                runs.append(hashes)
            lines += len(chunk)
        (starts := np.concatenate(runs)).sort()
        scattered = (starts[1:] == starts[:-1]).any()
        self._partitions = -(-lines // self.table.chunk_rows) if scattered else 0
        self.in_order = self._partitions <= 1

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

    def _new_lines(self, chunk: Chunk, rows: np.ndarray, models: np.ndarray) -> pa.Table:
        """Copies of some lines, with only the cells that describe their whole rows."""
        kept = {*self.id_columns, *self._per_row}
        data = chunk.take(models).blanked(sorted(set(range(len(self.table.names))) - kept)).data
        for column in self._per_row:
            codes = chunk.texts(column).dictionary_encode().indices.to_numpy()
            some = np.zeros(len(rows), codes.dtype)
            some[rows] = codes
            varies = np.isin(rows[models], rows[codes != some[rows]])
            agreed = data.column(column).take(pa.array(np.arange(len(data)), mask=varies))
            data = data.set_column(column, data.field(column), agreed)
        return data

    def _is_submission(self, values: np.ndarray) -> bool:
        """Whether this is CAFA's layout, with scores or with an ontology's terms. It bars a 0."""
        dialect = self.table.dialect
        terms = bool(dialect.opening) or any(":" in label for label in self.labels[:1])
        spaced = dialect.delimiter.isspace() and not dialect.header
        return spaced and (terms or values.dtype == float)

    def _label_cells(
        self, chunk: Chunk, labels: Sequence[str], added: np.ndarray
    ) -> tuple[str, pa.Array]:
        """The label column with the added labels at its end. Numbers stay numbers if they can."""
        field = self.table.schema.field(self._label)
        places, codes = np.unique(added, return_inverse=True)
        names = pa.array(self._index.typed([labels[at] for at in places]), pa.string())
        texts = pa.concat_arrays([chunk.texts(self._label), names.take(codes)])
        numbered = pa.types.is_integer(field.type) and all(map(cells.is_whole_number, labels))
        return field.name, texts.cast(pa.int64()) if numbered else texts

    def _headings(self) -> list[str]:
        """The columns' names. A table without a header gets some, for formats that need them."""
        if self.table.dialect.header:
            return self.table.schema.names
        roles = {self.id_columns[0]: "id", self._label: "label", self._score: "score"}
        return [roles.get(column, name) for column, name in enumerate(self.table.names)]


def _hashes(ids: pa.Array) -> np.ndarray:
    return hash_array(ids.to_numpy(zero_copy_only=False), categorize=False)


def _with_lines(data: pa.Table, lines: np.ndarray) -> pa.Table:
    return data.append_column("line", pa.array(lines))


def _split_lines(data: pa.Table) -> tuple[pa.Table, np.ndarray]:
    last = data.num_columns - 1
    return data.remove_column(last), data.column(last).to_numpy()


class HashPartitions:
    """Numbered groups of rows in temporary files. Each keeps the order of its rows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._used: set[int] = set()

    def add(self, data: pa.Table, numbers: np.ndarray) -> None:
        """Put each row into the partition of its number."""
        order = np.argsort(numbers, kind="stable")
        used, starts = np.unique(numbers[order], return_index=True)
        for number, rows in zip(used.tolist(), np.split(order, starts[1:]), strict=False):
            self._used.add(number)
            with (
                _temporary_space(),
                (self._folder / str(number)).open("ab") as file,
                pa.ipc.new_stream(file, data.schema) as stream,
            ):
                stream.write_table(data.take(rows))

    def __len__(self) -> int:
        return len(self._used)

    def __iter__(self) -> Iterator[pa.Table]:
        for number in sorted(self._used):
            path, parts = self._folder / str(number), []
            with path.open("rb") as file:
                while file.peek(1):
                    parts.append(pa.ipc.open_stream(file).read_all())
            path.unlink()
            yield pa.concat_tables(parts).combine_chunks()


@contextmanager
def partitioned() -> Iterator[HashPartitions]:
    """Empty partitions, whose files are removed at the end."""
    with _temporary_space():
        folder = TemporaryDirectory(prefix="cpmlc-")
    with folder:
        yield HashPartitions(Path(folder.name))


@contextmanager
def _temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Temporary files cannot be written in {gettempdir()}: {error.strerror or error}. "
            "Set TMPDIR to another folder, or sort the table by its identifier."
        ) from None
