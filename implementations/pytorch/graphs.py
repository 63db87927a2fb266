"""Replays a forward and backward pass as one CUDA graph.

A pass is some 300 small kernels, and Python takes several times longer to launch them than a GPU
takes to run them. A replay runs the same kernels, so its results are the same bits.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


class CapturedPass:
    """For inputs of one shape. The parameters must keep their memory, and change only in place."""

    def __init__(
        self,
        backpropagate: Callable[..., Tensor],
        parameters: Sequence[Tensor],
        examples: Sequence[Tensor],
    ) -> None:
        """Really runs `backpropagate` once, as the libraries cannot start up during a capture."""
        self._parameters = parameters
        self._inputs = [example.to(parameters[0].device) for example in examples]
        self._graph = torch.cuda.CUDAGraph()
        backpropagate(*self._inputs)
        with _own_workspace(), torch.cuda.graph(self._graph):
            self._loss = backpropagate(*self._inputs)
        self._gradients = [parameter.grad for parameter in parameters]

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        """Sets each parameter's `grad`, and returns the loss. The next call overwrites both."""
        for captured, values in zip(self._inputs, inputs, strict=True):
            captured.copy_(values, non_blocking=True)
        self._graph.replay()
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient
        return self._loss


@contextmanager
def _own_workspace() -> Iterator[None]:
    """Graphs would otherwise share cuBLAS's scratch memory, and the first to go could free it."""
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()
