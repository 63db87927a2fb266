"""Parsing the files of MNIST-shaped data: IDX files, Keras's .npz, or CSV."""

import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.data import files
from audit.data.files import BadFileError, Stream
from audit.data.wrong_files import wrong_file, zip_members
from implementations.interface import Labels

SIDE = 28
CLASSES = 10
MAX_EXAMPLES = 500_000

_NPZ_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_IDX_MAGIC = b"\x00\x00\x08"  # unsigned bytes; the number of dimensions follows
_IDX_TYPES = {_IDX_MAGIC: "u1", b"\x00\x00\x0c": ">i4"}
_QMNIST_LABEL_COLUMNS = 8  # the class, then where in NIST's collection the digit comes from


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8]
    """(examples, 28, 28)"""
    labels: Labels

    def __post_init__(self) -> None:
        # Every pipeline in the process shares them.
        self.images.flags.writeable = self.labels.flags.writeable = False


@dataclass(frozen=True)
class _StoredArray:
    """An array whose header has been read, so that it can be refused before its content is."""

    stream: Stream
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool = False

    def read(self) -> NDArray[Any]:
        array = files.read_array(self.stream, self.dtype, self.shape)
        files.expect_end(self.stream)
        if self.fortran_order:
            return np.ascontiguousarray(array.reshape(self.shape[::-1]).T)
        return array


_Opener = Callable[[], AbstractContextManager[_StoredArray]]


def read_splits(paths: tuple[Path, ...]) -> tuple[Split, Split]:
    """The training and test splits from the files that `locate` found."""
    if len(paths) == 2:
        return _read_csv(paths[0]), _read_csv(paths[1])
    openers: list[_Opener]
    if len(paths) == 1:
        _check_npz(paths[0])
        openers = [partial(_open_npz, paths[0], name) for name in _NPZ_ARRAYS]
    else:
        openers = [partial(_open_idx, path) for path in paths]
    return _read_split(*openers[:2]), _read_split(*openers[2:])


def idx_header(shape: tuple[int, ...]) -> bytes:
    return _IDX_MAGIC + struct.pack(f">B{len(shape)}I", len(shape), *shape)


def _read_csv(path: Path) -> Split:
    # Only now, because pandas would cost every worker time and memory.
    from audit.data.digit_tables import read_table

    pixels, labels = read_table(path, SIDE * SIDE, CLASSES, MAX_EXAMPLES)
    return Split(pixels.reshape(-1, SIDE, SIDE), labels.astype(np.int64))


def _read_split(open_images: _Opener, open_labels: _Opener) -> Split:
    with open_labels() as stored:
        if stored.dtype.kind not in "iu":
            raise BadFileError(f"has the type {stored.dtype}; labels must be whole numbers")
        qmnist = stored.dtype == ">i4" and stored.shape[1:] == (_QMNIST_LABEL_COLUMNS,)
        files.check_shape(stored.shape, stored.shape[1:] if qmnist else (), MAX_EXAMPLES)
        labels = files.checked_labels(stored.read()[:, 0] if qmnist else stored.read(), CLASSES)
    with open_images() as stored:
        if stored.dtype != np.uint8:
            raise BadFileError(f"has the type {stored.dtype}; pixels must be uint8")
        files.check_shape(stored.shape, (SIDE, SIDE), MAX_EXAMPLES)
        files.check_count(stored.shape[0], len(labels))
        images = stored.read()
    return Split(images, labels)


@contextmanager
def _open_idx(path: Path) -> Iterator[_StoredArray]:
    with files.open_content(path) as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:3] not in _IDX_TYPES or magic[3] > 4:
            raise BadFileError(wrong_file(path, "an IDX file of whole numbers"))
        shape = tuple(files.read_array(stream, ">u4", (magic[3],)).tolist())
        yield _StoredArray(stream, np.dtype(_IDX_TYPES[magic[:3]]), shape)


def _check_npz(path: Path) -> None:
    with files.blaming(path):
        if not any(name.endswith(".npy") for name in zip_members(path) or ()):
            raise BadFileError(wrong_file(path, f"an .npz with {', '.join(_NPZ_ARRAYS)}"))


@contextmanager
def _open_npz(path: Path, name: str) -> Iterator[_StoredArray]:
    # Not numpy.load, which allocates whatever a header asks for.
    with files.blaming(f"{path}, array {name}"):
        try:
            with zipfile.ZipFile(path) as archive:
                if f"{name}.npy" not in archive.namelist():
                    raise BadFileError(f"is missing; expected {', '.join(_NPZ_ARRAYS)}")
                with archive.open(f"{name}.npy") as stream:
                    yield _read_npy_header(stream)
        except (RuntimeError, ValueError) as error:  # encrypted, or a kind of zip that Python lacks
            raise BadFileError(f"cannot be read: {error}") from error


def _read_npy_header(stream: Stream) -> _StoredArray:
    # NumPy writes later versions only for headers of over 64 KB, or with non-Latin field names.
    if stream.read(np.lib.format.MAGIC_LEN) != np.lib.format.magic(1, 0):
        raise BadFileError("is not an array in NumPy's format 1.0")
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    except Exception as error:  # Python's own parser reads it, and fails in many ways
        raise BadFileError("has a damaged header") from error
    return _StoredArray(stream, dtype, tuple(map(int, shape)), fortran_order)
