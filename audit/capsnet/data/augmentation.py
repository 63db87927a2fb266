"""MNIST's four augmentation steps, on float32 images (n, side, side).

Each follows either the authors' code or the prose of Byerly et al., whom the paper cites.
Lengths are given for MNIST's 28 pixels, and grow in proportion to the side.
"""

import math
from dataclasses import dataclass, fields
from functools import cache
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from audit.data.sampling import Indices
from implementations.randomness import random_stream

Images = NDArray[np.float32]
Variant = Literal["code", "byerly"]

_MAX_DEGREES = 30
_SQUEEZED_SHARE = 7 / 28
_ERASED_SHARE = 4 / 28
_LANCZOS_LOBES = 3


@dataclass(frozen=True)
class Draws:
    """Two draws (n, 2) of each kind for every image. The normal ones are not yet clipped."""

    rotate_normal: NDArray[np.float64]
    shift_normal: NDArray[np.float64]
    shift_uniform: NDArray[np.float64]
    squeeze_normal: NDArray[np.float64]
    erase_uniform: NDArray[np.float64]

    @classmethod
    def for_epoch(cls, seed: int, epoch: int, examples: int) -> Self:
        shape = (examples, 2)
        shifts = random_stream(seed, "shift", epoch)
        return cls(
            rotate_normal=random_stream(seed, "rotate", epoch).normal(0, 0.33, shape),
            shift_normal=shifts.normal(0, 0.33, shape),
            shift_uniform=shifts.random(shape),
            squeeze_normal=random_stream(seed, "squeeze", epoch).normal(0, 0.33, shape),
            erase_uniform=random_stream(seed, "erase", epoch).random(shape),
        )

    def take(self, examples: Indices) -> Self:
        return type(self)(*(getattr(self, field.name)[examples] for field in fields(self)))


class Augmentation:
    """Of one epoch. An example's draws do not depend on its place in the order."""

    def __init__(self, variant: Variant, seed: int, epoch: int, examples: int) -> None:
        self._variant, self._draws = variant, Draws.for_epoch(seed, epoch, examples)

    def __call__(self, images: Images, examples: Indices) -> Images:
        return augment_channels(images, self._draws.take(examples), self._variant)


def augment(images: Images, draws: Draws, variant: Variant, channels: int = 1) -> Images:
    """An image's channels follow one another, each with the same draws."""
    moved = shift(rotate(images, draws, variant), draws, variant, channels)
    return erase(squeeze(moved, draws, variant), draws, variant)


def augment_channels(images: Images, draws: Draws, variant: Variant) -> Images:
    """For images (n, side, side, channels)."""
    count, side, _, channels = images.shape
    planes = images.transpose(0, 3, 1, 2).reshape(-1, side, side)
    planes = augment(planes, draws.take(np.arange(count).repeat(channels)), variant, channels)
    return np.ascontiguousarray(planes.reshape(count, channels, side, side).transpose(0, 2, 3, 1))


def rotate(images: Images, draws: Draws, variant: Variant) -> Images:
    """Turn half of the images by up to 30°, which the code cuts to whole degrees."""
    size, skip = _clipped(draws.rotate_normal).T
    degrees = np.trunc(_MAX_DEGREES * size) if variant == "code" else _MAX_DEGREES * size
    turned = (skip <= 0) & (degrees != 0)
    result = images.copy()
    result[turned] = rotated(images[turned], degrees[turned])
    return result


def shift(images: Images, draws: Draws, variant: Variant, channels: int = 1) -> Images:
    """Move each digit within its blank margins."""

    def inked(axis: int) -> NDArray[np.bool_]:
        lines = images.sum(axis=axis).reshape(-1, channels, images.shape[1])
        return np.repeat(lines.sum(axis=1) > 0, channels, axis=0)

    sizes = np.abs(_clipped(draws.shift_normal))
    backwards = draws.shift_uniform < 0.5
    # Both distances are measured before either move, and the code crosses its two uniform draws.
    columns = _shift_distance(inked(1), sizes[:, 0], backwards[:, 1], variant)
    rows = _shift_distance(inked(2), sizes[:, 1], backwards[:, 0], variant)
    moved = _roll_rows(images.transpose(0, 2, 1), columns)
    return _roll_rows(moved.transpose(0, 2, 1), rows)


