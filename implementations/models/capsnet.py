"""The description of CapsNet with dynamic routing (Sabour, Frosst and Hinton, 2017)."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from implementations.models.base import (
    CapsuleNetwork,
    InitialiserFor,
    convolved_side,
    weighted_layer,
)
from implementations.parameters import ZEROS, Layer, Parameter, glorot_uniform


@dataclass(frozen=True, kw_only=True)
class CapsNetDescription(CapsuleNetwork):
    """The defaults are the baseline as the Efficient-CapsNet repository builds it."""

    title: ClassVar[str] = "CapsNet"
    _MAY_BE_ZERO: ClassVar[tuple[str, ...]] = ("reconstruction_weight", "routing_iterations")

    kind: Literal["capsnet"] = "capsnet"
    stem_maps: int = 256
    stem_kernel: int = 9
    primary_kernel: int = 9
    primary_stride: int = 2
    primary_types: int = 32
    """Capsules at each position. The primary convolution's output is divided by this number."""
    routing_iterations: int = 3
    """With 0, routing is off and every coupling is 1."""

    @property
    def stem_side(self) -> int:
        return convolved_side("stem_kernel", self.image_side, self.stem_kernel, 1)

    @property
    def primary_capsules(self) -> int:
        kernel, stride = self.primary_kernel, self.primary_stride
        side = convolved_side("primary_kernel", self.stem_side, kernel, stride)
        return side * side * self.primary_types

    def classifier_layers(self) -> tuple[Layer, ...]:
        stem = (self.stem_kernel, self.stem_kernel, self.image_channels, self.stem_maps)
        lower = (self.primary_capsules, self.primary_dimension)
        upper = (self.classes, self.class_dimension)
        field = (self.primary_kernel, self.primary_kernel, self.stem_maps)
        primary = (*field, self.primary_types * self.primary_dimension)
        routing = (*lower, math.prod(upper))
        primary_tensors = (
            Parameter("primary.kernel", primary, glorot_uniform(primary)),
            Parameter("primary.bias", (self.primary_types, self.primary_dimension), ZEROS),
        )
        routing_tensors = (
            Parameter("routing.weights", routing, glorot_uniform(routing)),
            Parameter("routing.bias", upper, ZEROS),
        )
        return (
            weighted_layer("stem.conv1", stem, glorot_uniform, self.stem_side),
            Layer("primary", lower, math.prod(field) * math.prod(lower), primary_tensors),
            Layer("routing", upper, math.prod(routing), routing_tensors),
        )

    def _dense_decoder_initialisers(self) -> tuple[InitialiserFor, InitialiserFor]:
        return glorot_uniform, glorot_uniform


CAPSNET = CapsNetDescription()
