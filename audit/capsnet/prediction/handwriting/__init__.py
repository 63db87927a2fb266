"""Prepares a picture of one digit as MNIST's were prepared, which began as clean ink on nothing."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from audit.capsnet.prediction.handwriting.field import in_field
from audit.capsnet.prediction.handwriting.ink import contrast, ink_of, without_soft_edge
from audit.capsnet.prediction.handwriting.marks import card_of, check_one_digit, without_specks
from audit.capsnet.prediction.handwriting.planes import BOX, MARKED, NoDigitError, Plane, extent
from audit.capsnet.prediction.handwriting.ruling import without_ruling
from audit.data.images.pictures import upright_picture

__all__ = ["NoDigitError", "as_mnist", "read_digit"]

# A photograph is read at no less than this, which leaves even a small digit its shape.
_ENOUGH_SIDE = 1500
_WORKING_SIDE = 512
_MOST_CROPS = 4
_LEAST_SIDE = 6


def read_digit(path: Path) -> NDArray[np.uint8]:
    """(28, 28, 1)."""
    with upright_picture(path, _ENOUGH_SIDE) as picture:
        decoded = picture.convert("RGBA")
    return as_mnist(decoded)[..., None]


def as_mnist(picture: Image.Image) -> NDArray[np.uint8]:
    """(28, 28) bytes, light on dark."""
    return in_field(_digit(picture))


def _digit(picture: Image.Image) -> Plane:
    """Its ink from 0 to 1, cut to its extent."""
    # Premultiplied, so that a transparent pixel has no colour.
    picture = without_soft_edge(picture.convert("RGBA")).convert("RGBa")
    for _ in range(_MOST_CROPS):
        factor = -(-max(picture.size) // _WORKING_SIDE)
        pixels = np.asarray(picture.reduce(factor), np.float32)
        distance, grain = contrast(pixels)
        ink = without_specks(ink_of(without_ruling(distance, grain), grain))
        box = extent(ink > 0)
        if max(ink[box].shape) > BOX:
            box = extent(ink > MARKED)  # A blurred edge is no part of the digit's size.
        side, card = max(ink[box].shape), card_of(ink, box)
        rows, columns = card or box
        if card:
            margin = -max(1, side // 50)
        elif factor > 1 and side < _WORKING_SIDE // 8:
            margin = side  # Look again, at more of the picture's own pixels.
        else:
            break
        corners = np.array([columns.start, rows.start, columns.stop, rows.stop])
        corners = factor * (corners + np.array([-margin, -margin, margin, margin]))
        left, top, right, bottom = corners.clip(0, picture.size * 2).tolist()
        picture = picture.crop((left, top, right, bottom))
    if side * factor < _LEAST_SIDE:
        raise NoDigitError(f"is blank, but for a speck under {_LEAST_SIDE} pixels across")
    check_one_digit(ink[box])
    return ink[box]
