"""In a worker whose networks live in its GPU's host. The worker then loads no framework."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from socket import socket
from typing import IO, Any, cast
from weakref import WeakValueDictionary

from audit.runner.workers.process import WorkerError, error_of
from audit.runner.workers.remote_backend import RemoteNetwork, build_request
from audit.runner.workers.wire import Message, receive, send
from implementations.interface import Array, Batch, Precision
from implementations.models import Description


class _HostedNetwork(RemoteNetwork):
    kernels: str

    def train_steps(self, batches: Batch, learning_rate: float) -> list[float]:
        return list(self._call("train_steps", batch=vars(batches), learning_rate=learning_rate))


class HostedBackend:
    """A `Backend` that always takes the fastest kernels."""

    def __init__(self, link: socket) -> None:
        self._stream = cast(IO[bytes], link.makefile("rwb"))
        self._handles = itertools.count()
        self._in_use = WeakValueDictionary[int, _HostedNetwork]()

    def build(
        self,
        description: Description,
        weights: Mapping[str, Array],
        precision: Precision = "float32",
    ) -> RemoteNetwork:
        raise NotImplementedError("the stock kernels are not hosted")

    def build_compiled(
        self, description: Description, weights: Mapping[str, Array], cache: Path
    ) -> _HostedNetwork:
        handle = next(self._handles)
        request = build_request(handle, self._in_use, description, weights) | {"in_parts": False}
        network = self._in_use[handle] = _HostedNetwork(self, handle)
        network.kernels = self.call("build_fastest", request)["kernels"]
        return network

    def environment(self) -> dict[str, str]:
        return dict(self.call("environment", {}))

    def call(self, operation: str, arguments: Message) -> Any:
        try:
            send(self._stream, {"operation": operation, "arguments": arguments})
            reply = receive(self._stream)
        except (EOFError, OSError):
            raise WorkerError("the GPU's host process has ended") from None
        if "result" not in reply:
            raise error_of(reply)
        return reply["result"]
