"""smallNORB's binary matrix format, which is not MATLAB's."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.data import files
from audit.data.files import BadFileError, Stream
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
            files.check_count(self._header(path, stream)[0], labels)

    def read(self, path: Path) -> NDArray[Any]:
        return np.concatenate(list(self.blocks(path)))

    def blocks(self, path: Path) -> Iterator[NDArray[Any]]:
        """The examples, about a megabyte at a time."""
        with files.open_content(path) as stream:
            yield from self._body(stream, self._header(path, stream)[0])

    def sha256(self, path: Path) -> str:
        """The hash of the uncompressed file, which is checked on the way."""
        with files.open_content(path) as stream:
            count, header = self._header(path, stream)
            digest = hashlib.sha256(header)
            for block in self._body(stream, count):
                digest.update(block.data)
        return digest.hexdigest()

    def _header(self, path: Path, stream: Stream) -> tuple[int, bytes]:
        """The number of examples, and the bytes that were read."""
        start = stream.read(8)
        magic, dimensions = (int.from_bytes(start[n : n + 4], "little") for n in (0, 4))
        if magic != self.magic or not 1 <= dimensions <= _MOST_SIZES:
            raise BadFileError(
                wrong_file(path, f"a smallNORB matrix of {np.dtype(self.dtype).name}")
            )
        sizes = files.read_array(stream, "<i4", (max(_FEWEST_SIZES, dimensions),))
        files.check_shape(tuple(sizes[:dimensions].tolist()), self.example, MAX_EXAMPLES)
        return int(sizes[0]), start + sizes.tobytes()

    def _body(self, stream: Stream, count: int) -> Iterator[NDArray[Any]]:
        step = files.PIECE // (math.prod(self.example) * np.dtype(self.dtype).itemsize)
        for start in range(0, count, step):
            yield files.read_array(stream, self.dtype, (min(step, count - start), *self.example))
        files.expect_end(stream)


IMAGES = Matrix(_BYTES_MAGIC, "u1", (2, 96, 96))
LABELS = Matrix(_INTEGERS_MAGIC, "<i4", ())
INFO = Matrix(_INTEGERS_MAGIC, "<i4", (4,))
"""The toy, elevation, azimuth and lighting."""
