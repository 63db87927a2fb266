"""All that follows the class capsules, in `c/network.c`: the losses, and the decoder's training."""

from ctypes import CDLL, byref, c_double
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from implementations.interface import Array, Batch
from implementations.models.base import CapsuleNetwork
from implementations.pytorch.kernels import layouts
from implementations.pytorch.kernels.layouts import pointer
from implementations.pytorch.optimiser import KerasAdam


def labels_and_targets(
    description: CapsuleNetwork, batch: Batch
) -> tuple[NDArray[np.int64], Array]:
    """C checks nothing, so every size that it will read is checked here."""
    rows = (len(batch.images), description.objects)
    labels = np.ascontiguousarray(batch.labels, np.int64).reshape(rows)
    if not 0 <= labels.min() <= labels.max() < description.classes:
        raise ValueError(f"labels must be from 0 to {description.classes - 1}")
    targets = np.ascontiguousarray(batch.targets, np.float32)
    return labels, targets.reshape(*rows, *description.image_shape)


class CompiledHead:
    def __init__(self, description: CapsuleNetwork, optimiser: KerasAdam, functions: CDLL) -> None:
        self._description, self._optimiser, self._functions = description, optimiser, functions
        self._layout = layouts.Network.of_head(description, optimiser)
        functions.head_step.restype = c_double

    def __call__(self, capsules: Tensor, batch: Batch, rate: float, with_margin: bool) -> Tensor:
        """The loss. The decoder takes its Adam step now, while its weights are in the cache."""
        description, images = self._description, len(batch.images)
        labels, targets = labels_and_targets(description, batch)
        size = description.classes * description.class_dimension
        v = capsules.detach().float().reshape(images, size).contiguous()
        step, d_v = layouts.AdamStep.of(rate, self._optimiser.steps + 1), torch.empty_like(v)
        loss = self._functions.head_step(
            *(byref(self._layout), byref(step), pointer(v), labels.ctypes, targets.ctypes),
            *(images, torch.get_num_threads(), with_margin, pointer(d_v)),
        )
        # Also where a user's code has cut the capsules off, which the runner finds and explains.
        known: Tensor = _Known.apply(capsules, d_v.requires_grad_(), loss)  # type: ignore[no-untyped-call]
        return known


class _Known(torch.autograd.Function):
    """A loss whose gradient has been worked out with it."""

    @staticmethod
    def forward(context: Any, capsules: Tensor, gradient: Tensor, loss: float) -> Tensor:
        context.save_for_backward(gradient.view(capsules.shape))
        return gradient.new_tensor(loss)

    @staticmethod
    def backward(context: Any, d_loss: Tensor) -> tuple[Tensor, None, None]:
        return d_loss * context.saved_tensors[0], None, None
