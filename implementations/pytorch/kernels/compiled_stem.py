"""Efficient-CapsNet with its stem in `c/stem.c`, under autograd, so that any code can follow it."""

from ctypes import CDLL, byref
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels import layouts
from implementations.pytorch.kernels.layouts import pointer
from implementations.pytorch.optimiser import gradient_of


class CompiledStem:
    """Called as the model is, in either mode."""

    def __init__(self, model: EfficientCapsNet, functions: CDLL) -> None:
        self.model, self.functions = model, functions
        functions.stem_forward.restype = layouts.Stem
        # C works on copies, since a user's optimiser may keep a parameter anywhere, in any order.
        self.copies: dict[Tensor, Tensor] = {
            p: torch.empty_like(p, memory_format=torch.channels_last)
            if p.ndim == 4
            else torch.empty_like(p)
            for p in model.stem.parameters()
        } | {p: torch.empty_like(p) for p in (model.primary.kernel, model.primary.bias)}
        self._layout = layouts.Stem.of(model, lambda p: layouts.Parameter.of(self.copies[p]))

    def __call__(self, images: Tensor) -> Tensor:
        model = self.model
        model.check_size(images.shape)
        pixels = images.permute(0, 2, 3, 1).contiguous()
        if model.training:
            s = _Stem.apply(self, pixels, *self.copies)  # type: ignore[no-untyped-call]
        else:
            s = self.run(self.functions.stem_predict, pixels)[0]
        v: Tensor = model.routing(model.primary.capsules(s))
        return v

    def run(self, function: Any, pixels: Tensor) -> tuple[Tensor, Any]:
        for parameter, copy in self.copies.items():
            copy.copy_(parameter.detach())
        s = pixels.new_empty(len(pixels), self.model.description.conv4.maps)
        return s, function(byref(self._layout), *_batch(pixels), pointer(s))


class _Maps:
    """What a forward pass keeps in C's memory, whether or not a backward one follows."""

    def __init__(self, layout: layouts.Stem, functions: CDLL) -> None:
        self.layout, self._free = byref(layout), functions.stem_free

    def __del__(self) -> None:
        self._free(self.layout)


class _Stem(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stem: CompiledStem, pixels: Tensor, *parameters: Tensor) -> Tensor:
        s, layout = stem.run(stem.functions.stem_forward, pixels)
        context.stem, context.maps = stem, _Maps(layout, stem.functions)
        context.save_for_backward(pixels, *parameters)
        return s

    @staticmethod
    @once_differentiable
    def backward(context: Any, d_s: Tensor) -> tuple[Tensor | None, ...]:
        stem, pixels, d_s = context.stem, context.saved_tensors[0], d_s.contiguous()
        stem.functions.stem_backward(context.maps.layout, *_batch(pixels), pointer(d_s))
        return None, None, *(gradient_of(copy).clone() for copy in stem.copies.values())


def _batch(pixels: Tensor) -> tuple[object, int, int]:
    return pointer(pixels), len(pixels), torch.get_num_threads()
