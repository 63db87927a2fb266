"""Reading data files that may be damaged, or far larger than they say."""

import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from audit.errors import InputError
from implementations.interface import Labels

Stream = IO[bytes] | io.BufferedIOBase

PIECE = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


class BadFileError(Exception):
    """What is wrong with a file; `blaming` adds which file it is."""


@contextmanager
def blaming(place: Path | str) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        raise InputError(f"{place}: {error}") from error
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or str(error) or "it ends too soon"
        raise InputError(f"{place}: cannot be read: {reason}") from error


@contextmanager
def open_content(path: Path) -> Iterator[Stream]:
    """A file's bytes, unzipped if they are gzipped, whatever the name says."""
    with blaming(path), path.open("rb") as file:
        if file.peek(2).startswith(_GZIP_MAGIC):
            with gzip.GzipFile(fileobj=file) as unzipped:
                yield unzipped
        else:
            yield file


def first_file(candidates: Iterable[Path]) -> Path | None:
    for path in candidates:
        with blaming(path):
            if path.is_file():
                return path
    return None


class Stamp(NamedTuple):
    """Differs whenever a file has changed."""

    path: str
    size: int
    modified: int
    changed: int


def file_stamp(path: Path) -> Stamp:
    with blaming(path):
        status = path.stat()
    return Stamp(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def read_array(stream: Stream, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """The next array in the stream. The caller has checked `shape` against its limits."""
    array = np.empty(shape, dtype)
    content = array.reshape(-1).view(np.uint8)
    for start in range(0, len(content), PIECE):
        wanted = content[start : start + PIECE]
        piece = stream.read(len(wanted))
        if len(piece) < len(wanted):
            raise BadFileError("is truncated")
        wanted[:] = np.frombuffer(piece, np.uint8)
    return array


def expect_end(stream: Stream) -> None:
    # One byte is enough to tell, so surplus data is never unzipped.
    if stream.read(1):
        raise BadFileError("holds more data than its header declares")


def check_shape(shape: tuple[int, ...], example: tuple[int, ...], limit: int) -> None:
    """Require 1 to `limit` examples, each of the shape `example`."""
    if not shape or shape[1:] != example:
        found, expected = (" × ".join(map(str, sizes)) for sizes in (shape, ("N", *example)))
        raise BadFileError(f"has the shape {found or 'of one number'}; expected {expected}")
    if not 1 <= shape[0] <= limit:
        raise BadFileError(f"declares {shape[0]:,} examples; from 1 to {limit:,} are allowed")


def check_count(examples: int, labels: int) -> None:
    if examples != labels:
        raise BadFileError(f"declares {examples:,} examples, but there are {labels:,} labels")


def checked_labels(values: NDArray[Any], classes: int) -> Labels:
    if len(wrong := np.flatnonzero((values < 0) | (values >= classes))):
        raise BadFileError(
            f"example {wrong[0]:,} has the label {values[wrong[0]]}; expected 0 to {classes - 1}"
        )
    return values.astype(np.int64)
