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

    def step(self, learning_rate: float, with_decoder: bool = True) -> None:
        """Update the parameters from their `grad`."""
        self.steps += 1
        # Keras adds ε before correcting the second moment's bias, and PyTorch after.
        epsilon = EPSILON / math.sqrt(1 - BETA2**self.steps)
        self._update(self.steps - 1, learning_rate, epsilon, with_decoder)

    def step_at(self, rate: Tensor) -> None:
        """At a `corrected_rate`, and not counted. Nothing else varies, so a graph can hold it."""
        self._update(_LONG_AFTER_THE_START, rate, EPSILON, with_decoder=True)

    def _update(
        self, steps_before: int, rate: float | Tensor, epsilon: float, with_decoder: bool
    ) -> None:
        names = [n for n in self._parameters if with_decoder or not n.startswith("decoder.")]
        parameters, first, second = map(list, zip(*map(self.tensors, names), strict=True))
        gradients = list(map(gradient_of, parameters))
        counts = parameters[0].new_full((len(parameters),), steps_before, dtype=torch.float32)
        with torch.no_grad():
            adam(
                parameters,
                gradients,
                exp_avgs=first,
                exp_avg_sqs=second,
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
            if steps and saved:
                write(moments, saved)
            else:
                for tensor in _tensors(moments):
                    tensor.zero_()
        self.steps = steps


def corrected_rate(learning_rate: float, step: int) -> float:
    """With both of Adam's corrections for bias in it. The first step is 1."""
    return learning_rate * math.sqrt(1 - BETA2**step) / (1 - BETA1**step)


def gradient_of(parameter: Tensor) -> Tensor:
    """Zero for one that the loss does not depend on."""
    return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad


def _zeros_like(parameters: Mapping[str, TensorPlace]) -> dict[str, TensorPlace]:
    # The fused kernel walks raw memory, so a moment must have its parameter's layout.
    return {name: TensorPlace(torch.zeros_like(p), axes) for name, (p, axes) in parameters.items()}


def _tensors(slots: Mapping[str, TensorPlace]) -> list[Tensor]:
    return [slot.tensor for slot in slots.values()]
