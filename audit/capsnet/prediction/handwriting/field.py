"""From a digit's ink to an image like MNIST's.

MNIST's digits were scaled, with anti-aliasing, to fit a 20×20 box, and put in a 28×28 field with
their centre of mass in the middle.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from audit.capsnet.prediction.handwriting.planes import BOX, FIELD, MARKED, Plane

# In pixels of the field. A pen's line is widened to it; nearly all of MNIST's are wider.
_LEAST_STROKE = 1.6


def in_field(ink: Plane) -> NDArray[np.uint8]:
    return _centred(_fitted(_widened(ink)))


def _widened(ink: Plane) -> Plane:
    strokes = np.pad(ink > 0.5, 1)
    outline = sum(np.abs(np.diff(strokes, axis=axis)).sum() for axis in (0, 1)) * np.pi / 4
    lacking = _LEAST_STROKE * max(ink.shape) / BOX - 2 * ink.sum() / outline
    if (radius := round(lacking / 2)) < 1:
        return ink
    away = ndimage.distance_transform_edt(np.pad(ink <= MARKED, radius, constant_values=True))
    return np.asarray(away <= radius, np.float32)


def _fitted(ink: Plane) -> Plane:
    scale = BOX / max(ink.shape)
    height, width = (max(1, round(side * scale)) for side in ink.shape)
    resized = Image.fromarray(ink.astype(np.float32)).resize(
        (width, height), Image.Resampling.LANCZOS
    )
    fitted = np.asarray(resized).clip(0, 1)
    return np.asarray(fitted / fitted.max())


def _centred(digit: Plane) -> NDArray[np.uint8]:
    """By whole pixels. MNIST's centres of mass lie within half a pixel of (14, 14)."""
    field = np.zeros((FIELD, FIELD), np.uint8)
    corner = np.rint(FIELD / 2 - np.array(ndimage.center_of_mass(digit)))
    top, left = corner.clip(0, FIELD - np.array(digit.shape)).astype(int)
    field[top : top + digit.shape[0], left : left + digit.shape[1]] = np.rint(255 * digit)
    return field
