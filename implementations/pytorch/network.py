"""A model and its optimiser, behind the NumPy interface."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from implementations.interface import Array, Batch, State, capsule_lengths
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.optimiser import KerasAdam, gradient_of
from implementations.pytorch.taps import Stages
from implementations.pytorch.weights import TensorPlace, read, slots, to_array

# Images in one inference pass: few enough to stay in a CPU's cache, or enough to fill a GPU.
_CHUNK = {"cpu": 32, "cuda": 512}
_STAGES_WITH_CHANNELS = ("stem.", "reconstructions")

Head = Callable[[Tensor, Batch, float | None, bool], Tensor]
"""Of the capsules, their batch, our optimiser's rate, and whether the margin loss counts."""


class TorchNetwork:
    kernels: str
    notice: str | None
    has_our_optimiser = True
    lends_model = False
    """Whether a user's code holds the model, and not only its parameters."""

    def __init__(self, model: CapsuleModel) -> None:
        # Some optimisers, such as LBFGS, need PyTorch's usual layout.
        if self.has_our_optimiser:
            model.store_channels_last()
        self.model, self.description = model, model.description
        self.classifier: Callable[[Tensor], Tensor] = model
        """The model, or a faster way to call it."""
        self.head: Head | None = None
        """A faster way to the loss. Given a rate, it also trains the decoder."""
        self._trainable = {name: s for name, s in slots(model).items() if s.tensor.requires_grad}
        parameter = next(model.parameters())
        self._device, self._dtype = parameter.device, parameter.dtype

    @cached_property
    def optimiser(self) -> KerasAdam:
        return KerasAdam(self._trainable)

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        loss = self._backpropagate(batch, learning_rate)
        self.optimiser.step(learning_rate, with_decoder=self.head is None)
        return loss.item()

    def scores(self, images: Array) -> Array:
        return capsule_lengths(self.predict(images))

    def predict(self, images: Array) -> Array:
        with self._scoring():
            model = self.model.eval()
            predictor = model.predictor() if self.classifier is model else self.classifier
            return self._in_chunks(lambda chunk: predictor(_channels_first(chunk)), images)

    def decode(self, capsules: Array) -> Array:
        with torch.inference_mode():
            return self._in_chunks(lambda c: _channels_last(self.model.decode(c)), capsules)

    def stages(self, batch: Batch, training: bool) -> dict[str, Array]:
        with self._statistics_kept(), torch.no_grad():
            self.model.train(training)
            stages = self.model.stages(_channels_first(self._tensor(batch.images)))
            stages |= self._losses(stages["capsules"], batch)
        return {
            name: to_array(_channels_last(x) if name.startswith(_STAGES_WITH_CHANNELS) else x)
            for name, x in stages.items()
        }

    def gradients(self, batch: Batch) -> dict[str, Array]:
        with self._statistics_kept():
            self._backpropagate(batch)
        trainable = self._trainable.items()
        return read({name: TensorPlace(gradient_of(p), axes) for name, (p, axes) in trainable})

    def state(self) -> State:
        return State(self.model.weights(), self.optimiser.steps, *self.optimiser.moments())

    def restore(self, state: State) -> None:
        self.model.load_weights(state.weights)
        self.optimiser.restore(state.step, state.first_moments, state.second_moments)

    def to_onnx(self, pixel_scale: int) -> bytes:
        from implementations.pytorch.onnx_export import to_onnx  # It needs the extra.

        return to_onnx(self.model, pixel_scale)

    def _scoring(self) -> AbstractContextManager[object]:
        return torch.inference_mode()

    def _losses(self, capsules: Tensor, batch: Batch) -> Stages:
        labels = torch.from_numpy(batch.labels.astype(np.int64)).to(self._device)
        targets = _channels_first(self._tensor(batch.targets))
        return self.model.loss_stages(capsules, labels, targets)

    def _head_loss(self, head: Head, capsules: Tensor, batch: Batch, rate: float | None) -> Tensor:
        return head(capsules, batch, rate, True)

    def _backpropagate(self, batch: Batch, rate: float | None = None) -> Tensor:
        """With a rate, it is part of a step of our optimiser."""
        self.model.zero_grad()
        self.model.train()
        capsules = self.classifier(_channels_first(self._tensor(batch.images)))
        if self.head:
            loss = self._head_loss(self.head, capsules, batch, rate)
        else:
            loss = self._losses(capsules, batch)["loss"]
        torch.autograd.backward(loss)
        return loss.detach()

    @contextmanager
    def _statistics_kept(self) -> Iterator[None]:
        saved = [(buffer, buffer.clone()) for buffer in self.model.buffers()]
        try:
            yield
        finally:
            for buffer, values in saved:
                buffer.copy_(values)

    def _tensor(self, array: Array) -> Tensor:
        """Always a copy with standard strides: layout and alignment can change the rounding."""
        tensor = torch.empty(array.shape, dtype=self._dtype)
        tensor.numpy()[...] = array
        return tensor.to(self._device)

    def _in_chunks(self, function: Callable[[Tensor], Tensor], inputs: Array) -> Array:
        size = _CHUNK[self._device.type]
        first = function(self._tensor(inputs[:size])).numpy(force=True)
        outputs = np.empty((len(inputs), *first.shape[1:]), first.dtype)
        outputs[:size] = first
        for start in range(size, len(inputs), size):
            chunk = slice(start, start + size)
            outputs[chunk] = function(self._tensor(inputs[chunk])).numpy(force=True)
        return outputs


def _channels_first(images: Tensor) -> Tensor:
    return images.movedim(-1, -3)


def _channels_last(images: Tensor) -> Tensor:
    return images.movedim(-3, -1)
