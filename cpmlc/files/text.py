"""Open a text file however it was saved: compressed, in any encoding, with any line ends."""

import bz2
import codecs
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import cast

from cpmlc.errors import InputError, LimitError, parameter, suggestion
from cpmlc.files.output import refuse_if_output

MAX_TEXT_BYTES = 1_000_000_000
MAX_LINE_CHARACTERS = 20_000_000

FilePath = str | os.PathLike[str]

_COMPRESSED = (".gz", ".gzip", ".bz2")
_BUFFER_BYTES = 1 << 16
# Encodings with and without zero bytes, and what completes a character that a block has cut.
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"], rb"(?s)^.[\xdc-\xdf]"
_NARROW = ["utf_8", "cp1252"], rb"^[\x80-\xbf]+"
_NAME_IT = "name its encoding with " + parameter("encoding", ...) + "."
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xfd7zXZ": "compressed with xz (gzip and bzip2 are read)",
    b"\x28\xb5\x2f\xfd": "compressed with zstd (gzip and bzip2 are read)",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file (save it as .xlsx or .csv)",
    b"\x80\x04\x95": "a pickle, which is never loaded",
    b"\x80\x05\x95": "a pickle, which is never loaded",
}

_decoding: ContextVar[tuple[str | None, list[str]]] = ContextVar("encoding and notes")


@contextmanager
def decoding(encoding: str | None = None) -> Iterator[list[str]]:
    """Meanwhile, read the files that are not UTF-8 in ``encoding``, if one is given.

    Gives a list, which gets a note on each such file.
    """
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"There is no encoding {encoding!r}. Names are like cp1251, latin2 or shift_jis."
        ) from None
    notes: list[str] = []
    token = _decoding.set((encoding or _decoding.get((None, []))[0], notes))
    try:
        yield notes
    finally:
        _decoding.reset(token)


def read_text(path: FilePath) -> str:
    """The whole of a text file, as `open_text` reads it."""
    with open_text(path) as stream:
        return stream.read()


@contextmanager
def open_text(
    path: FilePath, limit: int | None = MAX_TEXT_BYTES, name: str | None = None
) -> Iterator["TextStream"]:
    """Open a text file for reading; every line ends in ``\\n``.

    gzip, bzip2 and the encoding are known by content. ``limit`` bounds the unpacked size; a reader
    that streams passes None. ``name`` stands for the path in messages.

    Raises
    ------
    InputError
        The file is absent, unreadable, damaged, too large or not text; also while it is read.
    """
    with open_file(path) as file:
        yield TextStream(file, name or str(path), limit)


def open_file(path: FilePath) -> io.BufferedReader:
    """The bytes of a file as they are stored, or an error that says why it cannot be opened."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, got {type(path).__name__}.")
    file = Path(path)
    refuse_if_output(file)
    try:
        return cast(io.BufferedReader, file.open("rb", buffering=_BUFFER_BYTES))
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file.{_similar_file(file)}") from None
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder, and a file is needed.") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{str(path)[:200]}: cannot be opened: {cause}.") from None


def format_suffix(path: FilePath) -> str:
    """The suffix that names a file's format, in lower case: ``.csv`` for ``a.CSV.gz``."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix


class TextStream(io.TextIOWrapper):
    """The text of an open file."""

    def __init__(self, file: io.BufferedReader, name: str, limit: int | None) -> None:
        self._file, self._name = file, name
        blocks = _as_utf_8(_unpacked(file, name, limit), name)
        super().__init__(io.BufferedReader(_Blocks(blocks), _BUFFER_BYTES), "utf-8-sig")

    @property
    def progress(self) -> float:
        """The share of the file that has been read."""
        return self._file.tell() / os.fstat(self._file.fileno()).st_size

    def line(self) -> str:
        """The next line, or nothing at the end. One beyond the limit is refused."""
        if len(line := self.readline(MAX_LINE_CHARACTERS)) == MAX_LINE_CHARACTERS:
            limit = f"{MAX_LINE_CHARACTERS:,}"
            raise LimitError(f"{self._name}: a line may have at most {limit} characters.")
        return line


class _Blocks(io.RawIOBase):
    """Blocks of bytes as a stream."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._block = blocks, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not (size := self._block.readinto(buffer)):
            if (block := next(self._blocks, None)) is None:
                break
            self._block = io.BytesIO(block)
        return size


def _unpacked(file: io.BufferedReader, name: str, limit: int | None) -> Iterator[bytes]:
    """The bytes of a file, with gzip or bzip2 undone."""
    source: io.BufferedIOBase = file
    try:
        head, size = file.peek(10), 0
        if head.startswith(b"\x1f\x8b"):
            source = gzip.GzipFile(fileobj=file)
        elif head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
            source = bz2.BZ2File(file)
        stored = os.fstat(file.fileno()).st_size
        while block := source.read(_BUFFER_BYTES):
            size += len(block)
            if limit is not None and max(size, stored) > limit:
                raise LimitError(
                    f"{name}: a file of this kind may hold at most {limit:,} bytes, unpacked."
                )
            yield block
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{name}: the file is damaged or cut short: {error}.") from None


def _as_utf_8(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The same text in UTF-8. The first block that is more than ASCII tells the encoding."""
    line = 1
    for first in blocks:
        if not first.isascii() or b"\0" in first:
            break
        line += first.count(b"\n")
        yield first
    else:
        return
    following = next(blocks, b"")
    codec = _codec(first, following, name)
    try:
        for text in codecs.iterdecode(chain([first, following], blocks), codec):
            line += text.count("\n")
            yield text.encode()
    except UnicodeError as error:
        line += getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
        raise InputError(
            f"{name}, line {line}: this is not {codec} text. Save the file as UTF-8, or " + _NAME_IT
        ) from None


def _codec(block: bytes, following: bytes, name: str) -> str:
    from charset_normalizer import from_bytes

    for mark, kind in _NOT_TEXT.items():
        if block.startswith(mark):
            raise InputError(f"{name}: this is not a text file; it is {kind}.")
    candidates, rest_of_character = _WIDE if b"\0" in block else _NARROW
    sample = block + b"".join(re.findall(rest_of_character, following[:4]))
    matches = from_bytes(sample, cp_isolation=candidates, threshold=float("inf"))
    # The library ranks by how much a text looks like prose, which a table does not. These two
    # never fit by chance.
    fitting = sorted(
        (each.encoding for each in matches), key=lambda c: c not in ("utf_8", "utf_32")
    )
    if fitting[:1] == ["utf_8"]:
        return "utf-8"
    stated, notes = _decoding.get((None, []))
    if not (stated or fitting):
        raise InputError(f"{name}: this is not a text file; or else " + _NAME_IT)
    codec = stated or codecs.lookup(fitting[0]).name
    note = f"{name}: Read as {codec} text." + ("" if stated else " If it is not, " + _NAME_IT)
    if note not in notes:
        notes.append(note)
    return codec


def _similar_file(file: Path) -> str:
    try:
        advice = suggestion(file.name, (other.name for other in file.parent.iterdir()))
    except OSError:
        return ""
    return advice if advice.endswith("?") else ""
