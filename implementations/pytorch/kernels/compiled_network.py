"""Efficient-CapsNet's training step and inference, each one call into `c/network.c`."""

from ctypes import byref, c_double

import numpy as np
import torch

from implementations.interface import Array, Batch, State
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels import layouts
from implementations.pytorch.kernels.compiled_head import labels_and_targets
from implementations.pytorch.kernels.library import Library
from implementations.pytorch.network import TorchNetwork
from implementations.pytorch.optimiser import BETA1


class CompiledTorchNetwork(TorchNetwork):
    """`stages` and `decode` are for looking inside, and stay on the stock operations."""

    # Of the arithmetic. `tests/pytorch/test_arithmetic.py` says when it must change.
    VERSION = "a0b9fe50"

    def __init__(self, model: EfficientCapsNet, library: Library) -> None:
        super().__init__(model)
        self.kernels, self.notice = f"compiled {self.VERSION}, {library.build}", library.notice
        self._description = model.description
        self._layout = layouts.Network.of(model, self.optimiser)
        self._functions = library.functions
        self._functions.train_step.restype = c_double

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        images = self._images(batch.images)
        labels, targets = labels_and_targets(self._description, batch)
        self.optimiser.steps += 1
        step = layouts.AdamStep.of(learning_rate, self.optimiser.steps)
        loss: float = self._functions.train_step(
            *(byref(self._layout), byref(step), images.ctypes, labels.ctypes, targets.ctypes),
            *(len(images), torch.get_num_threads()),
        )
        return loss

    def predict(self, images: Array) -> Array:
        description, images = self._description, self._images(images)
        shape = (len(images), description.classes, description.class_dimension)
        capsules, threads = np.empty(shape, np.float32), torch.get_num_threads()
        self._functions.predict(
            byref(self._layout), images.ctypes, len(images), threads, capsules.ctypes
        )
        return capsules

    def gradients(self, batch: Batch) -> dict[str, Array]:
        """The decoder's never leave its kernel, so all are read from Adam's first moments."""
        before = self.state()
        try:
            self.restore(State(before.weights))
            self.train_step(batch, 0.0)
            return {name: m / (1 - BETA1) for name, m in self.state().first_moments.items()}
        finally:
            self.restore(before)

    def _images(self, images: Array) -> Array:
        self.model.check_size(np.moveaxis(images, -1, -3).shape)
        return np.ascontiguousarray(images, np.float32)
