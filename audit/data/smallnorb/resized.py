"""A split resized to 64×64, kept once in the cache and memory-mapped by every worker.

Resizing is linear, so it may come before standardising, and one copy serves every setting. Its
weights are sixteenths, so the copy holds 16 times each pixel, exactly, in 16 bits.
"""

import hashlib
import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from audit.atomic import DRAFT_SUFFIX, replacing
from audit.data.cache import cache_directory, cache_lock, remembered_hash
from audit.data.smallnorb import mat
from audit.data.smallnorb.source import SplitFiles
from audit.errors import InputError
from audit.schema import Frozen, content_hash

SIDE = 64
CAMERAS = 2
SCALE = 16
_DTYPE = "<u2"
_FOLDER = "smallnorb-resized-1"  # a new layout takes a new number


class Summary(Frozen):
    """Stored beside the copy. The statistics are each camera's, from before resizing."""

    seal: str
    mean: tuple[float, float]
    deviation: tuple[float, float]


@dataclass(frozen=True)
class Resized:
    pixels: NDArray[np.uint16]
    """(examples, cameras, 64, 64), times `SCALE`."""
    summary: Summary


def open_resized(split: SplitFiles) -> Resized:
    """Builds the copy first if it is absent or damaged."""
    path = cache_directory() / _FOLDER / f"{split.images_sha256}.pixels"
    summary = _intact_summary(path)
    if summary is None:
        with cache_lock(path.stem):
            summary = _intact_summary(path) or _build(split.images, path)
    shape = (len(split.labels), CAMERAS, SIDE, SIDE)
    return Resized(np.asarray(np.memmap(path, _DTYPE, "r", shape=shape)), summary)


def _intact_summary(path: Path) -> Summary | None:
    with suppress(OSError, InputError, ValidationError):
        summary = Summary.model_validate_json(path.with_suffix(".json").read_bytes())
        if summary.seal == _seal(remembered_hash(path, _sha256), summary.mean, summary.deviation):
            return summary
    return None


def _seal(pixels_sha256: str, *statistics: tuple[float, float]) -> str:
    """One hash of the pixels and the statistics, so that damage to either shows."""
    return content_hash([pixels_sha256, *statistics])


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _build(images: Path, path: Path) -> Summary:
    for abandoned in path.parent.glob(f".{path.stem}.*{DRAFT_SUFFIX}"):
        abandoned.unlink()
    histograms = np.zeros((CAMERAS, 256), np.int64)
    with replacing(path) as file:
        for block in mat.IMAGES.blocks(images):
            for camera, histogram in enumerate(histograms):
                histogram += np.bincount(block[:, camera].ravel(), minlength=256)
            file.write(_resize(block).astype(_DTYPE, copy=False).tobytes())
    mean, deviation = zip(*map(_moments, histograms), strict=True)
    seal = _seal(remembered_hash(path, _sha256), mean, deviation)
    summary = Summary(seal=seal, mean=mean, deviation=deviation)
    with replacing(path.with_suffix(".json")) as file:
        file.write(summary.model_dump_json().encode())
    return summary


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
