"""One picture, for a network that was trained on a user's images."""

from pathlib import Path

import numpy as np
from PIL import Image

from audit.data.images.pictures import Squarer
from audit.data.images.source import Pixels
from audit.data.interface import DataIdentity
from audit.data.preparation import PixelScale


def prepared_picture(
    path: Path, trained_on: DataIdentity | None, image_shape: tuple[int, int, int]
) -> Pixels:
    """Of `image_shape`, and as the set's own pictures were prepared. Raises `BadFileError`."""
    side, _, channels = image_shape
    pixels = Squarer(side, trained_on.preparation.scale if trained_on else PixelScale()).read(path)
    if pixels.shape[2] > channels:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return np.broadcast_to(pixels, image_shape)
