"""Finding and parsing MNIST's two formats: four IDX files, or Keras's mnist.npz."""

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
from audit.errors import InputError
from implementations.interface import Labels

SIDE = 28
CLASSES = 10
MAX_EXAMPLES = 500_000

IDX_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_NPZ_NAME = "mnist.npz"
_NPZ_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_FOLDERS = ("", "MNIST/raw", "raw", "FashionMNIST/raw")
_IDX_MAGIC = b"\x00\x00\x08"  # unsigned bytes; the number of dimensions follows


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8]
    """(examples, 28, 28)"""
    labels: Labels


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


def locate(directory: Path) -> tuple[Path, ...]:
    """The four IDX files in the order of `IDX_NAMES`, or else the one mnist.npz."""
    folders = [directory / folder for folder in _FOLDERS]
    missing = list(IDX_NAMES)
    for folder in folders:
        found = {name: path for name in IDX_NAMES if (path := _find_idx(folder, name))}
        if len(found) == len(IDX_NAMES):
            return tuple(found.values())
        missing = min(missing, [name for name in IDX_NAMES if name not in found], key=len)
    if archive := files.first_file([directory / _NPZ_NAME]):
        return (archive,)
    problem = "is not a directory" if not directory.is_dir() else "holds no complete MNIST data"
    raise InputError(
        f"{directory} {problem}: looked for {_NPZ_NAME}, and for {', '.join(missing)} "
        f"(also with '.idx' for '-idx', and with '.gz') there and in {', '.join(_FOLDERS[1:])}"
    )


def read_splits(paths: tuple[Path, ...]) -> tuple[Split, Split]:
    """The training and test splits from the files that `locate` found."""
    openers: list[_Opener]
    if len(paths) == 1:
        openers = [partial(_open_npz, paths[0], name) for name in _NPZ_ARRAYS]
    else:
        openers = [partial(_open_idx, path) for path in paths]
    return _read_split(*openers[:2]), _read_split(*openers[2:])


def idx_header(shape: tuple[int, ...]) -> bytes:
    return _IDX_MAGIC + struct.pack(f">B{len(shape)}I", len(shape), *shape)


def _find_idx(folder: Path, name: str) -> Path | None:
    spellings = (name, name.replace("-idx", ".idx"))
    return files.first_file(folder / (stem + end) for stem in spellings for end in ("", ".gz"))


def _read_split(open_images: _Opener, open_labels: _Opener) -> Split:
    with open_labels() as stored:
        if stored.dtype.kind not in "iu":
            raise BadFileError(f"has the type {stored.dtype}; labels must be whole numbers")
        files.check_shape(stored.shape, (), MAX_EXAMPLES)
        labels = files.checked_labels(stored.read(), CLASSES)
    with open_images() as stored:
        if stored.dtype != np.uint8:
            raise BadFileError(f"has the type {stored.dtype}; pixels must be uint8")
        files.check_shape(stored.shape, (SIDE, SIDE), MAX_EXAMPLES)
        files.check_count(stored.shape[0], len(labels))
        images = stored.read()
    # Every pipeline in the process shares them.
    images.flags.writeable = labels.flags.writeable = False
    return Split(images, labels)


@contextmanager
def _open_idx(path: Path) -> Iterator[_StoredArray]:
    with files.open_content(path) as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:3] != _IDX_MAGIC or magic[3] > 4:
            raise BadFileError("is not an IDX file of unsigned bytes")
        shape = tuple(files.read_array(stream, ">u4", (magic[3],)).tolist())
        yield _StoredArray(stream, np.dtype(np.uint8), shape)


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
