"""The decoder, rounded until it is small enough to travel inside a page."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.probes.probe import Probe
from audit.store.probes import GRID_LIMIT, CapsuleViews
from implementations.interface import Array, Labels, Network
from implementations.models import Description
from implementations.randomness import random_stream

# Each output's weights become whole numbers from −LEVELS to LEVELS, times one scale.
LEVELS = 127

_DRAWS_PER_CLASS = 4


def masked(vectors: Array, labels: Labels, classes: int) -> Array:
    """The decoder's input: each vector as its label's capsule, and every other capsule zero."""
    capsules = np.zeros((len(labels), classes, vectors.shape[-1]), np.float32)
    capsules[np.arange(len(labels)), labels] = vectors
    return capsules


def round_decoder(model: Description, arrays: Mapping[str, Array]) -> dict[str, NDArray[Any]]:
    """The side file `DECODER`."""
    rounded: dict[str, NDArray[Any]] = {}
    for name in (layer.name for layer in model.decoder_layers()):
        kernel = arrays[f"{name}.kernel"]
        largest = np.abs(kernel).reshape(-1, kernel.shape[-1]).max(axis=0)
        scale = np.where(largest > 0, largest / LEVELS, 1).astype(np.float32)
        rounded[f"{name}.kernel"] = np.rint(kernel / scale).astype(np.int8)
        rounded[f"{name}.scale"] = scale
        rounded[f"{name}.bias"] = arrays[f"{name}.bias"]
    return rounded


def rounding_error(
    probe: Probe, exact: Network, rounded: Mapping[str, NDArray[Any]], views: CapsuleViews
) -> float:
    """The largest change of any pixel, over random settings of the page's grid."""
    kernels = {
        name: values * rounded[name.replace(".kernel", ".scale")]
        for name, values in rounded.items()
        if name.endswith(".kernel")
    }
    classes, dimension = views.means.shape
    labels = np.arange(classes).repeat(_DRAWS_PER_CLASS)
    grid = random_stream(0, "grid").uniform(-GRID_LIMIT, GRID_LIMIT, (len(labels), dimension))
    capsules = masked(views.means[labels] + grid * views.deviations[labels], labels, classes)
    return float(
        np.abs(probe.build(arrays=kernels).decode(capsules) - exact.decode(capsules)).max()
    )
