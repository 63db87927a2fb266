"""Efficient-CapsNet's training step and inference, on the compiled kernels."""

import math
from ctypes import byref, c_double, c_float

import torch
from torch import Tensor

from implementations.interface import Array, Batch, State
from implementations.pytorch.capsules import lengths, margin_loss
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels.layouts import AdamStep, Dense, Trained, Update, address
from implementations.pytorch.kernels.library import Library
from implementations.pytorch.kernels.stem import CompiledStem
from implementations.pytorch.network import TorchNetwork
from implementations.pytorch.optimiser import BETA1, BETA2, EPSILON


class CompiledNetwork(TorchNetwork):
    """`stages` and `decode` are for looking inside, and stay on the stock operations."""

    _model: EfficientCapsNet

    def __init__(self, model: EfficientCapsNet, library: Library) -> None:
        super().__init__(model)
        self.kernels = library.name
        self._functions = library.functions
        self._functions.decoder_step.restype = c_double
        updates = []
        for name, (parameter, _) in self._trainable.items():
            if not name.startswith("decoder."):
                parameter.grad = torch.zeros_like(parameter)
                updates.append(Update(self._trained(name), address(parameter.grad), parameter.numel()))
        self._updates = (Update * len(updates))(*updates)
        layers = [
            Dense(*layer.parameters[0].shape, *(self._trained(p.name) for p in layer.parameters))
            for layer in model.description.decoder_layers()
        ]
        self._decoder = (Dense * len(layers))(*layers)
        self._stem = CompiledStem(model, library.functions)

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        model, images = self._model, self._images(batch.images)
        labels = torch.tensor(batch.labels, dtype=torch.int64)
        s = self._stem.forward(images).requires_grad_()
        capsules = model.routing(model.primary.squash(s))
        scores = lengths(capsules)
        margin = margin_loss(scores, labels)
        loss, step = margin.item(), self._next_adam_step(learning_rate)
        model.routing.zero_grad(set_to_none=False)
        if model.decoder is None:
            torch.autograd.backward(margin)
        else:
            masked = model.masked(capsules, scores, labels)
            error, gradient = self._train_decoder(masked, batch.targets, step)
            loss += model.description.reconstruction_weight * error
            torch.autograd.backward([margin, masked], [None, gradient])
        self._stem.backward(images, s.grad.contiguous())
        threads = torch.get_num_threads()
        self._functions.adam_update_all(byref(step), self._updates, len(self._updates), threads)
        return loss

    def predict(self, images: Array) -> Array:
        with torch.inference_mode():
            s = self._stem.predict(self._images(images))
            return self._model.routing(self._model.primary.squash(s)).numpy()

    def gradients(self, batch: Batch) -> dict[str, Array]:
        """The decoder's never leave its kernel, so they are read from Adam's first moments."""
        before = self.state()
        try:
            self.restore(State(before.weights))
            self.train_step(batch, 0.0)
            return {name: m / (1 - BETA1) for name, m in self.state().first_moments.items()}
        finally:
            self.restore(before)

    def _images(self, images: Array) -> Tensor:
        tensor = self._tensor(images)
        self._model.check_size(tensor.movedim(-1, -3))
        return tensor

    def _trained(self, name: str) -> Trained:
        return Trained(*map(address, self._optimiser.tensors(name)))

    def _next_adam_step(self, learning_rate: float) -> AdamStep:
        self._optimiser.steps += 1
        steps = self._optimiser.steps
        rate = learning_rate * math.sqrt(1 - BETA2**steps) / (1 - BETA1**steps)
        return AdamStep(rate, 1 - BETA1, 1 - BETA2, EPSILON)

    def _train_decoder(self, masked: Tensor, targets: Array, step: AdamStep) -> tuple[float, Tensor]:
        masked = masked.contiguous()
        wanted = self._tensor(targets).view(len(masked), self._decoder[-1].outputs)
        gradient = torch.empty_like(masked)
        error: float = self._functions.decoder_step(
            *(self._decoder, len(self._decoder), byref(step), address(masked), address(wanted)),
            *(len(masked), c_float(self._model.description.reconstruction_weight)),
            *(torch.get_num_threads(), address(gradient)),
        )
        return error, gradient
