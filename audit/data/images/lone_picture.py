"""One picture, for a network that was trained on a user's images."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from audit.data.files import BadFileError
from audit.data.images.pictures import BACKGROUND, Squarer
from audit.data.images.source import Pixels
from audit.data.interface import DataIdentity
from audit.data.preparation import PixelScale

# In grey levels, once the grain is smoothed away.
_LEAST_CONTRAST = 8


def prepared_picture(
    path: Path, trained_on: DataIdentity | None, image_shape: tuple[int, int, int]
) -> Pixels:
    """Of `image_shape`, and as the set's own pictures were prepared. Raises `BadFileError`."""
    side, _, channels = image_shape
    pixels = Squarer(side, trained_on.preparation.scale if trained_on else PixelScale()).read(path)
    if _is_blank(pixels):
        raise BadFileError("is blank: nothing stands out from the background")
    if pixels.shape[2] > channels:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return np.broadcast_to(pixels, image_shape)


def _is_blank(pixels: Pixels) -> bool:
    """Between the margins that made it square, which lie on two opposite sides."""
    own = (pixels != BACKGROUND).any(axis=2)
    rows, columns = own.any(axis=1), own.any(axis=0)
    if rows.all() or columns.all():
        pixels = pixels[rows][:, columns]
    smooth = ndimage.uniform_filter(pixels.astype(np.float32), (3, 3, 1))
    return bool(np.ptp(smooth, axis=(0, 1)).max() < _LEAST_CONTRAST)
