"""Open a text file however it was saved: compressed, in any common encoding, with any line ends."""

import bz2
import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from cpmlc.errors import InputError, LimitError, suggestion
from cpmlc.files.output import refuse_if_output

MAX_TEXT_BYTES = 1_000_000_000

FilePath = str | os.PathLike[str]

_COMPRESSED = (".gz", ".gzip", ".bz2")
_BUFFER_BYTES = 1 << 16
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\xfd7zXZ": "compressed with xz (gzip and bzip2 are read)",
    b"\x28\xb5\x2f\xfd": "compressed with zstd (gzip and bzip2 are read)",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file (save it as .xlsx or .csv)",
    b"\x80\x04\x95": "a pickle, which is never loaded",
    b"\x80\x05\x95": "a pickle, which is never loaded",
}


def read_text(path: FilePath) -> str:
    """The whole of a text file, as `open_text` reads it."""
    with open_text(path) as stream:
        return stream.read()


@contextmanager
def open_text(path: FilePath, limit: int | None = MAX_TEXT_BYTES) -> Iterator[TextIO]:
    """Open a text file for reading; every line ends in ``\\n``.

    gzip, bzip2, UTF-16 and a byte-order mark are known by content. Bytes that are not UTF-8 are
    read as Windows-1252. ``limit`` bounds the unpacked size; a reader that streams passes None.

    Raises
    ------
    InputError
        The file is absent, unreadable, damaged, too large or not text; also while it is read.
    """
    with open_file(path) as file, unpacked(file, path, limit) as data:
        yield decoded(data, path)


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


@contextmanager
def unpacked(
    file: io.BufferedReader, path: FilePath, limit: int | None = None
) -> Iterator[io.BufferedReader]:
    """The bytes of an open file, with gzip or bzip2 undone."""
    if limit is not None and os.fstat(file.fileno()).st_size > limit:
        raise _too_large(path, limit)
    head = file.peek(10)
    with ExitStack() as stack:
        source: Any = file
        if head.startswith(b"\x1f\x8b"):
            source = stack.enter_context(gzip.GzipFile(fileobj=file))
        elif head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
            source = stack.enter_context(bz2.BZ2File(file))
        yield io.BufferedReader(_GuardedBytes(source, path, limit), _BUFFER_BYTES)


def decoded(data: io.BufferedReader, path: FilePath) -> TextIO:
    """Unpacked bytes as text."""
    head = data.peek(_BUFFER_BYTES)
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return io.TextIOWrapper(data, encoding, errors="replace")
    for mark, kind in _NOT_TEXT.items():
        if head.startswith(mark):
            raise InputError(f"{path}: this is not a text file; it is {kind}.")
    if b"\0" not in head:
        return io.TextIOWrapper(data, "utf-8-sig", errors="cpmlc.windows")
    # UTF-16 without a mark: Latin letters have a zero in every other byte, and only there.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 100:
        return io.TextIOWrapper(data, "utf-16-le" if odd > even else "utf-16-be", errors="replace")
    raise InputError(f"{path}: this is not a text file; it holds zero bytes.")


def format_suffix(path: FilePath) -> str:
    """The suffix that names a file's format, in lower case: ``.csv`` for ``a.CSV.gz``."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSED else name.suffix


class _GuardedBytes(io.RawIOBase):
    """Turns failures of reading into our errors at their source, and counts the bytes."""

    def __init__(self, source: BinaryIO, path: FilePath, limit: int | None) -> None:
        self._source, self._path, self._limit = source, path, limit
        self._count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._source.read(len(buffer))
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{self._path}: the file is damaged or cut short: {error}.") from None
        self._count += len(data)
        if self._limit is not None and self._count > self._limit:
            raise _too_large(self._path, self._limit)
        buffer[: len(data)] = data
        return len(data)


def _too_large(path: FilePath, limit: int) -> LimitError:
    return LimitError(f"{path}: a file of this kind may hold at most {limit:,} bytes, unpacked.")


def _similar_file(file: Path) -> str:
    try:
        advice = suggestion(file.name, (other.name for other in file.parent.iterdir()))
    except OSError:
        return ""
    return advice if advice.endswith("?") else ""


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    # Deciding byte by byte needs no pass over a file whose first accent comes late.
    error = cast(UnicodeDecodeError, error)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("cpmlc.windows", _as_windows_1252)
