"""A backend in a worker process, used as if it were here. The caller imports no framework."""

import itertools
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from functools import cache
from typing import Any, Protocol, Self

from audit.runner.trial.building import Built
from audit.runner.workers.devices import Placement, place_and_keep, without_gpu
from audit.runner.workers.process import WorkerProcess, checked_backend
from audit.runner.workers.wire import Message
from implementations.interface import Array, Batch, Device, Kernels, Precision, State
from implementations.models import Description, listed


@cache
def _say_once(line: str) -> None:
    print(line, file=sys.stderr)


def build_request(
    handle: int, kept: Iterable[int], description: Description, weights: Mapping[str, Array]
) -> Message:
    """What every way to build takes in `NetworkOperations`."""
    return {
        "handle": handle,
        "kept": list(kept),
        "description": asdict(listed(description)),
        "weights": dict(weights),
    }


class RemoteBackend:
    """A `Backend`. Use it in a `with` block, and from one thread at a time.

    The process starts at once and, unless a GPU has to be tried, loads its framework in the
    background. If a GPU is passed over, standard error says why. Only the newest `KEPT_NETWORKS`
    networks stay usable.
    """

    KEPT_NETWORKS = 4

    def __init__(
        self, name: str | None = None, device: Device | Placement = "cpu", threads: int = 1
    ) -> None:
        self.name = checked_backend(name)
        if isinstance(device, Placement):
            placement, worker = device, None
        else:
            placement, worker = place_and_keep(self.name, device, threads)
        self._explain(placement)
        self._worker = worker or WorkerProcess(
            self.name,
            placement.device,
            placement.gpu(0),
            threads,
            on_fallback=lambda reason: self._explain(without_gpu(reason)),
        )
        self._handles = itertools.count()

    def _explain(self, placement: Placement) -> None:
        if placement.fell_back:
            _say_once(placement.line(self.name, {}))

    def build(
        self,
        description: Description,
        weights: Mapping[str, Array],
        precision: Precision = "float32",
    ) -> "RemoteNetwork":
        """On the stock kernels."""
        arguments = self._new_network(description, weights)
        self._worker.call("build", arguments | {"precision": precision})
        return RemoteNetwork(self._worker, arguments["handle"])

    def build_fastest(
        self, description: Description, weights: Mapping[str, Array], in_parts: bool = False
    ) -> Built:
        """As a trial with `--kernels auto` gets it, or `in_parts` as one with a user's code."""
        arguments = self._new_network(description, weights)
        choice = self._worker.call("build_fastest", arguments | {"in_parts": in_parts})
        return Built(RemoteNetwork(self._worker, arguments["handle"]), **choice)

    def build_with_user_code(
        self,
        description: Description,
        weights: Mapping[str, Array],
        seed: int,
        step: int,
        kernels: Kernels,
    ) -> tuple[Built, Description]:
        """Runs that code, so it must be allowed. Also the description, fitted to what it returns.

        What the code draws, as it builds and as it scores, follows from the `seed` and `step`.
        """
        arguments = self._new_network(description, weights)
        arguments |= {"seed": seed, "step": step, "kernels": kernels}
        reply = self._worker.call("build_with_user_code", arguments)
        built = Built(RemoteNetwork(self._worker, arguments["handle"]), **reply["choice"])
        return built, replace(description, **reply["fit"])

    def _new_network(self, description: Description, weights: Mapping[str, Array]) -> Message:
        handle = next(self._handles)
        kept = range(handle + 1 - self.KEPT_NETWORKS, handle)
        return build_request(handle, kept, description, weights)

    def environment(self) -> dict[str, str]:
        """The backend's own, with the release, commit, Python, NumPy and processor."""
        return dict(self._worker.call("environment", {}))

    def close(self) -> None:
        self._worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Callee(Protocol):
    """A process that serves `NetworkOperations`."""

    def call(self, operation: str, arguments: Message) -> Any: ...


class RemoteNetwork:
    """A `Network`."""

    def __init__(self, worker: _Callee, handle: int) -> None:
        self._worker = worker
        self._handle = handle

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        return float(self._call("train_step", batch=vars(batch), learning_rate=learning_rate))

    def scores(self, images: Array) -> Array:
        scores: Array = self._worker.call("scores", {"handle": self._handle, "images": images})
        return scores

    def predict(self, images: Array) -> Array:
        capsules: Array = self._call("predict", images=images)
        return capsules

    def decode(self, capsules: Array) -> Array:
        images: Array = self._call("decode", capsules=capsules)
        return images

    def stages(self, batch: Batch, training: bool) -> dict[str, Array]:
        return dict(self._call("stages", batch=vars(batch), training=training))

    def gradients(self, batch: Batch) -> dict[str, Array]:
        return dict(self._call("gradients", batch=vars(batch)))

    def state(self) -> State:
        return State(**self._call("state"))

    def weights(self) -> dict[str, Array]:
        """`state().weights`, without sending Adam's moments, which are twice as large."""
        return dict(self._worker.call("weights", {"handle": self._handle}))

    def restore(self, state: State) -> None:
        self._call("restore", state=vars(state))

    def to_onnx(self, pixel_scale: int) -> bytes:
        """From `images`, channels first and not yet divided, to `scores`. On built-in backends."""
        return bytes(self._call("to_onnx", pixel_scale=pixel_scale))

    def _call(self, method: str, **arguments: Any) -> Any:
        request = {"handle": self._handle, "method": method, "arguments": arguments}
        return self._worker.call("network", request)
