"""A split resized to 64×64, kept once in the cache, from which every worker reads what it needs.

Resizing is linear, so it may come before standardising, and one copy serves every setting. Its
weights are sixteenths, so the copy holds 16 times each pixel, exactly, in 16 bits.
"""

import math
import os
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from audit.atomic import remove_drafts, replacing
from audit.capsnet.data.smallnorb import mat
from audit.capsnet.data.smallnorb.source import SplitFiles
from audit.data.cache import cache_directory, cache_lock, remembered_hash
from audit.data.sampling import Indices
from audit.errors import InputError
from audit.schema import Frozen, content_hash

SIDE = 64
CAMERAS = 2
SCALE = 16
_DTYPE = "<u2"
_FOLDER = "smallnorb-resized-1"  # a new layout takes a new number


class CameraStatistics(Frozen):
    """Stored beside the copy. The statistics are each camera's, from before resizing."""

    seal: str
    mean: tuple[float, float]
    deviation: tuple[float, float]


class Resized:
    """Not memory-mapped, since an epoch would then add the whole split to a worker's size."""

    def __init__(self, path: Path, statistics: CameraStatistics) -> None:
        self.statistics = statistics
        # Held open, so that emptying the cache does not stop a trial.
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)

    def pixels(self, examples: Indices) -> NDArray[np.uint16]:
        """(examples, cameras, 64, 64), times `SCALE`."""
        size = CAMERAS * SIDE * SIDE * np.dtype(_DTYPE).itemsize
        rows = b"".join(os.pread(self._file, size, n * size) for n in examples.tolist())
        return np.frombuffer(rows, _DTYPE).reshape(len(examples), CAMERAS, SIDE, SIDE)


def open_resized(split: SplitFiles) -> Resized:
    """Builds the copy first if it is absent or damaged."""
    path = cache_directory() / _FOLDER / f"{split.images_sha256}.pixels"
    statistics = _intact_statistics(path)
    if statistics is None:
        with cache_lock(path.stem):
            statistics = _intact_statistics(path) or _build(split.images, path)
    return Resized(path, statistics)


def _intact_statistics(path: Path) -> CameraStatistics | None:
    with suppress(OSError, InputError, ValidationError):
        statistics = CameraStatistics.model_validate_json(path.with_suffix(".json").read_bytes())
        if statistics.seal == _seal(remembered_hash(path), statistics.mean, statistics.deviation):
            return statistics
    return None


def _seal(pixels_sha256: str, *moments: tuple[float, float]) -> str:
    """One hash of the pixels and the statistics, so that damage to either shows."""
    return content_hash([pixels_sha256, *moments])


def _build(images: Path, path: Path) -> CameraStatistics:
    remove_drafts(path)
    histograms = np.zeros((CAMERAS, 256), np.int64)
    with replacing(path) as file:
        for block in mat.IMAGES.blocks(images):
            for camera, histogram in enumerate(histograms):
                histogram += np.bincount(block[:, camera].ravel(), minlength=256)
            file.write(_resize(block).astype(_DTYPE, copy=False).tobytes())
    mean, deviation = zip(*map(_moments, histograms), strict=True)
    seal = _seal(remembered_hash(path), mean, deviation)
    statistics = CameraStatistics(seal=seal, mean=mean, deviation=deviation)
    with replacing(path.with_suffix(".json")) as file:
        file.write(statistics.model_dump_json().encode())
    return statistics


def _moments(histogram: NDArray[np.int64]) -> tuple[float, float]:
    """The mean and standard deviation, from exact sums, so that all machines agree."""
    count, total, squares = (int(histogram @ np.arange(256) ** power) for power in range(3))
    return total / count, math.sqrt(count * squares - total**2) / count


def _resize(block: NDArray[np.uint8]) -> NDArray[Any]:
    """96 to 64, bilinear with half-pixel centres: pixels a, b, c give 3a + b and b + 3c."""
    pixels: NDArray[Any] = block.astype(np.uint16)
    for _ in ("rows", "columns"):
        first, middle, last = (pixels[:, :, start::3] for start in range(3))
        pairs = np.stack([3 * first + middle, middle + 3 * last], axis=3)
        pixels = pairs.reshape(len(block), CAMERAS, SIDE, -1).swapaxes(2, 3)
    return pixels
