"""Whether a picture shows nothing, and whether that is usual in a set."""

from collections.abc import Iterable

import numpy as np

from audit.data.images.pictures import BACKGROUND
from audit.data.images.source import Pixels

LEAST_CONTRAST = 8
"""In grey levels, once the grain is smoothed away."""
_USUAL_SHARE = 0.1


def is_flat(pixels: Pixels) -> bool:
    """Between the margins that made it square, which lie on two opposite sides."""
    own = (pixels != BACKGROUND).any(axis=2)
    rows, columns = own.any(axis=1), own.any(axis=0)
    if rows.all() or columns.all():
        pixels = pixels[rows][:, columns]
    # A 3×3 mean. Importing SciPy's would cost every worker time and memory.
    sums = np.pad(pixels.astype(np.int32), ((1, 1), (1, 1), (0, 0)), "edge")
    sums = sums[:-2] + sums[1:-1] + sums[2:]
    sums = sums[:, :-2] + sums[:, 1:-1] + sums[:, 2:]
    return bool(np.ptp(sums, axis=(0, 1)).max() / 9 < LEAST_CONTRAST)


def often_flat(images: Iterable[Pixels]) -> bool:
    """More often than a stray blank explains."""
    return bool(np.mean([is_flat(image) for image in images]) > _USUAL_SHARE)
