"""Dense layers on oneDNN. PyTorch sends them to MKL, which runs at half the rate on AMD's CPUs."""

from typing import Any

import torch
from torch import Tensor, nn


def is_available() -> bool:
    """The operator is private. Without MKL there is nothing to gain."""
    has_mkl: bool = torch.backends.mkl.is_available()  # type: ignore[no-untyped-call]
    return has_mkl and hasattr(torch.ops.mkldnn, "_linear_pointwise")


class OneDnnLinear(nn.Module):
    """Stands in for a float32 `nn.Linear` on the CPU, and shares its parameters."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _Linear.apply(self.weight, self.bias, x)  # type: ignore[no-untyped-call]
        return y


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Without a bias."""
    if not is_available():
        return x @ weight.T
    y: Tensor = _Linear.apply(weight, None, x)  # type: ignore[no-untyped-call]
    return y


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
        context.save_for_backward(weight, x)
        return _linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, Tensor]:
        weight, x = context.saved_tensors
        d_bias = gradient.sum(dim=0) if context.needs_input_grad[1] else None
        return _linear(gradient.T, x.T), d_bias, _linear(gradient, weight.T)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return y
