"""Decoders draw images (n, channels, side, side) from masked capsules (n, classes, dimension)."""

import math
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from implementations.models.base import (
    DECODER_KERNEL,
    DECODER_MAPS,
    DECODER_SEED_SIDE,
    CapsuleNetwork,
)
from implementations.pytorch.layers import ChannelsLastConv

LEAKY_SLOPE = 0.2


class DenseDecoder(nn.Module):
    def __init__(self, description: CapsuleNetwork) -> None:
        super().__init__()
        self.image_shape = description.image_shape
        inputs = description.classes * description.class_dimension
        widths = (inputs, *description.decoder_widths, math.prod(self.image_shape))
        for n, (before, after) in enumerate(pairwise(widths), start=1):
            self.add_module(f"layer{n}", nn.Linear(before, after))

    def forward(self, capsules: Tensor) -> Tensor:
        *hidden, last = self.children()
        x = capsules.flatten(1)
        for layer in hidden:
            x = layer(x).relu()
        pixels: Tensor = last(x).sigmoid()
        return pixels.view(-1, *self.image_shape).permute(0, 3, 1, 2)


class ConvolutionalDecoder(nn.Module):
    def __init__(self, description: CapsuleNetwork) -> None:
        super().__init__()
        inputs = description.classes * description.class_dimension
        self.layer1 = nn.Linear(inputs, DECODER_SEED_SIDE**2)
        maps = (1, *DECODER_MAPS, description.image_channels)
        for n, (before, after) in enumerate(pairwise(maps), start=2):
            self.add_module(f"layer{n}", ChannelsLastConv(before, after, DECODER_KERNEL))

    def seed(self, capsules: Tensor) -> Tensor:
        x: Tensor = self.layer1(capsules.flatten(1))
        return x.view(-1, 1, DECODER_SEED_SIDE, DECODER_SEED_SIDE)

    def block(self, convolution: nn.Module, x: Tensor) -> Tensor:
        x = functional.interpolate(x, scale_factor=2, mode="bilinear")
        return functional.leaky_relu(convolution(x), LEAKY_SLOPE, inplace=True)

    def forward(self, capsules: Tensor) -> Tensor:
        _, *hidden, last = self.children()
        x = self.seed(capsules)
        for convolution in hidden:
            x = self.block(convolution, x)
        images: Tensor = last(x).sigmoid()
        return images


DECODERS = {"dense": DenseDecoder, "convolutional": ConvolutionalDecoder}
