"""The experiment of the paper's §4.5: move each image, and follow its true class's capsule."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from audit.capsnet.analysis.equivariance import cumulative_shares, summarise_shares
from audit.capsnet.probes.probe import Probe, Prober, Progress, unreported
from audit.capsnet.stored import (
    DEFAULT_BORDER,
    DEFAULT_INTERPOLATION,
    EQUIVARIANCE,
    Equivariance,
    Transformation,
    VarianceShares,
)
from audit.capsnet.weights.reading import Weights
from audit.data.interface import View
from audit.errors import InputError
from audit.store.store import Store
from implementations.interface import Array, Labels, Network
from implementations.randomness import random_stream

AMOUNTS: dict[Transformation, range] = {
    "translation-x": range(-5, 6),
    "translation-y": range(-5, 6),
    "rotation": range(-25, 26),
}
SPLINE_ORDERS: dict[str, Literal[0, 1, 3]] = {"bilinear": 1, "bicubic": 3, "nearest": 0}
BORDER_MODES: dict[str, Literal["grid-constant", "nearest"]] = {
    "zero": "grid-constant",
    "edge": "nearest",
}
RANDOM_SERIES = 10_000

# Each image becomes 51 at once.
_IMAGES_AT_ONCE = 20


@dataclass(frozen=True)
class Resampling:
    """What the paper does not state."""

    interpolation: str = DEFAULT_INTERPOLATION
    border: str = DEFAULT_BORDER

    def moved(self, images: Array, kind: Transformation, amount: int) -> Array:
        """Right or down by whole pixels, or anticlockwise about the centre by whole degrees."""
        mode, order = BORDER_MODES[self.border], SPLINE_ORDERS[self.interpolation]
        pixels: NDArray[Any] = images
        if kind == "rotation":
            return ndimage.rotate(pixels, amount, (1, 2), reshape=False, order=order, mode=mode)
        shift = (0, 0, amount, 0) if kind == "translation-x" else (0, amount, 0, 0)
        return ndimage.shift(pixels, shift, order=0, mode=mode)


def measure_equivariance(
    weights: Weights, prober: Prober, progress: Progress, resampling: Resampling
) -> Equivariance:
    if weights.settings.model.objects != 1:
        raise InputError(
            f"the experiment follows the capsule of an image's one object, but {weights.dataset} "
            "images have two"
        )
    probe = prober.probe(weights, view="test")
    probe.need_capsules("to follow")
    subject, shares = probe.subject, network_shares(probe, probe.network, resampling, progress)
    dimension = probe.subject.model.class_dimension
    uniform, gaussian = (
        {kind: random_shares(name, len(amounts), dimension) for kind, amounts in AMOUNTS.items()}
        for name in ("uniform", "normal")
    )
    return Equivariance(
        subject=subject, **vars(resampling), network=shares, random=uniform, gaussian=gaussian
    )


def save_equivariance(store: Store, result: Equivariance) -> Path:
    key = result.subject.key(result.interpolation, result.border)
    store.write(EQUIVARIANCE, key, result)
    return store.path(EQUIVARIANCE, key)


def network_shares(
    probe: Probe, network: Network, resampling: Resampling, progress: Progress = unreported
) -> dict[Transformation, VarianceShares]:
    parts: dict[Transformation, list[NDArray[np.float64]]] = {kind: [] for kind in AMOUNTS}
    done = 0
    for images, labels in _blocks(probe.view):
        for kind, amounts in AMOUNTS.items():
            moved = np.stack([resampling.moved(images, kind, amount) for amount in amounts], 1)
            capsules = probe.finite(network.predict(moved.reshape(-1, *images.shape[1:])))
            series = capsules.reshape(len(images), len(amounts), *capsules.shape[1:])
            parts[kind].append(cumulative_shares(series[np.arange(len(images)), :, labels]))
        progress(done := done + len(images), probe.view.examples)
    for kind, shares in parts.items():
        if not any(map(len, shares)):
            raise InputError(f"{probe.subject.weights.name}: no capsule changes under {kind}")
    return {kind: summarise_shares(np.concatenate(shares)) for kind, shares in parts.items()}


@cache
def random_shares(distribution: str, steps: int, dimension: int) -> VarianceShares:
    """For series of independent "uniform" or "normal" vectors. The draws never change."""
    stream = random_stream(0, "equivariance", distribution, steps)
    draw: Callable[..., Array] = getattr(stream, distribution)
    return summarise_shares(cumulative_shares(draw(size=(RANDOM_SERIES, steps, dimension))))


def _blocks(view: View) -> Iterator[tuple[Array, Labels]]:
    for index in range(view.chunks):
        images, labels = view.chunk(index)
        for start in range(0, len(images), _IMAGES_AT_ONCE):
            block = slice(start, start + _IMAGES_AT_ONCE)
            yield images[block, 0], labels[block, 0]
