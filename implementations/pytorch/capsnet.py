"""CapsNet with dynamic routing (Sabour, Frosst and Hinton, 2017), with that paper's numbering.

Shapes in comments are those of the MNIST network, for a batch of B images.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from implementations.interface import Array
from implementations.models import CAPSNET, CapsNetDescription
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.capsules import Squash
from implementations.pytorch.layers import ChannelsLastConv


class ConvolutionalCapsules(ChannelsLastConv):
    """A convolution whose bias is added after its maps are grouped into capsules and scaled."""

    def __init__(self, description: CapsNetDescription) -> None:
        types, dimension = description.primary_types, description.primary_dimension
        kernel, stride = description.primary_kernel, description.primary_stride
        super().__init__(description.stem_maps, types * dimension, kernel, stride, bias=False)
        self.bias: Tensor = nn.Parameter(torch.empty(types, dimension))
        self.squash = Squash("sabour")

    def forward(self, input: Tensor) -> Tensor:
        types, dimension = self.bias.shape
        s = torch.conv2d(input, self.channels_last_kernel(), stride=self.stride)  # (B, 256, 6, 6)
        s = torch.unflatten(s.permute(0, 2, 3, 1), 3, (types, dimension))  # (B, 6, 6, 32, 8)
        u: Tensor = self.squash((s / types + self.bias).flatten(1, 3))  # (B, 1152, 8), eq. 1
        return u


class DynamicRouting(nn.Module):
    def __init__(self, description: CapsNetDescription) -> None:
        super().__init__()
        self.iterations = description.routing_iterations
        lower = (description.primary_capsules, description.primary_dimension)
        classes, dimension = description.classes, description.class_dimension
        self.weights = nn.Parameter(torch.empty(*lower, classes * dimension))
        self.bias = nn.Parameter(torch.empty(classes, dimension))
        self.softmax = nn.Softmax(dim=1)
        self.squash = Squash("sabour")

    def predictions(self, u: Tensor) -> Tensor:
        u_hat = torch.einsum("bid,ide->bie", u, self.weights)  # (B, 1152, 160), eq. 2
        return torch.unflatten(u_hat, 2, self.bias.shape).transpose(1, 2).contiguous()

    def forward(self, u: Tensor) -> Tensor:
        u_hat = self.predictions(u)  # (B, 10, 1152, 16)
        v: Tensor
        if not self.iterations:
            v = self.squash(u_hat.sum(dim=2) + self.bias)
        logits = u_hat.new_zeros(u_hat.shape[:3])  # (B, 10, 1152)
        for iteration in range(1, self.iterations + 1):
            c = self.softmax(logits)  # over the classes, eq. 3
            s = torch.einsum("bji,bjie->bje", c, u_hat) + self.bias  # (B, 10, 16), eq. 2
            v = self.squash(s)  # eq. 1
            if iteration < self.iterations:
                logits = logits + torch.einsum("bjie,bje->bji", u_hat, v)
        return v


class CapsNet(CapsuleModel):
    """Starts from `weights` if they are given, else from `description.initial_weights(seed)`."""

    description: CapsNetDescription

    def __init__(
        self,
        description: CapsNetDescription = CAPSNET,
        *,
        seed: int = 0,
        weights: Mapping[str, Array] | None = None,
    ) -> None:
        super().__init__()
        self.description = description
        conv = ChannelsLastConv(
            description.image_channels, description.stem_maps, description.stem_kernel
        )
        self.stem = nn.ModuleDict({"conv1": conv})
        self.primary = ConvolutionalCapsules(description)
        self.routing = DynamicRouting(description)
        self._complete(seed, weights)

    def forward(self, images: Tensor) -> Tensor:
        self.check_size(images.shape)
        maps = self.stem["conv1"](images).relu_()  # (B, 1, 28, 28) → (B, 256, 20, 20)
        u = self.primary(maps)  # → (B, 1152, 8)
        v: Tensor = self.routing(u)  # → (B, 10, 16)
        return v
