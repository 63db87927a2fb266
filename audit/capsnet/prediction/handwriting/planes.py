"""What the steps from a picture to a digit share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from audit.data.files import BadFileError

Plane = NDArray[np.float32]
Mask = NDArray[np.bool_]
Box = tuple[slice, ...]

FIELD, BOX = 28, 20
"""The sides of an MNIST image, and of the box that its digit fits."""
MARKED = 0.25
"""Of the ink's full strength: what is fainter is a stroke's blurred edge."""


class NoDigitError(BadFileError):
    """A sound picture that is not of one digit."""


def rim(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def extent(mask: Mask) -> Box:
    return ndimage.find_objects(mask.astype(np.int8))[0]


def edges_reached(mask: Mask, within: int = 1) -> int:
    """How many of the picture's four."""
    strips = (mask[:within], mask[-within:], mask[:, :within], mask[:, -within:])
    return sum(bool(strip.any()) for strip in strips)


def connected(mask: Mask) -> tuple[NDArray[Any], list[Box]]:
    """Its parts, numbered from 1, and the extent of each."""
    parts = ndimage.label(mask, np.ones((3, 3)))[0]
    return parts, ndimage.find_objects(parts)


def is_tight(marked: Mask) -> bool:
    """Whether the main mark, though the pen may have skipped, comes to all four edges."""
    side = max(marked.shape)
    marks, boxes = connected(ndimage.maximum_filter(marked, 2 * max(1, side // 30) + 1))
    whole = tuple(slice(0, length) for length in marked.shape)
    middle = marks[tuple(slice(length // 5, -(length // 5) or None) for length in marked.shape)]
    inside = np.bincount(middle.ravel(), minlength=len(boxes) + 1)[1:]
    return bool(boxes) and boxes[inside.argmax()] == whole
