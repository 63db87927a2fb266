"""The decoder, rounded until it is small enough to travel inside a page."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.capsnet.probes.probe import Probe
from audit.capsnet.stored import GRID_LIMIT, CapsuleViews
from implementations.interface import Array, Labels, Network
from implementations.randomness import random_stream

TOLERANCE = 4 / 255
"""The change of a pixel that rounding may cause."""

_FEWEST_LEVELS = 15
_MOST_LEVELS = 2**15 - 1
# Small kernels weigh little on the page and much on the picture, so they keep the most levels.
_SMALL_KERNEL = 20_000
_DRAWS_PER_CLASS = 4


def masked(vectors: Array, labels: Labels, classes: int) -> Array:
    """The decoder's input: each vector as its label's capsule, and every other capsule zero."""
    capsules = np.zeros((len(labels), classes, vectors.shape[-1]), np.float32)
    capsules[np.arange(len(labels)), labels] = vectors
    return capsules


def round_decoder(
    probe: Probe, exact: Network, views: CapsuleViews
) -> tuple[dict[str, NDArray[Any]], float]:
    """The side file `DECODER`, about as coarse as `TOLERANCE` allows, and its largest error."""
    capsules = _random_settings(views)
    pictures = probe.finite(exact.decode(capsules))
    layers = [layer.name for layer in probe.subject.model.decoder_layers()]
    levels = _FEWEST_LEVELS
    while True:
        stored, kernels = {}, {}
        for name in layers:
            whole, scale = _rounded(probe.arrays[f"{name}.kernel"], levels)
            kernels[f"{name}.kernel"] = whole * scale
            stored[f"{name}.kernel"], stored[f"{name}.scale"] = whole, scale
            stored[f"{name}.bias"] = probe.arrays[f"{name}.bias"]
        error = float(np.abs(probe.variant(arrays=kernels).decode(capsules) - pictures).max())
        if error <= TOLERANCE or levels == _MOST_LEVELS:
            return stored, error
        # The error falls roughly in step with the spacing of the levels.
        levels = min(_MOST_LEVELS, math.ceil(1.2 * levels * error / TOLERANCE))


def _rounded(kernel: Array, levels: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Whole numbers from −`levels` to `levels`, and a scale for each output."""
    levels = _MOST_LEVELS if kernel.size <= _SMALL_KERNEL else levels
    largest = np.abs(kernel).reshape(-1, kernel.shape[-1]).max(axis=0)
    scale = np.maximum(largest / levels, np.finfo(np.float32).tiny).astype(np.float32)
    return np.rint(kernel / scale).astype(np.min_scalar_type(-levels - 1)), scale


def _random_settings(views: CapsuleViews) -> Array:
    """Decoder inputs from all over the page's grid, in both of its bases."""
    classes, dimension = views.means.shape
    labels = np.arange(classes).repeat(_DRAWS_PER_CLASS)
    grid = random_stream(0, "grid").uniform(-GRID_LIMIT, GRID_LIMIT, (len(labels), dimension))
    changes = grid * views.deviations[labels]
    changes[::2] = np.einsum("nk,nkd->nd", grid, views.components[labels])[::2]
    return masked(views.means[labels] + changes, labels, classes)
