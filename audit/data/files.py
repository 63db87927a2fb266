"""Reading data files that may be damaged, or far larger than they say."""

import gzip
import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from audit.data.wrong_files import FETCH_AGAIN, GZIP_MAGIC
from audit.errors import InputError
from implementations.interface import Labels

Stream = IO[bytes] | io.BufferedIOBase

BUNDLED = Path(__file__).parent / "bundled"
PIECE = 1 << 20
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
        # Only the system's own errors have a `strerror`; the others are faults in the content.
        reason = getattr(error, "strerror", None) or (
            f"it is cut short or damaged ({str(error) or 'it ends too soon'}). {FETCH_AGAIN}"
        )
        raise InputError(f"{place}: cannot be read: {reason}") from error


@contextmanager
def open_content(path: Path) -> Iterator[Stream]:
    """A file's bytes, unzipped if they are gzipped, whatever the name says."""
    with blaming(path), path.open("rb") as file:
        if file.peek(2).startswith(GZIP_MAGIC):
            with gzip.GzipFile(fileobj=file) as unzipped:
                yield unzipped
        else:
            yield file


def entries(folder: Path) -> dict[str, list[Path]]:
    """What a folder holds, by name in lower case. Nothing, if there is no such folder."""
    found: dict[str, list[Path]] = {}
    with blaming(folder):
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            # macOS leaves a "._" file beside each one that it copies or zips.
            if not path.name.startswith("._"):
                found.setdefault(path.name.lower(), []).append(path)
    return found


def copies(folder: Path, names: Sequence[str]) -> list[Path]:
    """Files of these names, also in folders of these names, where Kaggle and 7-Zip put them."""

    def named(place: Path) -> list[Path]:
        held = entries(place)
        return [path for name in names for path in held.get(name, ())]

    with blaming(folder):
        outer = named(folder)
        inner = [path for place in outer for path in named(place)]
        return [path for path in (*outer, *inner) if path.is_file()]


def naming_lines(paths: Sequence[Path | str]) -> list[str]:
    """Tell the user which data is used."""
    if paths and all(Path(path).is_relative_to(BUNDLED) for path in paths):
        return ["data: the official MNIST files in the package"]
    return [f"data: {path}" for path in paths]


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


@dataclass(frozen=True)
class StoredArray:
    """An array whose header has been read, so that it can be refused before its content is."""

    stream: Stream
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool = False

    def read(self) -> NDArray[Any]:
        return np.ascontiguousarray(self._whole())

    def blocks(self) -> Iterator[NDArray[Any]]:
        """A megabyte or so each. In Fortran order rows are interleaved, so all is held at once."""
        rows = max(1, PIECE // (math.prod(self.shape[1:]) * self.dtype.itemsize))
        starts = range(0, self.shape[0], rows)
        if self.fortran_order:
            whole = self._whole()
            yield from (whole[start : start + rows] for start in starts)
            return
        for start in starts:
            shape = (min(rows, self.shape[0] - start), *self.shape[1:])
            yield read_array(self.stream, self.dtype, shape)
        _expect_end(self.stream)

    def _whole(self) -> NDArray[Any]:
        array = read_array(self.stream, self.dtype, self.shape)
        _expect_end(self.stream)
        return array.reshape(self.shape[::-1]).T if self.fortran_order else array


def read_array(stream: Stream, dtype: DTypeLike, shape: tuple[int, ...]) -> NDArray[Any]:
    """The next array in the stream. The caller has checked `shape` against its limits."""
    array = np.empty(shape, dtype)
    content = array.reshape(-1).view(np.uint8)
    for start in range(0, len(content), PIECE):
        wanted = content[start : start + PIECE]
        piece = stream.read(len(wanted))
        if len(piece) < len(wanted):
            raise BadFileError(f"is truncated. {FETCH_AGAIN}")
        wanted[:] = np.frombuffer(piece, np.uint8)
    return array


def _expect_end(stream: Stream) -> None:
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