def squeeze(images: Images, draws: Draws, variant: Variant) -> Images:
    """Narrow each image by up to 7 pixels."""
    size, nudge = np.abs(_clipped(draws.squeeze_normal)).T
    most = _most_squeezed(images.shape[1])
    if variant == "code":
        lost, offset = np.floor(most * size) + 1, np.floor(2 * nudge)
    else:
        lost, offset = np.rint(most * size), np.zeros_like(nudge)
    matrices = _squeeze_matrices(images.shape[1])[lost.astype(np.int64), offset.astype(np.int64)]
    squeezed: Images = np.ascontiguousarray(images) @ matrices
    return squeezed


def erase(images: Images, draws: Draws, variant: Variant) -> Images:
    """Blank a 4×4 square."""
    erased = margin = round(images.shape[1] * _ERASED_SHARE)
    places = images.shape[1] - 2 * margin - (1 if variant == "code" else erased - 1)
    corners = np.floor(places * draws.erase_uniform).astype(np.int64) + margin
    rows, columns = corners.T[..., None] + np.arange(erased)
    result = images.copy()
    result[np.arange(len(images))[:, None, None], rows[:, :, None], columns[:, None, :]] = 0
    return result


def rotated(images: Images, degrees: NDArray[np.float64]) -> Images:
    """Each image turned anticlockwise about pixel (14, 14): bilinear, and zero outside."""
    angles = np.radians(degrees)[:, None]
    width = images.shape[1]
    steps = np.arange(width, dtype=np.float64) - width // 2
    sines, cosines = np.sin(angles) * steps, np.cos(angles) * steps
    # With this much zero around the image, no angle reads outside the array.
    border = math.ceil(width * (math.sqrt(2) - 1) / 2) + 2
    side, centre = width + 2 * border, width // 2 + border
    padded = np.zeros((len(images), side, side), np.float32)
    padded[:, border:-border, border:-border] = images
    top, down = _whole_and_fraction((centre + cosines)[:, :, None] + sines[:, None, :])
    left, across = _whole_and_fraction((centre - sines)[:, :, None] + cosines[:, None, :])
    corner = (np.arange(len(images))[:, None, None] * side + top) * side + left
    pixels = padded.reshape(-1)
    upper = _blend(pixels.take(corner), pixels[1:].take(corner), across)
    lower = _blend(pixels[side:].take(corner), pixels[side + 1 :].take(corner), across)
    return _blend(upper, lower, down)


def _clipped(normal: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.clip(normal, -0.9999, 0.9999)


def _whole_and_fraction(positive: NDArray[np.float64]) -> tuple[Indices, Images]:
    whole = np.floor(positive)
    return whole.astype(np.int64), (positive - whole).astype(np.float32)


def _blend(start: Images, end: Images, share: Images) -> Images:
    return start + (end - start) * share


def _shift_distance(
    inked: NDArray[np.bool_],
    size: NDArray[np.float64],
    backwards: NDArray[np.bool_],
    variant: Variant,
) -> Indices:
    before, after = inked.argmax(axis=1), inked[:, ::-1].argmax(axis=1)
    if variant == "code":
        distance = np.floor(size * np.where(backwards, -before, after + 1))
    else:
        distance = np.trunc(size * np.where(backwards, -before, after))
    return np.asarray(distance, np.int64)


def _roll_rows(images: Images, distance: Indices) -> Images:
    """Only blank rows wrap round, since a shift stays within the margins."""
    sources = (np.arange(images.shape[1]) - distance[:, None]) % images.shape[1]
    rolled: Images = images[np.arange(len(images))[:, None], sources]
    return rolled


def _most_squeezed(side: int) -> int:
    return round(side * _SQUEEZED_SHARE)


@cache
def _squeeze_matrices(side: int) -> Images:
    """(pixels lost, offset, input column, output column): resizing and placing in one product."""
    matrices = np.zeros((_most_squeezed(side) + 1, 2, side, side), np.float32)
    matrices[0] = np.eye(side)
    for lost in range(1, len(matrices)):
        width = side - lost
        for offset in (0, 1):
            start = lost // 2 + offset
            matrices[lost, offset, :, start : start + width] = _lanczos_weights(side, width)
    return matrices


def _lanczos_weights(side: int, width: int) -> NDArray[np.float64]:
    """(side, width), antialiased, with half-pixel centres."""
    # TensorFlow's resize, which the authors call, finds these centres in float32.
    stretch = np.float32(1) / np.float32(width / side)
    centres = (np.arange(width, dtype=np.float32) + 0.5) * stretch
    distance = (np.arange(side)[:, None] + 0.5 - centres) / stretch
    weights = np.sinc(distance) * np.sinc(distance / _LANCZOS_LOBES)
    weights[np.abs(distance) >= _LANCZOS_LOBES] = 0
    normalised: NDArray[np.float64] = weights / weights.sum(axis=0)
    return normalised
