"""Write a file so that it appears whole or not at all."""

import bz2
import gzip
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

from cpmlc.errors import InputError
from cpmlc.files.text import FilePath


@contextmanager
def whole_file(path: FilePath, mode: Literal["w", "wb"] = "w") -> Iterator[IO[Any]]:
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


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("wb") as file:
            yield file
        return
    target = path.resolve()
    if not target.parent.is_dir():
        raise InputError(f"{path}: cannot be written: there is no folder {str(path.parent)!r}.")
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
