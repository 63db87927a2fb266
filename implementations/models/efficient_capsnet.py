"""The description of Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021)."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from implementations.models.base import (
    CapsuleNetwork,
    InitialiserFor,
    convolved_side,
    weighted_layer,
)
from implementations.parameters import (
    ONES,
    ZEROS,
    Initialiser,
    Layer,
    Parameter,
    glorot_normal,
    glorot_uniform,
    he_normal,
)
from implementations.user_code import UserCode


@dataclass(frozen=True)
class Convolution:
    """An unpadded, square convolution with bias."""

    maps: int
    kernel: int
    stride: int

    def __post_init__(self) -> None:
        if min(self.maps, self.kernel, self.stride) < 1:
            raise ValueError("maps, kernel and stride must be positive")


@dataclass(frozen=True, kw_only=True)
class EfficientCapsNetDescription(CapsuleNetwork):
    """The defaults are the MNIST network as the authors' code has it."""

    title: ClassVar[str] = "Efficient-CapsNet"

    kind: Literal["efficient-capsnet"] = "efficient-capsnet"
    conv1: Convolution = Convolution(32, 5, 1)
    conv2: Convolution = Convolution(64, 3, 1)
    conv3: Convolution = Convolution(64, 3, 1)
    conv4: Convolution = Convolution(128, 3, 2)
    activation: Literal["relu", "leaky-relu"] | UserCode = "relu"
    normalisation: Literal["batch", "instance"] = "batch"
    norm_order: Literal["after-activation", "before-activation"] = "after-activation"
    primary_kernel: int | Literal["whole-map"] = "whole-map"
    """A kernel smaller than the last map sees only its top-left corner."""
    routing_scale: Literal["output", "input"] = "output"
    """Agreement is divided by the root of the output, or of the input, capsules' dimension."""
    coupling: Literal["attention", "uniform"] | UserCode = "attention"
    """Uniform coupling is 1 / classes; the log priors are still added to it."""
    log_priors: bool = True
    """Without them, the tensor does not exist."""
    stop_gradient: bool = False
    """Whether the agreement scores are constants to the gradient."""
    squash: Literal["exponential", "sabour"] | UserCode = "exponential"
    """For both the primary and the class capsules."""

    def without_user_code(self) -> Self:
        """With the authors' own part in place of each of the user's."""
        return replace(self, **{part: getattr(MNIST, part) for part in self.user_code})

    @property
    def stem(self) -> tuple[Convolution, ...]:
        return self.conv1, self.conv2, self.conv3, self.conv4

    @property
    def map_sides(self) -> tuple[int, ...]:
        sides = [self.image_side]
        for n, conv in enumerate(self.stem, start=1):
            sides.append(convolved_side(f"conv{n}", sides[-1], conv.kernel, conv.stride))
        return tuple(sides[1:])

    @property
    def primary_side(self) -> int:
        return self.map_sides[-1] if self.primary_kernel == "whole-map" else self.primary_kernel

    @property
    def primary_capsules(self) -> int:
        return self.conv4.maps // self.primary_dimension

    @property
    def agreement_divisor(self) -> float:
        by_output = self.routing_scale == "output"
        return math.sqrt(self.class_dimension if by_output else self.primary_dimension)

    def classifier_layers(self) -> tuple[Layer, ...]:
        layers = []
        channels = self.image_channels
        for n, (conv, side) in enumerate(zip(self.stem, self.map_sides, strict=True), start=1):
            kernel = (conv.kernel, conv.kernel, channels, conv.maps)
            layers.append(weighted_layer(f"stem.conv{n}", kernel, he_normal, side))
            layers.append(self._normalisation_layer(f"stem.norm{n}", side, conv.maps))
            channels = conv.maps
        return (*layers, self._primary_layer(), self._routing_layer())

    def _normalisation_layer(self, name: str, side: int, maps: int) -> Layer:
        if self.normalisation == "instance":
            small = Initialiser("uniform", 0.05)
            starts = {"gamma": small, "beta": small}
        else:
            starts = {"gamma": ONES, "beta": ZEROS, "moving_mean": ZEROS, "moving_variance": ONES}
        parameters = tuple(
            Parameter(f"{name}.{tensor}", (maps,), start, trainable=tensor in ("gamma", "beta"))
            for tensor, start in starts.items()
        )
        return Layer(name, (side, side, maps), 0, parameters)

    def _primary_layer(self) -> Layer:
        side, maps = self.primary_side, self.conv4.maps
        convolved_side("primary_kernel", self.map_sides[-1], side, 1)
        if maps % self.primary_dimension:
            raise ValueError(
                f"conv4's {maps} maps do not divide into capsules of {self.primary_dimension}"
            )
        kernel = (side, side, 1, maps)
        parameters = (
            Parameter("primary.kernel", kernel, glorot_uniform(kernel)),
            Parameter("primary.bias", (maps,), ZEROS),
        )
        capsules = (self.primary_capsules, self.primary_dimension)
        return Layer("primary", capsules, math.prod(kernel), parameters)

    def _routing_layer(self) -> Layer:
        pairs = (self.classes, self.primary_capsules)
        weights = (*pairs, self.primary_dimension, self.class_dimension)
        parameters = [Parameter("routing.weights", weights, he_normal(weights))]
        if self.log_priors:
            parameters.append(Parameter("routing.log_priors", (*pairs, 1), ZEROS))
        capsules = (self.classes, self.class_dimension)
        return Layer("routing", capsules, math.prod(weights), tuple(parameters))

    def _dense_decoder_initialisers(self) -> tuple[InitialiserFor, InitialiserFor]:
        return he_normal, glorot_normal


MNIST = EfficientCapsNetDescription()
SMALLNORB = EfficientCapsNetDescription(
    image_side=48,
    image_channels=2,
    classes=5,
    conv1=Convolution(32, 7, 2),
    activation="leaky-relu",
    normalisation="instance",
    decoder="convolutional",
)
MULTIMNIST = EfficientCapsNetDescription(
    image_side=36, objects=2, conv3=Convolution(64, 3, 2), primary_kernel=5
)
