"""All that follows the class capsules, in `c/network.c`: the losses, and the dense decoder."""

from ctypes import CDLL, byref, c_double
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from implementations.interface import Array, Batch
from implementations.models.base import CapsuleNetwork
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.kernels import layouts
from implementations.pytorch.kernels.layouts import pointer
from implementations.pytorch.optimiser import KerasAdam


def labels_and_targets(
    description: CapsuleNetwork, batch: Batch
) -> tuple[NDArray[np.int64], Array]:
    """C checks nothing, so every size that it will read is checked here."""
    rows = (len(batch.images), description.objects)
    labels = np.ascontiguousarray(batch.labels, np.int64).reshape(rows)
    description.check_labels(labels)
    targets = np.ascontiguousarray(batch.targets, np.float32)
    return labels, targets.reshape(*rows, *description.image_shape)


class CompiledHead:
    """With our optimiser, the decoder takes its Adam step while its weights are in the cache."""

    def __init__(self, model: CapsuleModel, optimiser: KerasAdam | None, functions: CDLL) -> None:
        self._description, self._functions = model.description, functions
        self._parameters = list(model.decoder.parameters()) if model.decoder else []
        self._optimiser = optimiser
        self._stepped = layouts.Dense.under_adam(model.description, optimiser) if optimiser else []
        functions.head_step.restype = c_double

    def __call__(
        self, capsules: Tensor, batch: Batch, rate: float | None, with_margin: bool
    ) -> Tensor:
        description, images = self._description, len(batch.images)
        labels, targets = labels_and_targets(description, batch)
        size = description.classes * description.class_dimension
        v = capsules.detach().float().reshape(images, size).contiguous()
        inputs, gradients = [capsules], [torch.empty_like(v).view(capsules.shape)]
        if self._optimiser and rate is not None:
            step, decoder = layouts.AdamStep.of(rate, self._optimiser.steps + 1), self._stepped
        else:
            # Looked up at each step, since a user's optimiser may move a parameter.
            values = [parameter.detach().float().contiguous() for parameter in self._parameters]
            inputs, gradients = (
                inputs + self._parameters,
                [*gradients, *map(torch.empty_like, values)],
            )
            step, decoder = layouts.AdamStep(), layouts.Dense.for_gradients(values, gradients[1:])
        loss = self._functions.head_step(
            *(byref(layouts.Network.of_head(description, decoder)), byref(step), pointer(v)),
            *(labels.ctypes, targets.ctypes, images, torch.get_num_threads(), with_margin),
            pointer(gradients[0]),
        )
        # Also where a user's code has cut the capsules off, which the runner finds and explains.
        known = torch.tensor(loss, dtype=torch.float32, requires_grad=True)
        value: Tensor = _Known.apply(known, gradients, *inputs)  # type: ignore[no-untyped-call]
        return value


class _Known(torch.autograd.Function):
    """A loss whose gradients have been worked out with it. It may be added to, but not scaled."""

    @staticmethod
    def forward(context: Any, loss: Tensor, gradients: list[Tensor], *inputs: Tensor) -> Tensor:
        context.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(context: Any, d_loss: Tensor) -> tuple[Tensor | None, ...]:
        assert d_loss == 1
        # Autograd copies a gradient that anything else still holds.
        return None, None, *vars(context).pop("gradients")
