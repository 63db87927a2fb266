"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021), with the paper's equation numbers.

Shapes in comments are those of the MNIST network, for a batch of B images.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from implementations.interface import Array
from implementations.models import MNIST, EfficientCapsNetDescription
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.capsules import Squash
from implementations.pytorch.layers import BatchNorm, ChannelsLastConv, InstanceNorm

LEAKY_SLOPE = 0.3


class Stem(nn.Module):
    """Four blocks of convolution, activation and normalisation."""

    def __init__(self, description: EfficientCapsNetDescription) -> None:
        super().__init__()
        self.depth = len(description.stem)
        self.norm_first = description.norm_order == "before-activation"
        norm = BatchNorm if description.normalisation == "batch" else InstanceNorm
        channels = description.image_channels
        for n, conv in enumerate(description.stem, start=1):
            self.add_module(
                f"conv{n}", ChannelsLastConv(channels, conv.maps, conv.kernel, conv.stride)
            )
            self.add_module(f"norm{n}", norm(conv.maps))
            channels = conv.maps
        leaky = description.activation == "leaky-relu"
        self.activation = (
            nn.LeakyReLU(LEAKY_SLOPE, inplace=True) if leaky else nn.ReLU(inplace=True)
        )

    def forward(self, x: Tensor) -> Tensor:
        for n in range(1, self.depth + 1):
            conv, norm = getattr(self, f"conv{n}"), getattr(self, f"norm{n}")
            x = (
                self.activation(norm(conv(x)))
                if self.norm_first
                else norm(self.activation(conv(x)))
            )
        return x


class PrimaryCapsules(nn.Module):
    """A depthwise convolution with one output position, which is a product and a sum."""

    def __init__(self, description: EfficientCapsNetDescription) -> None:
        super().__init__()
        self.side, self.dimension = description.primary_side, description.primary_dimension
        self.kernel = nn.Parameter(torch.empty(self.side, self.side, 1, description.conv4.maps))
        self.bias = nn.Parameter(torch.empty(description.conv4.maps))
        self.squash = Squash(str(description.squash))

    def forward(self, maps: Tensor) -> Tensor:
        seen = maps.permute(0, 2, 3, 1)[:, : self.side, : self.side]  # (B, 9, 9, 128)
        s = (seen * self.kernel.squeeze(2)).sum(dim=(1, 2)) + self.bias  # (B, 128)
        return self.capsules(s)

    def capsules(self, s: Tensor) -> Tensor:
        u: Tensor = self.squash(torch.unflatten(s, 1, (-1, self.dimension)))  # (B, 16, 8), eq. 2
        return u


class SelfAttentionRouting(nn.Module):
    def __init__(self, description: EfficientCapsNetDescription) -> None:
        super().__init__()
        self.description = description
        pairs = (description.classes, description.primary_capsules)
        dimensions = (description.primary_dimension, description.class_dimension)
        self.weights = nn.Parameter(torch.empty(*pairs, *dimensions))
        self.log_priors = nn.Parameter(torch.empty(*pairs, 1)) if description.log_priors else None
        self.squash = Squash(str(description.squash))

    def predictions(self, u: Tensor) -> Tensor:
        return torch.einsum("bid,jide->bjie", u, self.weights)  # eq. 5

    def agreement(self, u_hat: Tensor) -> Tensor:
        # Summing the predictions first gives the Gram matrix's row sums without the matrix.
        a = (u_hat * u_hat.sum(dim=2, keepdim=True)).sum(dim=3)
        return a / self.description.agreement_divisor

    def coupling(self, u_hat: Tensor) -> Tensor:
        if self.description.coupling == "uniform":
            return u_hat.new_full(u_hat.shape[:3], 1 / self.description.classes)
        a = self.agreement(u_hat)
        return (a.detach() if self.description.stop_gradient else a).softmax(dim=1)  # eq. 6

    def forward(self, u: Tensor) -> Tensor:
        u_hat = self.predictions(u)  # (B, 10, 16, 16)
        c = self.coupling(u_hat)[..., None]  # (B, 10, 16, 1)
        weight = c if self.log_priors is None else c + self.log_priors
        s = (weight * u_hat).sum(dim=2)  # (B, 10, 16), eq. 4
        v: Tensor = self.squash(s)  # eq. 2
        return v


class EfficientCapsNet(CapsuleModel):
    """Starts from `weights` if they are given, else from `description.initial_weights(seed)`."""

    description: EfficientCapsNetDescription

    def __init__(
        self,
        description: EfficientCapsNetDescription = MNIST,
        *,
        seed: int = 0,
        weights: Mapping[str, Array] | None = None,
    ) -> None:
        super().__init__()
        description.refuse_user_code()
        self.description = description
        self.stem = Stem(description)
        self.primary = PrimaryCapsules(description)
        self.routing = SelfAttentionRouting(description)
        self._complete(seed, weights)

    def forward(self, images: Tensor) -> Tensor:
        self.check_size(images.shape)
        maps = self.stem(images)  # (B, 1, 28, 28) → (B, 128, 9, 9)
        u = self.primary(maps)  # → (B, 16, 8)
        v: Tensor = self.routing(u)  # → (B, 10, 16)
        return v
