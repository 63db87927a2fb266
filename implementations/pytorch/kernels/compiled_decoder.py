"""The convolutional decoder, with its two large blocks in `c/upsampling.c`."""

from ctypes import CDLL, byref
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from implementations.models.base import DECODER_KERNEL
from implementations.pytorch.decoders import LEAKY_SLOPE, ConvolutionalDecoder
from implementations.pytorch.kernels.layouts import Upsampling, pointer
from implementations.pytorch.kernels.onednn import linear


class CompiledDecoder(nn.Module):
    """Stands in for a `ConvolutionalDecoder`, and shares its layers."""

    # Of the arithmetic. `tests/pytorch/test_arithmetic.py` says when it must change.
    VERSION = "1"

    def __init__(self, decoder: ConvolutionalDecoder, functions: CDLL) -> None:
        super().__init__()
        self._functions, self._seed, self._block = functions, decoder.seed, decoder.block
        for name, layer in decoder.named_children():
            self.add_module(name, layer)

    def forward(self, capsules: Tensor) -> Tensor:
        layers: list[Any] = list(self.children())
        _, first, *large, last = layers
        x = self._block(first, self._seed(capsules)).permute(0, 2, 3, 1).contiguous()
        for layer in large:
            x = upsampled(self._functions, x, layer.weight, layer.bias)
        return _with_few_maps(x, last.weight, last.bias).sigmoid().permute(0, 3, 1, 2)


def upsampled(functions: CDLL, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y: Tensor = _Block.apply(functions, x, weight, bias)  # type: ignore[no-untyped-call]
    return y


class _Block(torch.autograd.Function):
    """On (images, side, side, maps)."""

    @staticmethod
    def forward(context: Any, functions: CDLL, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        (images, side, _, inputs), maps = x.shape, len(weight)
        block, taps = Upsampling(side, inputs, maps, LEAKY_SLOPE), weight.permute(2, 3, 1, 0)
        y = x.new_empty(images, *[2 * side - DECODER_KERNEL + 1] * 2, maps)
        given = (taps.contiguous(), bias, x)
        functions.upsampling_forward(
            byref(block), *map(pointer, given), images, torch.get_num_threads(), pointer(y)
        )
        context.functions, context.block = functions, block
        context.save_for_backward(weight, x, y)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, dy: Tensor) -> tuple[None, Tensor, Tensor, Tensor]:
        (weight, x, y), shares = context.saved_tensors, torch.get_num_threads()
        given = (weight.permute(2, 3, 0, 1).contiguous(), x, y, dy.contiguous())
        d_taps = x.new_zeros(shares, *weight.permute(2, 3, 1, 0).shape)
        d_bias, dx = x.new_zeros(shares, len(weight), dtype=torch.float64), torch.empty_like(x)
        context.functions.upsampling_backward(
            *(byref(context.block), *map(pointer, given), len(x), shares),
            *map(pointer, (d_taps, d_bias, dx)),
        )
        return None, dx, d_taps.sum(dim=0).permute(3, 2, 0, 1), d_bias.sum(dim=0).float()


def _with_few_maps(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """No convolution kernel suits two maps, so all taps are multiplied at once, and then added."""
    side, taps = x.shape[1] - DECODER_KERNEL + 1, range(DECODER_KERNEL)
    rows = weight.permute(2, 3, 0, 1).flatten(0, 2)
    mixed = linear(x.flatten(0, 2), rows).view(*x.shape[:3], len(rows))
    parts = torch.split(mixed, len(weight), dim=3)
    shifted = (
        part[:, down : down + side, across : across + side]
        for part, (down, across) in zip(parts, product(taps, taps), strict=True)
    )
    return sum(shifted, start=bias)
