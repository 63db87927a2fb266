"""One picture, for a network that was trained on a user's images, and whether it is blank."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from audit.data.files import BadFileError
from audit.data.images.pictures import BACKGROUND, Squarer
from audit.data.images.source import Pixels
from audit.data.interface import DataIdentity
from audit.data.preparation import Preparation

_LEAST_CONTRAST = 8
"""In grey levels, once the grain is smoothed away."""
_USUAL_SHARE = 0.1


def _is_flat(pixels: Pixels) -> bool:
    """Between the margins that made it square, which lie on two opposite sides."""
    # NumPy is several times slower along an axis of three.
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    own = (planes != BACKGROUND).any(axis=0)
    rows, columns = own.any(axis=1), own.any(axis=0)
    if rows.all() or columns.all():
        planes = planes.compress(rows, axis=1).compress(columns, axis=2)
    # A 3×3 mean. Importing SciPy's would cost every worker time and memory.
    sums = np.pad(planes.astype(np.int16), ((0, 0), (1, 1), (1, 1)), "edge")
    sums = sums[:, :-2] + sums[:, 1:-1] + sums[:, 2:]
    sums = sums[..., :-2] + sums[..., 1:-1] + sums[..., 2:]
    return bool(np.ptp(sums, axis=(1, 2)).max() / 9 < _LEAST_CONTRAST)


def often_flat(images: Iterable[Pixels]) -> bool:
    """More often than a stray blank explains."""
    return bool(np.mean([_is_flat(image) for image in images]) > _USUAL_SHARE)


def prepared_picture(
    path: Path, trained_on: DataIdentity | None, image_shape: tuple[int, int, int]
) -> Pixels:
    """Of `image_shape`, and as the set's own pictures were prepared. Raises `BadFileError`."""
    side, _, channels = image_shape
    preparation = trained_on.preparation if trained_on else Preparation()
    pixels = Squarer(side, preparation.scale).read(path)
    flat_is_usual = preparation.flat
    if flat_is_usual is None:  # Unrecorded. To a colour network, a colour may be the answer.
        flat_is_usual = channels > 1 and np.ptp(pixels.mean(axis=(0, 1))) >= _LEAST_CONTRAST
    if not flat_is_usual and _is_flat(pixels):
        raise BadFileError("is blank: nothing stands out from the background")
    if pixels.shape[2] > channels:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return np.broadcast_to(pixels, image_shape)
