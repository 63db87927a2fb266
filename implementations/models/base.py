"""What every capsule network here shares: the task, the decoder and the loss."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from implementations.parameters import (
    ZEROS,
    Initialiser,
    Layer,
    Parameter,
    glorot_uniform,
    initial_values,
)
from implementations.user_code import UserCode

InitialiserFor = Callable[[tuple[int, ...]], Initialiser]

MAX_PARAMETERS = 200_000_000

# The convolutional decoder: a dense layer to one 8×8 map, three upsampling blocks, an output.
DECODER_SEED_SIDE = 8
DECODER_MAPS = (64, 128, 128)
DECODER_KERNEL = 3
_DECODER_OUTPUT_SIDE = 48


def convolved_side(layer: str, side: int, kernel: int, stride: int) -> int:
    if kernel > side:
        raise ValueError(f"{layer}: a {kernel}×{kernel} kernel does not fit a {side}×{side} map")
    return (side - kernel) // stride + 1


def weighted_layer(
    name: str, kernel: tuple[int, ...], initialiser: InitialiserFor, side: int | None = None
) -> Layer:
    """A dense layer with bias or, given the side of its output, a convolution with bias."""
    maps = kernel[-1]
    return Layer(
        name,
        output_shape=(side, side, maps) if side else (maps,),
        multiply_accumulates=math.prod(kernel) * (side or 1) ** 2,
        parameters=(
            Parameter(f"{name}.kernel", kernel, initialiser(kernel)),
            Parameter(f"{name}.bias", (maps,), ZEROS),
        ),
    )


@dataclass(frozen=True, kw_only=True)
class CapsuleNetwork(ABC):
    """A description of a network. Constructing an impossible one raises `ValueError`.

    Stored trials leave out nothing, but their identity omits values at their default:
    never change a default, and give a new field the default that keeps today's behaviour.
    """

    title: ClassVar[str]
    _MAY_BE_ZERO: ClassVar[tuple[str, ...]] = ("reconstruction_weight",)

    image_side: int = 28
    image_channels: int = 1
    classes: int = 10
    objects: int = 1
    """Labelled objects in an image. Each is decoded on its own, and their errors are averaged."""
    primary_dimension: int = 8
    class_dimension: int = 16
    decoder: Literal["dense", "convolutional", "none"] = "dense"
    decoder_widths: tuple[int, ...] = (512, 1024)
    """The dense decoder's hidden layers."""
    decoder_mask: Literal["true", "predicted", "none"] = "true"
    """The capsule that the decoder sees in training: the true class's, the longest, or all.

    With two objects, "predicted" gives the longest capsule to the first and the next to the
    second, unless swapping them puts more capsules with the object of their own class.
    """
    reconstruction_weight: float = 0.392

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if type(value) in (int, float):
                zero_allowed = field.name in self._MAY_BE_ZERO
                if not math.isfinite(value) or value < 0 or (value == 0 and not zero_allowed):
                    least = "zero or more" if zero_allowed else "positive"
                    raise ValueError(f"{field.name} must be {least}, not {value}")
        if self.objects > min(2, self.classes - 1):
            raise ValueError("objects must be 1 or 2, and fewer than the classes")
        if any(width < 1 for width in self.decoder_widths):
            raise ValueError("decoder_widths must be positive")
        if self.decoder == "convolutional" and self.image_side != _DECODER_OUTPUT_SIDE:
            raise ValueError(
                f"the convolutional decoder draws images of side {_DECODER_OUTPUT_SIDE}, "
                f"not {self.image_side}; use the dense decoder"
            )
        if (size := sum(p.size for p in self.parameters())) > MAX_PARAMETERS:
            raise ValueError(f"{size:,} parameters are more than the limit of {MAX_PARAMETERS:,}")

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.image_side, self.image_side, self.image_channels

    @property
    def user_code(self) -> dict[str, UserCode]:
        """By the field that each fills."""
        return {name: value for name, value in vars(self).items() if isinstance(value, UserCode)}

    @property
    def returns_logits(self) -> bool:
        return False

    def refuse_user_code(self) -> None:
        """For builders that would otherwise put a part of their own in its place."""
        for code in self.user_code.values():
            raise NotImplementedError(f"{code} is run only by `build_with_user_code`")

    def check_labels(self, labels: NDArray[np.integer]) -> None:
        if not 0 <= labels.min() <= labels.max() < self.classes:
            raise ValueError(f"labels must be from 0 to {self.classes - 1}")

    @abstractmethod
    def classifier_layers(self) -> tuple[Layer, ...]:
        """Operations count convolutions and the prediction step, as the paper's Table 1 does."""

    @abstractmethod
    def _dense_decoder_initialisers(self) -> tuple[InitialiserFor, InitialiserFor]:
        """For the hidden layers, and for the last."""

    def decoder_layers(self) -> tuple[Layer, ...]:
        if self.decoder == "none":
            return ()
        if self.decoder == "dense":
            return self._dense_decoder_layers()
        return self._convolutional_decoder_layers()

    def parameters(self) -> tuple[Parameter, ...]:
        """The canonical table: every tensor's name and shape, in the order of the layers."""
        layers = (*self.classifier_layers(), *self.decoder_layers())
        return tuple(parameter for layer in layers for parameter in layer.parameters)

    def activation_count(self) -> int:
        """About how many values a training step holds for each example."""
        *lower, routing = self.classifier_layers()
        values = sum(math.prod(layer.output_shape) for layer in lower)
        # Each lower capsule's prediction of each class capsule.
        values += 3 * routing.multiply_accumulates // self.primary_dimension
        drawn = sum(math.prod(layer.output_shape) for layer in self.decoder_layers())
        return values + 2 * self.objects * drawn

    def initial_weights(self, seed: int) -> dict[str, NDArray[np.float32]]:
        return initial_values(self.parameters(), seed)

    def _dense_decoder_layers(self) -> tuple[Layer, ...]:
        hidden, last = self._dense_decoder_initialisers()
        inputs = (self.classes * self.class_dimension, *self.decoder_widths)
        outputs = (*self.decoder_widths, math.prod(self.image_shape))
        return tuple(
            weighted_layer(f"decoder.layer{n}", kernel, last if n == len(inputs) else hidden)
            for n, kernel in enumerate(zip(inputs, outputs, strict=True), start=1)
        )

    def _convolutional_decoder_layers(self) -> tuple[Layer, ...]:
        dense = (self.classes * self.class_dimension, DECODER_SEED_SIDE**2)
        layers = [weighted_layer("decoder.layer1", dense, glorot_uniform)]
        side, channels = DECODER_SEED_SIDE, 1
        for maps, zoom in (*((maps, 2) for maps in DECODER_MAPS), (self.image_channels, 1)):
            side = zoom * side - DECODER_KERNEL + 1
            kernel = (DECODER_KERNEL, DECODER_KERNEL, channels, maps)
            name = f"decoder.layer{len(layers) + 1}"
            layers.append(weighted_layer(name, kernel, glorot_uniform, side))
            channels = maps
        return tuple(layers)
