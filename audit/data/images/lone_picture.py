"""One picture, for a network that was trained on a user's images."""

from pathlib import Path

import numpy as np
from PIL import Image

from audit.data.files import BadFileError
from audit.data.images.flatness import LEAST_CONTRAST, is_flat
from audit.data.images.pictures import Squarer
from audit.data.images.source import Pixels
from audit.data.interface import DataIdentity
from audit.data.preparation import Preparation


def prepared_picture(
    path: Path, trained_on: DataIdentity | None, image_shape: tuple[int, int, int]
) -> Pixels:
    """Of `image_shape`, and as the set's own pictures were prepared. Raises `BadFileError`."""
    side, _, channels = image_shape
    preparation = trained_on.preparation if trained_on else Preparation()
    pixels = Squarer(side, preparation.scale).read(path)
    flat_is_usual = preparation.flat
    if flat_is_usual is None:  # Unrecorded. To a colour network, a colour may be the answer.
        flat_is_usual = channels > 1 and np.ptp(pixels.mean(axis=(0, 1))) >= LEAST_CONTRAST
    if not flat_is_usual and is_flat(pixels):
        raise BadFileError("is blank: nothing stands out from the background")
    if pixels.shape[2] > channels:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return np.broadcast_to(pixels, image_shape)
