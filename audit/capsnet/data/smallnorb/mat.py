"""smallNORB's binary matrix format, which is not MATLAB's."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.data import files
from audit.data.files import BadFileError, StoredArray, Stream
from audit.data.wrong_files import wrong_file

MAX_EXAMPLES = 250_000
_BYTES_MAGIC, _INTEGERS_MAGIC = 0x1E3D4C55, 0x1E3D4C54
_FEWEST_SIZES, _MOST_SIZES = 3, 4


@dataclass(frozen=True)
class Matrix:
    """One kind of file, plain or gzipped."""

    magic: int
    dtype: str
    example: tuple[int, ...]

    def check_count(self, path: Path, labels: int) -> None:
        with files.open_content(path) as stream:
            files.check_count(self._header(path, stream)[0].shape[0], labels)

    def read(self, path: Path) -> NDArray[Any]:
        with files.open_content(path) as stream:
            return self._header(path, stream)[0].read()

    def blocks(self, path: Path) -> Iterator[NDArray[Any]]:
        with files.open_content(path) as stream:
            yield from self._header(path, stream)[0].blocks()

    def sha256(self, path: Path) -> str:
        """The hash of the uncompressed file, which is checked on the way."""
        with files.open_content(path) as stream:
            stored, header = self._header(path, stream)
            digest = hashlib.sha256(header)
            for block in stored.blocks():
                digest.update(block.data)
        return digest.hexdigest()

    def _header(self, path: Path, stream: Stream) -> tuple[StoredArray, bytes]:
        """The array that follows, and the bytes that were read."""
        start = stream.read(8)
        magic, dimensions = (int.from_bytes(start[n : n + 4], "little") for n in (0, 4))
        if magic != self.magic or not 1 <= dimensions <= _MOST_SIZES:
            raise BadFileError(
                wrong_file(path, f"a smallNORB matrix of {np.dtype(self.dtype).name}")
            )
        sizes = files.read_array(stream, "<i4", (max(_FEWEST_SIZES, dimensions),))
        shape = tuple(sizes[:dimensions].tolist())
        files.check_shape(shape, self.example, MAX_EXAMPLES)
        return StoredArray(stream, np.dtype(self.dtype), shape), start + sizes.tobytes()


IMAGES = Matrix(_BYTES_MAGIC, "u1", (2, 96, 96))
LABELS = Matrix(_INTEGERS_MAGIC, "<i4", ())
INFO = Matrix(_INTEGERS_MAGIC, "<i4", (4,))
"""The toy, elevation, azimuth and lighting."""
