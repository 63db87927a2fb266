"""The description of a network that only the user's own code can build."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from implementations.models.base import CapsuleNetwork, InitialiserFor
from implementations.parameters import Layer, glorot_normal, he_normal
from implementations.user_code import UserCode, UserCodeError

_WIDEST_GUESS = 64


@dataclass(frozen=True, kw_only=True)
class UserNetworkDescription(CapsuleNetwork):
    """Capsules get Efficient-CapsNet's decoder and loss. Logits get cross-entropy alone."""

    title: ClassVar[str] = "the user's network"

    kind: Literal["user"] = "user"
    network: UserCode

    @property
    def returns_logits(self) -> bool:
        """Known once it is `fitted`."""
        return self.class_dimension == 1

    def check_capsules(self) -> None:
        if self.returns_logits:
            raise ValueError(f"{self.network} returns logits, so it has scores but no capsules")

    def fitted(self, output: NDArray[Any], images: int) -> Self:
        """With the capsules' dimension that the network's output for so many images shows."""
        shape, expected = output.shape, (images, self.classes)
        if shape[:2] != expected or len(shape) > 3 or shape[2:] in ((0,), (1,)):
            raise UserCodeError(
                f"{self.network} returns the shape {shape} for {images} images; it must return "
                f"logits {expected} or capsules ({images}, {self.classes}, 2 or more)"
            )
        if len(shape) == 3:
            return replace(self, class_dimension=shape[2])
        if (output >= 0).all() and np.allclose(output.sum(axis=1), 1):
            raise UserCodeError(f"{self.network} returns probabilities; leave out its softmax")
        return replace(self, class_dimension=1, decoder="none")

    def classifier_layers(self) -> tuple[Layer, ...]:
        """Its tensors and operations are not known. The first layer only sizes inference chunks."""
        maps = (self.image_side, self.image_side, _WIDEST_GUESS)
        capsules = (self.classes, self.class_dimension)
        return Layer("network", maps, 0, ()), Layer("output", capsules, 0, ())

    def _dense_decoder_initialisers(self) -> tuple[InitialiserFor, InitialiserFor]:
        return he_normal, glorot_normal
