"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021), with the paper's equation numbers.

Shapes in comments are those of the MNIST network, for a batch of B images.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from implementations.interface import Array
from implementations.models import MNIST, EfficientCapsNetDescription
from implementations.pytorch import capsules
from implementations.pytorch.base import CapsuleModel, Stages
from implementations.pytorch.folding import folded, visible_side
from implementations.pytorch.layers import BatchNorm, InstanceNorm

LEAKY_SLOPE = 0.3


class Stem(nn.Module):
    """Four blocks of convolution, activation and normalisation."""

    def __init__(self, description: EfficientCapsNetDescription) -> None:
        super().__init__()
        self.description = description
        norm = BatchNorm if description.normalisation == "batch" else InstanceNorm
        channels = description.image_channels
        for n, conv in enumerate(description.stem, start=1):
            self.add_module(f"conv{n}", nn.Conv2d(channels, conv.maps, conv.kernel, conv.stride))
            self.add_module(f"norm{n}", norm(conv.maps))
            channels = conv.maps

    def blocks(self) -> list[tuple[nn.Module, nn.Module]]:
        layers = list(self.children())
        return list(zip(layers[::2], layers[1::2], strict=True))

    def activate(self, x: Tensor) -> Tensor:
        if self.description.activation == "relu":
            return x.relu_()
        return functional.leaky_relu_(x, LEAKY_SLOPE)

    def forward(self, x: Tensor) -> Stages:
        stages = {}
        for n, (conv, norm) in enumerate(self.blocks(), start=1):
            if self.description.norm_order == "after-activation":
                x = norm(self.activate(conv(x)))
            else:
                x = self.activate(norm(conv(x)))
            stages[f"stem.block{n}"] = x
        return stages


class PrimaryCapsules(nn.Module):
    """A depthwise convolution with one output position, which is a product and a sum."""

    def __init__(self, description: EfficientCapsNetDescription) -> None:
        super().__init__()
        self.description = description
        side, maps = description.primary_side, description.conv4.maps
        self.kernel = nn.Parameter(torch.empty(side, side, 1, maps))
        self.bias = nn.Parameter(torch.empty(maps))

    def forward(self, maps: Tensor) -> Stages:
        side = self.description.primary_side
        seen = maps.permute(0, 2, 3, 1)[:, :side, :side]  # (B, 9, 9, 128)
        s = (seen * self.kernel.squeeze(2)).sum(dim=(1, 2)) + self.bias  # (B, 128)
        s = torch.unflatten(s, 1, (-1, self.description.primary_dimension))  # (B, 16, 8)
        return {"primary.convolution": s, "primary.capsules": _squash(s, self.description)}


class SelfAttentionRouting(nn.Module):
    def __init__(self, description: EfficientCapsNetDescription) -> None:
        super().__init__()
        self.description = description
        pairs = (description.classes, description.primary_capsules)
        dimensions = (description.primary_dimension, description.class_dimension)
        self.weights = nn.Parameter(torch.empty(*pairs, *dimensions))
        self.log_priors = nn.Parameter(torch.empty(*pairs, 1)) if description.log_priors else None

    def forward(self, u: Tensor) -> Stages:
        description = self.description
        u_hat = torch.einsum("bid,jide->bjie", u, self.weights)  # (B, 10, 16, 16), eq. 3
        stages = {"routing.predictions": u_hat}

        if description.coupling == "attention":
            # Summing the predictions first gives the Gram matrix's row sums without the matrix.
            a = (u_hat * u_hat.sum(dim=2, keepdim=True)).sum(dim=3)  # (B, 10, 16)
            a = a / description.agreement_divisor  # eq. 4
            c = capsules.coupling_softmax(a.detach() if description.stop_gradient else a)  # eq. 5
            stages["routing.agreement"] = a
        else:
            c = u_hat.new_full(u_hat.shape[:3], 1 / description.classes)
        stages["routing.coupling"] = c

        weight = c[..., None] if self.log_priors is None else c[..., None] + self.log_priors
        s = (weight * u_hat).sum(dim=2)  # (B, 10, 16), eq. 6
        return stages | {"capsules": _squash(s, description)}


def _squash(s: Tensor, description: EfficientCapsNetDescription) -> Tensor:
    if description.squash == "exponential":
        return capsules.squash_exponential(s)  # eq. 2
    return capsules.squash_sabour(s)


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
        self.description = description
        self.stem = Stem(description)
        self.primary = PrimaryCapsules(description)
        self.routing = SelfAttentionRouting(description)
        self._complete(seed, weights)

    def stages(self, images: Tensor) -> Stages:
        stages: Stages = self.stem(images)  # (B, 1, 28, 28) → (B, 128, 9, 9)
        stages |= self.primary(stages["stem.block4"])  # → (B, 16, 8)
        stages |= self.routing(stages["primary.capsules"])  # → (B, 10, 16)
        return stages

    def predictor(self) -> Callable[[Tensor], Tensor]:
        self.eval()
        if self.description.normalisation == "instance":
            return self
        stem, side = folded(self.stem, self.description), visible_side(self.description)

        def predict(images: Tensor) -> Tensor:
            maps = stem(images[:, :, :side, :side])["stem.block4"]
            v: Tensor = self.routing(self.primary(maps)["primary.capsules"])["capsules"]
            return v

        return predict
