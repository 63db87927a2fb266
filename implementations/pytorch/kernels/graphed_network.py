"""A training step on a GPU, captured once as a CUDA graph and then replayed.

A step is a few hundred small kernels, and launching them from Python takes longer than running
them. Each network replays on a stream of its own, so networks in different threads overlap.
"""

import math
import threading
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
import torch
from torch import Tensor

from implementations.interface import Batch
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.network import TorchNetwork
from implementations.pytorch.optimiser import corrected_rate

# A process can capture one graph at a time.
_CAPTURING = threading.Lock()
# A graph's inputs start on multiples of this many floats, as fresh tensors do.
_ALIGNMENT = 128

Shapes = Mapping[str, tuple[int, ...]]


class GraphedTorchNetwork(TorchNetwork):
    """All but training stays on the stock operations.

    Only the thread that first trains it may do so again: its graphs use that thread's cuBLAS
    workspace, which two graphs must not do at once.
    """

    kernels = "CUDA graph 1"

    def __init__(self, model: CapsuleModel) -> None:
        super().__init__(model)
        self._stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        self._graphs: dict[int, _StepGraph] = {}

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        one = Batch(batch.images[None], batch.labels[None], batch.targets[None])
        return self.train_steps(one, learning_rate)[0]

    def train_steps(self, batches: Batch, learning_rate: float) -> list[float]:
        steps, size = batches.images.shape[:2]
        self.model.check_size(np.moveaxis(batches.images[0], -1, -3).shape)
        # On a GPU, a label out of range would end every trial in the process.
        self.description.check_labels(batches.labels)
        if size not in self._graphs:
            self._graphs[size] = self._capture(size)
        graph = self._graphs[size]
        rates = [corrected_rate(learning_rate, self.optimiser.steps + 1 + n) for n in range(steps)]
        self.optimiser.steps += steps
        rows = graph.rows(steps, vars(batches) | {"rate": np.array(rates)})
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            return graph.replay(rows)

    def _capture(self, size: int) -> "_StepGraph":
        description = self.description
        image, objects = description.image_shape, (size, description.objects)
        shapes = {"images": (size, *image), "labels": objects, "targets": (*objects, *image)}
        graph = _StepGraph(shapes | {"rate": ()})
        # Autograd's own threads would lend every network the same workspace.
        with _CAPTURING, torch.autograd.set_multithreading_enabled(False):
            # The libraries cannot start up during a capture, so one step is taken and undone.
            before = self.state()
            self._step(**graph.inputs)
            self.restore(before)
            graph.capture(self._step)
        return graph

    def _step(self, images: Tensor, labels: Tensor, targets: Tensor, rate: Tensor) -> Tensor:
        self.model.zero_grad()
        capsules = self.model.train()(images.movedim(-1, -3))
        loss = self.model.loss(capsules, labels.long(), targets.movedim(-1, -3))
        torch.autograd.backward(loss)
        self.optimiser.step_at(rate)
        return loss.detach()


class _StepGraph:
    """Its inputs are parts of one row of floats, so that a step needs a single copy."""

    def __init__(self, shapes: Shapes) -> None:
        self._parts, width = {}, 0
        for name, shape in shapes.items():
            self._parts[name] = slice(width, width + math.prod(shape))
            width += math.ceil(math.prod(shape) / _ALIGNMENT) * _ALIGNMENT
        self._row = torch.zeros(width, device="cuda")
        self.inputs = {name: self._row[self._parts[name]].view(shapes[name]) for name in shapes}
        self._graph = torch.cuda.CUDAGraph()

    def capture(self, step: Callable[..., Tensor]) -> None:
        # `torch.cuda.graph` would wait for the whole GPU, which other threads keep busy.
        with torch.cuda.stream(_capture_stream()):
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                self._loss = step(**self.inputs)
            finally:
                self._graph.capture_end()

    def rows(self, steps: int, inputs: Mapping[str, np.ndarray]) -> Tensor:
        rows = torch.empty(steps, len(self._row), pin_memory=True)
        for name, part in self._parts.items():
            rows.numpy()[:, part] = inputs[name].reshape(steps, -1)
        return rows

    def replay(self, rows: Tensor) -> list[float]:
        losses = self._row.new_empty(len(rows))
        for row, loss in zip(rows.cuda(non_blocking=True), losses, strict=True):
            self._row.copy_(row)
            self._graph.replay()
            loss.copy_(self._loss)
        # Any other way to wait spins, on a core that the augmentation needs.
        done = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
        done.record()
        done.synchronize()
        return losses.tolist()


@cache
def _capture_stream() -> torch.cuda.Stream:
    """Streams come from a pool for each priority, so no network replays on this one."""
    return torch.cuda.Stream(priority=-1)  # type: ignore[no-untyped-call]
