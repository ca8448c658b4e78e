"""Write a file so that it appears whole or not at all, and never in the place of an input."""

import bz2
import gzip
import io
import os
import shutil
import stat
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, Literal

from cpmlc.errors import CpmlcError, InputError

STANDARD_OUTPUT = Path("/dev/stdout")
# An output that is a folder gets this one file.
FOLDER_PART = "part.0.parquet"

_planned: ContextVar[dict[Hashable, Path]] = ContextVar("planned outputs")


@contextmanager
def planned_outputs(paths: Iterable[Path]) -> Iterator[None]:
    """Meanwhile, `refuse_if_output` keeps these files from being opened as inputs.

    Every reader calls it, so it does not matter how an input came to be named.

    Raises
    ------
    InputError
        An output has no folder, or is the same file as another.
    """
    planned: dict[Hashable, Path] = {}
    for path in paths:
        if path != STANDARD_OUTPUT:
            _require_folder(path)  # Say so before the work, which may be long.
        identity = _identity(path / FOLDER_PART if path.is_dir() else path)
        if identity in planned or (path == STANDARD_OUTPUT and path in planned.values()):
            raise InputError(_loss(path, "another output"))
        planned[identity or object()] = path
    token = _planned.set(planned)
    try:
        yield
    finally:
        _planned.reset(token)


def refuse_if_output(path: str | os.PathLike[str]) -> None:
    """Refuse to read a file that one of the `planned_outputs` would replace."""
    exists = os.path.isfile(path)  # noqa: PTH113 (never raises)
    if exists and (output := _planned.get({}).get(_identity(Path(path)))):
        # Readers that try one format after another take an InputError for the wrong format.
        raise CpmlcError(_loss(output, "an input"))


def _identity(path: Path) -> Hashable | None:
    """What all names of a file share, links too. A pipe or a device cannot be lost: None."""
    try:
        found = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


def _loss(output: Path, other: str) -> str:
    name = "Standard output" if output == STANDARD_OUTPUT else output
    return f"{name} is also {other}, which would be lost. Choose another name."


def _require_folder(path: Path) -> None:
    if not path.exists() and not Path(os.path.realpath(path)).parent.is_dir():
        raise InputError(f"{path}: cannot be written: there is no folder {str(path.parent)!r}.")


@contextmanager
def whole_file(path: str | os.PathLike[str], mode: Literal["w", "wb"] = "w") -> Iterator[IO[Any]]:
    """Open a file for writing, and put it in place only when the block ends without an error.

    Until then an earlier file of that name stays as it was. Text is UTF-8, with line ends as they
    are written. A name that ends in ``.gz`` or ``.bz2`` is compressed.

    Raises
    ------
    InputError
        The file cannot be written, for example because the disk is full.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file to write, got {type(path).__name__}.")
    try:
        with _replacing(Path(path)) as file, ExitStack() as layers:
            stream: Any = file
            suffix = Path(path).suffix.lower()
            if suffix == ".gz":
                # Without a name and a time, equal content gives equal bytes.
                stream = layers.enter_context(gzip.GzipFile("", "wb", 4, file, mtime=0))
            elif suffix == ".bz2":
                stream = layers.enter_context(bz2.BZ2File(file, "wb"))
            if mode == "w":
                stream = layers.enter_context(io.TextIOWrapper(stream, "utf-8", newline=""))
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from None


class _StandardOutput(io.RawIOBase):
    """The bytes of `sys.stdout`, which a writer may close without closing that."""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        written = sys.stdout.buffer.write(data)
        sys.stdout.flush()
        return written


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if path == STANDARD_OUTPUT:  # Opened by name, a file behind it would be replaced or emptied.
        with io.BufferedWriter(_StandardOutput()) as file:
            yield file
        return
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("wb") as file:
            yield file
        return
    _require_folder(path)
    target = path.resolve()
    if target.exists() and not os.access(target, os.W_OK):
        raise InputError(f"{path}: cannot be written: the file is read-only.")
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.part")
    try:
        with draft.open("xb") as owner:
            # The writer may close its own handle; this one stays open to flush to the disk.
            with open(owner.fileno(), "wb", closefd=False) as file:
                yield file
            os.fsync(owner.fileno())
        with suppress(OSError):
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
