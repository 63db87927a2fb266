"""Dense layers on oneDNN. PyTorch sends them to MKL, which runs at half the rate on AMD's CPUs."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def use_for_dense_layers(model: nn.Module) -> None:
    """For a float32 model on the CPU. Does nothing where PyTorch lacks either library."""
    if not (torch.backends.mkl.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")):  # type: ignore[no-untyped-call]
        return
    for layer in model.modules():
        if isinstance(layer, nn.Linear):
            layer.forward = partial(_Linear.apply, layer.weight, layer.bias)  # type: ignore[method-assign]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor, x: Tensor) -> Tensor:
        context.save_for_backward(weight, x)
        return _linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, x = context.saved_tensors
        return _linear(gradient.T, x.T), gradient.sum(dim=0), _linear(gradient, weight.T)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y
