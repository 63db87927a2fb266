"""Prepares a picture of one digit as MNIST's were prepared.

MNIST's digits were scaled, with anti-aliasing, to fit a 20×20 box, and put in a 28×28 field with
their centre of mass in the middle. They began as clean ink on nothing, so the ink is found first:
it is whatever differs from the paper, in any colour or in opacity.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from audit.data.files import BadFileError

Plane = NDArray[np.float32]
Mask = NDArray[np.bool_]
Box = tuple[slice, ...]

FIELD, BOX = 28, 20

_WORKING_SIDE = 512
_PAPER_SAMPLES = 48
_MOST_CROPS = _MOST_SURROUNDS = 4
# Ink stands out by this many grey levels, and by this many times the paper's grain.
_LEAST_CONTRAST, _LEAST_OVER_GRAIN = 12, 6
_LEAST_SIDE = 6
_MARKED = 0.25
# A mark is a speck below this share of the largest one's ink, or farther off than this much of
# its size.
_SPECK_SHARE, _SPECK_DISTANCE = 0.04, 0.5
# In pixels of the field. A pen's line is widened to it; nearly all of MNIST's are wider.
_LEAST_STROKE = 1.6


class NoDigitError(BadFileError):
    """A sound picture that is not of one digit."""


def as_mnist(picture: Image.Image) -> NDArray[np.uint8]:
    """(28, 28) bytes, light on dark."""
    return _centred(_fitted(_widened(_digit(picture))))


def _digit(picture: Image.Image) -> Plane:
    """Its ink from 0 to 1, cut to its extent."""
    picture = picture.convert("RGBA").convert("RGBa")  # A transparent pixel has no colour.
    for _ in range(_MOST_CROPS):
        factor = -(-max(picture.size) // _WORKING_SIDE)
        pixels = np.asarray(picture.reduce(factor), np.float32)
        ink = _without_specks(_ink(pixels))
        box = _extent(ink > 0)
        if max(ink[box].shape) > BOX:
            box = _extent(ink > _MARKED)  # A blurred edge is no part of the digit's size.
        side, card = max(ink[box].shape), _card(ink, box)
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
    if _abreast(ink[box]) > 1:
        raise NoDigitError("has several marks side by side; give one digit in each picture")
    return ink[box]


def _ink(pixels: Plane) -> Plane:
    """From 0 on the paper to 1 in the strokes."""
    distance = np.abs(pixels - _paper(pixels)).max(axis=2)
    grain = float(np.median(_rim(distance)))
    smooth = ndimage.uniform_filter(distance, 2)
    if smooth.max() < max(_LEAST_CONTRAST, _LEAST_OVER_GRAIN * grain):
        raise NoDigitError("is blank: nothing stands out from the background")
    full = np.percentile(distance[distance > smooth.max() / 2], 90)
    floor = min(3 * grain + 0.5, full / 2)
    ink: Plane = ((distance - floor) / (full - floor)).clip(0, 1)
    return ink


def _paper(pixels: Plane) -> Plane:
    """Its colour everywhere: a quadratic surface, since light seldom falls evenly."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in pixels.shape[:2]), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=2)
    colour = np.median(_rim(pixels), axis=0)
    if (np.abs(_rim(pixels) - colour).max(axis=1) < 1).mean() > 0.5:
        return np.broadcast_to(colour, pixels.shape)
    steps = tuple(slice(None, None, -(-n // _PAPER_SAMPLES)) for n in x.shape)
    at, seen = terms[steps].reshape(-1, 6), pixels[steps].reshape(-1, 4)
    misfit, share = np.abs(seen - colour).max(axis=1), 0.3
    for _ in range(8):
        bare = misfit <= max(np.quantile(misfit, share), 2)
        surface = np.linalg.lstsq(at[bare], seen[bare])[0]
        misfit, share = np.abs(seen - at @ surface).max(axis=1), 0.5
    return np.asarray(terms @ surface, np.float32)


def _rim(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def _marks(ink: Plane) -> tuple[NDArray[Any], list[Box], NDArray[Any]]:
    """Numbered from 1, with each one's extent and amount of ink."""
    marks, count = ndimage.label(ink > _MARKED, np.ones((3, 3)))
    amounts = np.bincount(marks.ravel(), ink.ravel(), count + 1)[1:]
    return marks, ndimage.find_objects(marks), amounts


def _without_specks(ink: Plane) -> Plane:
    marks, boxes, amounts = _marks(ink)
    for n in np.argsort(-amounts)[:_MOST_SURROUNDS]:
        rest = amounts * (np.arange(len(boxes)) != n)
        digit_side = max(ink[boxes[rest.argmax()]].shape) if rest.any() else 0
        if digit_side > max(ink[boxes[n]].shape) / 8 and _is_surround(marks == n + 1, boxes[n]):
            amounts = rest
    main = amounts.argmax()
    reach = _SPECK_DISTANCE * max(ink[boxes[main]].shape)
    away = ndimage.distance_transform_edt(marks != main + 1)
    gaps = ndimage.minimum(away, marks, np.arange(len(boxes)) + 1)
    shares = amounts / amounts[main]
    kept = np.r_[False, (shares >= 0.5) | ((shares >= _SPECK_SHARE) & (gaps <= reach))][marks]
    # With the faint edges of the strokes.
    edge = max(1, round(max(ink[_extent(kept)].shape) / BOX))
    cleaned: Plane = ink * ndimage.maximum_filter(kept, 2 * edge + 1)
    cleaned /= cleaned.max()
    return cleaned


def _extent(mask: Mask) -> Box:
    return ndimage.find_objects(mask.astype(np.int8))[0]


def _is_surround(mark: Mask, box: Box) -> bool:
    """Whether it is a ruled frame, or something dark along a whole edge of the picture."""
    edges = (mark[0], mark[-1], mark[:, 0], mark[:, -1])
    if mark[box].mean() > 0.9:
        return any(edge.all() for edge in edges)
    return bool(mark[box].mean() < 0.3 and _is_ruled(mark[box]))


def _is_ruled(mark: Mask) -> bool:
    """Whether a straight line runs along each side of its extent, with or without ticks."""
    lines = (np.flatnonzero(mark.mean(axis=axis) > 0.9) / mark.shape[1 - axis] for axis in (0, 1))
    return all(len(places) and places[0] < 0.1 and places[-1] > 0.9 for places in lines)


def _card(ink: Plane, box: Box) -> Box | None:
    """The mark's extent if it is itself a piece of paper, such as a plot's black square."""
    side, solid = max(ink[box].shape), ink > 0.5
    # Without any ticks along its sides.
    rows, columns = (solid.sum(axis=axis) > 0.45 * side for axis in (1, 0))
    if not (rows.any() and columns.any()):
        return None
    card, inset = _extent(np.outer(rows, columns)), max(1, side // 50)
    if min(ink[card].shape) < max(BOX, side / 2) or ink[card].size < 0.8 * ink[box].size:
        return None
    return card if _rim(solid[card][inset:-inset, inset:-inset]).mean() > 0.9 else None


def _abreast(ink: Plane) -> int:
    """How many tall marks there are with clear paper between them, if wider than a digit is."""
    height, width = ink.shape
    marked = ink > _MARKED
    stretches = ndimage.find_objects(ndimage.label(marked.any(axis=0))[0])
    tall = sum(marked[:, columns].any(axis=1).mean() > 0.6 for (columns,) in stretches)
    return int(tall) if width > height else 1


def _widened(ink: Plane) -> Plane:
    strokes = np.pad(ink > 0.5, 1)
    outline = sum(np.abs(np.diff(strokes, axis=axis)).sum() for axis in (0, 1)) * np.pi / 4
    lacking = _LEAST_STROKE * max(ink.shape) / BOX - 2 * ink.sum() / outline
    if (radius := round(lacking / 2)) < 1:
        return ink
    away = ndimage.distance_transform_edt(np.pad(ink <= _MARKED, radius, constant_values=True))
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
