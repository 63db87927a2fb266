"""Arrays in an .npz, read as streams. `numpy.load` would allocate whatever a header asks for."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from audit.data import files
from audit.data.files import BadFileError, StoredArray, Stream
from audit.data.wrong_files import wrong_file, zip_members

SPLIT_ARRAYS = ("x_train", "y_train", "x_test", "y_test")


def array_names(path: Path) -> list[str]:
    """Raises `InputError` unless the file is an .npz."""
    with files.blaming(path):
        members = zip_members(path) or ()
        if not (names := [m.removesuffix(".npy") for m in members if m.endswith(".npy")]):
            raise BadFileError(wrong_file(path, f"an .npz with {', '.join(SPLIT_ARRAYS)}"))
    return names


@contextmanager
def open_array(path: Path, name: str) -> Iterator[StoredArray]:
    with files.blaming(f"{path}, array {name}"):
        try:
            with zipfile.ZipFile(path) as archive:
                if f"{name}.npy" not in archive.namelist():
                    raise BadFileError(f"is missing; expected {', '.join(SPLIT_ARRAYS)}")
                with archive.open(f"{name}.npy") as stream:
                    yield _read_header(stream)
        except (RuntimeError, ValueError) as error:  # encrypted, or a kind of zip that Python lacks
            raise BadFileError(f"cannot be read: {error}") from error


def _read_header(stream: Stream) -> StoredArray:
    # NumPy writes later versions only for headers of over 64 KB, or with non-Latin field names.
    if stream.read(np.lib.format.MAGIC_LEN) != np.lib.format.magic(1, 0):
        raise BadFileError("is not an array in NumPy's format 1.0")
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    except Exception as error:  # Python's own parser reads it, and fails in many ways
        raise BadFileError("has a damaged header") from error
    return StoredArray(stream, dtype, tuple(map(int, shape)), fortran_order)
