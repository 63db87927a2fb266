"""The canonical parameter table's rows, and the initial values drawn from them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from implementations.randomness import random_stream

# The standard deviation of a unit normal cut at ±2.
_TRUNCATED_DEVIATION = 0.87962566


@dataclass(frozen=True)
class Initialiser:
    """`scale` is the constant itself, the uniform's bound, or the truncated normal's variance."""

    distribution: Literal["constant", "uniform", "truncated"]
    scale: float

    def draw(self, shape: tuple[int, ...], stream: np.random.Generator) -> NDArray[np.float64]:
        if self.distribution == "constant":
            return np.full(shape, self.scale)
        if self.distribution == "uniform":
            return stream.uniform(-self.scale, self.scale, shape)
        values = stream.standard_normal(shape)
        while (outside := np.abs(values) > 2).any():
            values[outside] = stream.standard_normal(int(outside.sum()))
        return values * (math.sqrt(self.scale) / _TRUNCATED_DEVIATION)


ZEROS = Initialiser("constant", 0.0)
ONES = Initialiser("constant", 1.0)


def _fans(shape: tuple[int, ...]) -> tuple[int, int]:
    # As in Keras, every axis before the last two counts as receptive field.
    field = math.prod(shape[:-2])
    return field * shape[-2], field * shape[-1]


def he_normal(shape: tuple[int, ...]) -> Initialiser:
    return Initialiser("truncated", 2 / _fans(shape)[0])


def glorot_normal(shape: tuple[int, ...]) -> Initialiser:
    return Initialiser("truncated", 2 / sum(_fans(shape)))


def glorot_uniform(shape: tuple[int, ...]) -> Initialiser:
    return Initialiser("uniform", math.sqrt(6 / sum(_fans(shape))))


@dataclass(frozen=True)
class Parameter:
    """One tensor. Kernels are (height, width, in, out), or (in, out) when dense."""

    name: str
    shape: tuple[int, ...]
    initialiser: Initialiser
    trainable: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Layer:
    """A layer's tensors, with its output shape and multiply-accumulates for one image."""

    name: str
    output_shape: tuple[int, ...]
    multiply_accumulates: int
    parameters: tuple[Parameter, ...]


def trainable_count(layers: Iterable[Layer]) -> int:
    return sum(p.size for layer in layers for p in layer.parameters if p.trainable)


def operation_count(layers: Iterable[Layer]) -> int:
    """Floating-point operations for one image, counting a multiply-accumulate as two."""
    return 2 * sum(layer.multiply_accumulates for layer in layers)


def initial_values(parameters: Iterable[Parameter], seed: int) -> dict[str, NDArray[np.float32]]:
    """Each tensor has its own stream, so it starts the same in every arm and backend."""
    return {
        p.name: p.initialiser.draw(p.shape, random_stream(seed, "initial", p.name)).astype("f4")
        for p in parameters
    }
