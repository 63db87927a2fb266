"""Efficient-CapsNet's stem, and perhaps its routing, in C but under autograd."""

from ctypes import CDLL, byref
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels import layouts
from implementations.pytorch.kernels.layouts import pointer
from implementations.pytorch.optimiser import gradient_of


class CompiledClassifier:
    """Called as the model is, in either mode."""

    def __init__(self, model: EfficientCapsNet, functions: CDLL, with_routing: bool) -> None:
        self.model, self.functions, self.with_routing = model, functions, with_routing
        functions.stem_forward.restype = layouts.Stem
        # C works on copies, since a user's optimiser may keep a parameter anywhere, in any order.
        self.copies: dict[Tensor, Tensor] = {
            p: torch.empty_like(p, memory_format=torch.channels_last)
            if p.ndim == 4
            else torch.empty_like(p)
            for p in model.stem.parameters()
        }
        others = [model.primary.kernel, model.primary.bias]
        others += model.routing.parameters() if with_routing else ()
        self.copies |= {p: p.new_empty(p.shape) for p in others}
        self._stem = layouts.Stem.of(model, self._place)
        self.routing = layouts.Network()
        if with_routing:
            self.routing.routing = layouts.Routing.of(model, self._place)

    def _place(self, parameter: Tensor) -> layouts.Parameter:
        return layouts.Parameter.of(self.copies[parameter])

    def __call__(self, images: Tensor) -> Tensor:
        model = self.model
        model.check_size(images.shape)
        pixels = images.permute(0, 2, 3, 1).contiguous()
        if model.training:
            found: Tensor = _Classifier.apply(self, pixels, *self.copies)  # type: ignore[no-untyped-call]
        else:
            found = self.routed(self.run(self.functions.stem_predict, pixels)[0])
        return found if self.with_routing else model.routing(model.primary.capsules(found))

    def run(self, function: Any, pixels: Tensor) -> tuple[Tensor, Any]:
        with torch.no_grad():
            for parameter, copy in self.copies.items():
                copy.copy_(parameter)
        s = pixels.new_empty(len(pixels), self.model.description.conv4.maps)
        return s, function(byref(self._stem), *_batch(pixels), pointer(s))

    def routed(self, s: Tensor) -> Tensor:
        if not self.with_routing:
            return s
        description = self.model.description
        v = s.new_empty(len(s), description.classes, description.class_dimension)
        self.functions.route_all(byref(self.routing), *_batch(s), pointer(v))
        return v


class _Maps:
    """What a forward pass keeps in C's memory, whether or not a backward one follows."""

    def __init__(self, layout: layouts.Stem, functions: CDLL) -> None:
        self.layout, self._free = byref(layout), functions.stem_free

    def __del__(self) -> None:
        self._free(self.layout)


class _Classifier(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, own: CompiledClassifier, pixels: Tensor, *parameters: Tensor
    ) -> Tensor:
        s, layout = own.run(own.functions.stem_forward, pixels)
        context.own, context.maps = own, _Maps(layout, own.functions)
        context.save_for_backward(pixels, s if own.with_routing else None, *parameters)
        return own.routed(s)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        own, (pixels, s, *_), d_s = context.own, context.saved_tensors, gradient.contiguous()
        if own.with_routing:
            d_v, d_s = d_s, torch.empty_like(s)
            given = (byref(own.routing), pointer(s), pointer(d_v), len(s))
            own.functions.route_all_back(*given, pointer(d_s))
        own.functions.stem_backward(context.maps.layout, *_batch(pixels), pointer(d_s))
        # In the parameter's layout, or autograd would copy it again.
        kept = (torch.empty_like(p).copy_(gradient_of(copy)) for p, copy in own.copies.items())
        return None, None, *kept


def _batch(rows: Tensor) -> tuple[object, int, int]:
    return pointer(rows), len(rows), torch.get_num_threads()
