"""Efficient-CapsNet's training step and inference, each one call into `c/network.c`."""

import math
from ctypes import byref, c_double

import numpy as np
import torch

from implementations.interface import Array, Batch, State
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels import layouts
from implementations.pytorch.kernels.library import Library
from implementations.pytorch.network import TorchNetwork
from implementations.pytorch.optimiser import BETA1, BETA2, EPSILON


class CompiledTorchNetwork(TorchNetwork):
    """`stages` and `decode` are for looking inside, and stay on the stock operations."""

    # Of the arithmetic. `tests/pytorch/test_arithmetic.py` says when it must change.
    VERSION = "a0b9fe50"

    def __init__(self, model: EfficientCapsNet, library: Library) -> None:
        super().__init__(model)
        self.kernels, self.notice = f"compiled {self.VERSION}, {library.build}", library.notice
        self._description = model.description
        self._layout = layouts.Network.of(model, self._optimiser)
        self._functions = library.functions
        self._functions.train_step.restype = c_double

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        # C checks nothing, so every size that it will read is checked here.
        description, images = self._description, self._images(batch.images)
        rows = (len(images), description.objects)
        labels = np.ascontiguousarray(batch.labels, np.int64).reshape(rows)
        targets = np.ascontiguousarray(batch.targets, np.float32).reshape(*rows, *images.shape[1:])
        if not 0 <= labels.min() <= labels.max() < description.classes:
            raise ValueError(f"labels must be from 0 to {description.classes - 1}")
        steps = self._optimiser.steps = self._optimiser.steps + 1
        rate = learning_rate * math.sqrt(1 - BETA2**steps) / (1 - BETA1**steps)
        step = layouts.AdamStep(rate, 1 - BETA1, 1 - BETA2, EPSILON)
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
