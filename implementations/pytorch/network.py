"""A model and its optimiser, behind the NumPy interface."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from implementations.interface import Array, Batch, State
from implementations.pytorch.base import CapsuleModel, Stages
from implementations.pytorch.graphs import CapturedPass
from implementations.pytorch.optimiser import KerasAdam
from implementations.pytorch.weights import Slot, read, slots, to_array

# Images in one inference pass: few enough to stay in a CPU's cache, or enough to fill a GPU.
_CHUNK = {"cpu": 32, "cuda": 512}
_STAGES_WITH_CHANNELS = ("stem.", "reconstructions")


class TorchNetwork:
    def __init__(self, model: CapsuleModel) -> None:
        self._model = model
        self._trainable = {name: s for name, s in slots(model).items() if s.tensor.requires_grad}
        self._optimiser = KerasAdam(self._trainable)
        parameter = next(model.parameters())
        self._device, self._dtype = parameter.device, parameter.dtype
        self._captured: dict[int, CapturedPass] = {}

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        inputs = self._inputs(batch)
        loss = self._replay(inputs) if self._device.type == "cuda" else self._backpropagate(*inputs)
        self._optimiser.step(learning_rate)
        return loss.item()

    def predict(self, images: Array) -> Array:
        with torch.inference_mode():
            predictor = self._model.predictor()
            return self._in_chunks(lambda chunk: predictor(_channels_first(chunk)), images)

    def decode(self, capsules: Array) -> Array:
        with torch.inference_mode():
            return self._in_chunks(lambda c: _channels_last(self._model.decode(c)), capsules)

    def stages(self, batch: Batch, training: bool) -> dict[str, Array]:
        with self._statistics_kept(), torch.no_grad():
            stages = self._run(*self._inputs(batch), training=training)
        return {
            name: to_array(_channels_last(x) if name.startswith(_STAGES_WITH_CHANNELS) else x)
            for name, x in stages.items()
        }

    def gradients(self, batch: Batch) -> dict[str, Array]:
        with self._statistics_kept():
            self._backpropagate(*self._inputs(batch))
        trainable = self._trainable.items()
        return read(
            {name: Slot(p.grad, axes) for name, (p, axes) in trainable if p.grad is not None}
        )

    def state(self) -> State:
        return State(self._model.weights(), self._optimiser.steps, *self._optimiser.moments())

    def restore(self, state: State) -> None:
        self._model.load_weights(state.weights)
        self._optimiser.restore(state.step, state.first_moments, state.second_moments)

    def _inputs(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        labels = torch.from_numpy(batch.labels.astype(np.int64))
        return self._tensor(batch.images), labels, self._tensor(batch.targets)

    def _run(self, *inputs: Tensor, training: bool) -> Stages:
        images, labels, targets = (tensor.to(self._device) for tensor in inputs)
        self._model.train(training)
        stages = self._model.stages(_channels_first(images))
        losses = self._model.loss_stages(stages["capsules"], labels, _channels_first(targets))
        return stages | losses

    def _backpropagate(self, *inputs: Tensor) -> Tensor:
        self._model.zero_grad()
        loss = self._run(*inputs, training=True)["loss"]
        torch.autograd.backward(loss)
        return loss.detach()

    def _replay(self, inputs: Sequence[Tensor]) -> Tensor:
        size = len(inputs[0])
        if size not in self._captured:
            parameters = [slot.tensor for slot in self._trainable.values()]
            with self._statistics_kept():
                self._captured[size] = CapturedPass(self._backpropagate, parameters, inputs)
        return self._captured[size](inputs)

    @contextmanager
    def _statistics_kept(self) -> Iterator[None]:
        saved = [(buffer, buffer.clone()) for buffer in self._model.buffers()]
        try:
            yield
        finally:
            for buffer, values in saved:
                buffer.copy_(values)

    def _tensor(self, array: Array) -> Tensor:
        """Always a copy with standard strides: layout and alignment can change the rounding."""
        tensor = torch.empty(array.shape, dtype=self._dtype)
        tensor.numpy()[...] = array
        return tensor

    def _in_chunks(self, function: Callable[[Tensor], Tensor], inputs: Array) -> Array:
        def apply(chunk: Array) -> Array:
            return function(self._tensor(chunk).to(self._device)).numpy(force=True)

        size = _CHUNK[self._device.type]
        first = apply(inputs[:size])
        outputs = np.empty((len(inputs), *first.shape[1:]), first.dtype)
        outputs[:size] = first
        for start in range(size, len(inputs), size):
            chunk = slice(start, start + size)
            outputs[chunk] = apply(inputs[chunk])
        return outputs


def _channels_first(images: Tensor) -> Tensor:
    return images.movedim(-1, -3)


def _channels_last(images: Tensor) -> Tensor:
    return images.movedim(-3, -1)
