"""Drives `c/stem.c`: the stem and the primary capsules' convolution."""

from collections.abc import Sequence
from ctypes import CDLL, byref

import torch
from torch import Tensor

from implementations.pytorch.efficient_capsnet import LEAKY_SLOPE, EfficientCapsNet
from implementations.pytorch.kernels import layouts
from implementations.pytorch.kernels.folding import visible_sides
from implementations.pytorch.kernels.layouts import Parameter, address

# Images that go through all the blocks together at inference, with their maps in the cache.
_INFERENCE_ROOM = 8


class CompiledStem:
    """Images are (n, side, side, channels). Gradients replace the parameters' `grad` in place."""

    def __init__(self, model: EfficientCapsNet, functions: CDLL) -> None:
        self._model, self._functions = model, functions
        self._description = description = model.description
        self._training = _Buffers(model, (description.image_side, *description.map_sides), 0)

    def forward(self, images: Tensor) -> Tensor:
        """The primary capsules before their squash. It moves the moving statistics."""
        if len(images) > self._training.room:
            self._training = _Buffers(self._model, self._training.sides, len(images))
        s = self._new_capsules(len(images))
        self._functions.stem_forward(*self._batch(images), address(s))
        return s

    def backward(self, images: Tensor, gradient: Tensor) -> None:
        self._functions.stem_backward(*self._batch(images), address(gradient))

    def predict(self, images: Tensor) -> Tensor:
        sides, threads = visible_sides(self._description), torch.get_num_threads()
        buffers = _Buffers(self._model, sides, _INFERENCE_ROOM * threads)
        seen, s = images[:, : sides[0], : sides[0]].contiguous(), self._new_capsules(len(images))
        self._functions.stem_predict(
            byref(buffers.layout), address(seen), len(seen), _INFERENCE_ROOM, threads, address(s)
        )
        return s

    def _batch(self, images: Tensor) -> tuple[object, ...]:
        shares = min(torch.get_num_threads(), len(images))
        return byref(self._training.layout), address(images), len(images), shares

    def _new_capsules(self, images: int) -> Tensor:
        description = self._description
        return torch.empty(images, description.primary_capsules, description.primary_dimension)


class _Buffers:
    """Room for the maps of some images, and the structure that points at it and at the model."""

    def __init__(self, model: EfficientCapsNet, sides: Sequence[int], room: int) -> None:
        self.sides, self.room = sides, room
        self._tensors: list[Tensor] = []
        self.layout = layouts.Stem(
            image_side=sides[0],
            primary_side=model.description.primary_side,
            primary_kernel=Parameter.of(model.primary.kernel),
            primary_bias=Parameter.of(model.primary.bias),
        )
        for n, side in enumerate(sides[1:], start=1):
            conv, norm = getattr(model.stem, f"conv{n}"), getattr(model.stem, f"norm{n}")
            maps = conv.out_channels
            self._tensors += [torch.empty(size) for size in (maps, maps, room * side * side * maps)]
            self.layout.blocks[n - 1] = layouts.Block(
                *(conv.in_channels, maps, conv.kernel_size[0], conv.stride[0], side),
                model.stem.norm_first,
                LEAKY_SLOPE if model.description.activation == "leaky-relu" else 0,
                *(norm.eps, norm.momentum),
                *map(Parameter.of, (conv.weight, conv.bias, norm.weight, norm.bias)),
                *map(address, (norm.running_mean, norm.running_var, *self._tensors[-3:])),
            )
