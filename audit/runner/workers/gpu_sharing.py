"""The two users of a GPU's host: the driver that starts it, and a worker that trains in it."""

import contextlib
import itertools
import threading
from collections.abc import Mapping
from dataclasses import asdict
from socket import send_fds, socket, socketpair
from typing import IO, Any, cast
from weakref import WeakValueDictionary

from audit.errors import InputError
from audit.runner.trial.kernels import Built, build_network
from audit.runner.workers.process import WorkerError, WorkerProcess, result_of
from audit.runner.workers.remote_backend import RemoteNetwork
from audit.runner.workers.wire import Message, receive, send
from implementations.interface import Array, Backend, Batch, Kernels
from implementations.models import Description, listed


class GpuHosts:
    """One for each backend and GPU, started when first needed and again if it has failed."""

    def __init__(self) -> None:
        self._hosts: dict[tuple[str, str], _Host] = {}
        self._unwilling: set[str] = set()
        self._lock = threading.Lock()

    def link(self, backend: str, gpu: str) -> socket | None:
        """For a new worker to inherit. With None it trains by itself, or finds out why it can't."""
        with self._lock:
            for _ in range(2 if (backend, gpu) in self._hosts else 1):
                if backend in self._unwilling:
                    break
                if (backend, gpu) not in self._hosts:
                    self._hosts[backend, gpu] = _Host(backend, gpu)
                with contextlib.suppress(InputError, NotImplementedError, WorkerError, OSError):
                    if link := self._hosts[backend, gpu].link():
                        return link
                    self._unwilling.add(backend)
                self._hosts.pop((backend, gpu)).close()
        return None

    def close(self) -> None:
        while self._hosts:
            self._hosts.popitem()[1].close()


class _Host:
    def __init__(self, backend: str, gpu: str) -> None:
        self._link, its_end = socketpair()
        with its_end:
            module = "audit.runner.workers.gpu_host"
            self._process = WorkerProcess(backend, "cuda", gpu, module=module, link=its_end)

    def link(self) -> socket | None:
        if not self._process.call("can_host", {}):
            return None
        workers_end, its_end = socketpair()
        with its_end:
            send_fds(self._link, [b"."], [its_end.fileno()])
        self._process.call("admit", {})
        return workers_end

    def close(self) -> None:
        self._link.close()
        self._process.close()


class HostedNetworks:
    """In a worker. The stock kernels stay in its own process."""

    def __init__(self, backend: Backend, link: socket) -> None:
        self._backend = backend
        self._stream = cast(IO[bytes], link.makefile("rwb"))
        self._handles = itertools.count()
        self._in_use = WeakValueDictionary[int, _HostedNetwork]()

    def build(self, model: Description, weights: Mapping[str, Array], kernels: Kernels) -> Built:
        if kernels == "stock":
            return build_network(self._backend, model, weights, kernels)
        handle = next(self._handles)
        network = {"description": asdict(listed(model)), "weights": dict(weights)}
        choice = self.call("build_fastest", {"handle": handle, "kept": [*self._in_use], **network})
        hosted = self._in_use[handle] = _HostedNetwork(self, handle)
        return Built(hosted, **choice)

    def call(self, operation: str, arguments: Message) -> Any:
        try:
            send(self._stream, {"operation": operation, "arguments": arguments})
            return result_of(receive(self._stream))
        except (EOFError, OSError):
            raise WorkerError("the GPU's host process has ended") from None


class _HostedNetwork(RemoteNetwork):
    def train_steps(self, batches: Batch, learning_rate: float) -> list[float]:
        return list(self._call("train_steps", batches=vars(batches), learning_rate=learning_rate))
