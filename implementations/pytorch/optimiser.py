"""Adam in Keras's form, on PyTorch's fused kernel."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor
from torch.optim.adam import adam

from implementations.interface import Array
from implementations.pytorch.weights import TensorPlace, read, write

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-7
# After this many steps, PyTorch's own corrections for bias are exactly 1.
_LONG_AFTER_THE_START = 1_000_000


class KerasAdam:
    """Uses the functional `adam`: the optimiser classes import the compiler, which is slow."""

    def __init__(self, parameters: Mapping[str, TensorPlace]) -> None:
        self.steps = 0
        self._parameters = parameters
        self._first = _zeros_like(parameters)
        self._second = _zeros_like(parameters)

    def step(self, learning_rate: float) -> None:
        """Update the parameters from their `grad`."""
        self.steps += 1
        # Keras adds ε before correcting the second moment's bias, and PyTorch after.
        self._update(self.steps - 1, learning_rate, EPSILON / math.sqrt(1 - BETA2**self.steps))

    def count_step(self, learning_rate: float) -> float:
        """For a step that is taken elsewhere: its rate, with both corrections for bias in it."""
        self.steps += 1
        return learning_rate * math.sqrt(1 - BETA2**self.steps) / (1 - BETA1**self.steps)

    def step_at(self, rate: Tensor) -> None:
        """`step` at a rate from `count_step`. Nothing else in it varies, so a graph can hold it."""
        self._update(_LONG_AFTER_THE_START, rate, EPSILON)

    def _update(self, steps_before: int, rate: float | Tensor, epsilon: float) -> None:
        parameters = _tensors(self._parameters)
        gradients = [p.grad for p in parameters if p.grad is not None]
        counts = parameters[0].new_full((len(parameters),), steps_before, dtype=torch.float32)
        with torch.no_grad():
            adam(
                parameters,
                gradients,
                exp_avgs=_tensors(self._first),
                exp_avg_sqs=_tensors(self._second),
                max_exp_avg_sqs=[],
                state_steps=list(counts.unbind()),
                fused=True,
                amsgrad=False,
                beta1=BETA1,
                beta2=BETA2,
                lr=rate,
                weight_decay=0.0,
                eps=epsilon,
                maximize=False,
            )

    def tensors(self, name: str) -> tuple[Tensor, Tensor, Tensor]:
        """A parameter and its two moments, which share its layout and never move in memory."""
        return self._parameters[name].tensor, self._first[name].tensor, self._second[name].tensor

    def moments(self) -> tuple[dict[str, Array], dict[str, Array]]:
        return (read(self._first), read(self._second)) if self.steps else ({}, {})

    def restore(self, steps: int, first: Mapping[str, Array], second: Mapping[str, Array]) -> None:
        for moments, saved in ((self._first, first), (self._second, second)):
            if steps:
                write(moments, saved)
            else:
                for tensor in _tensors(moments):
                    tensor.zero_()
        self.steps = steps


def _zeros_like(parameters: Mapping[str, TensorPlace]) -> dict[str, TensorPlace]:
    # The fused kernel walks raw memory, so a moment must have its parameter's layout.
    return {name: TensorPlace(torch.zeros_like(p), axes) for name, (p, axes) in parameters.items()}


def _tensors(slots: Mapping[str, TensorPlace]) -> list[Tensor]:
    return [slot.tensor for slot in slots.values()]
