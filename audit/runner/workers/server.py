"""The worker process: `python -m audit.runner.workers.server BACKEND DEVICE THREADS`."""

import os
import queue
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from pydantic import TypeAdapter

from audit.errors import InputError
from audit.runner.trial.advancer import Advancer
from audit.runner.trial.building import Built, build_network, build_trained, with_compiled_parts
from audit.runner.trial.provenance import machine_environment
from audit.runner.trial.task import Task
from audit.runner.workers.child import error_message, take_pipes
from audit.runner.workers.process import ending_signals
from audit.runner.workers.wire import Message, receive, send
from audit.study.settings import Model
from implementations.interface import (
    Array,
    Backend,
    Batch,
    Kernels,
    Network,
    Precision,
    State,
    class_scores,
)
from implementations.registry import open_backend, plug_in_sha256
from implementations.unusable_gpu import UnusableGpuError
from implementations.user_code import all_explained


class _Kept(NamedTuple):
    network: Network
    model: Model


class Operations:
    """What a driver can ask for."""

    def __init__(
        self,
        backend: Backend,
        backend_sha256: str | None,
        stop: threading.Event,
        report: Callable[[object], None],
    ) -> None:
        self._backend_sha256 = backend_sha256
        self._backend = backend
        self._networks: dict[int, _Kept] = {}
        self._advancer = Advancer(backend, self.environment(), stop, report)

    def advance(self, task: Message, checkpoint: bytes | None) -> Message:
        return self._advancer.advance(self._checked(task), checkpoint).to_message()

    def self_test(self, task: Message) -> None:
        self._advancer.self_test(self._checked(task))

    def _checked(self, task: Message) -> Task:
        asked = Task.model_validate(task)
        if asked.trial.backend_sha256 not in (None, self._backend_sha256):
            raise InputError(
                f"the worker's copy of the backend {asked.trial.backend} is not the one that the "
                "trial was planned with; install the same everywhere, and run again"
            )
        return asked

    def environment(self) -> dict[str, str]:
        return machine_environment() | self._backend.environment()

    def build(
        self,
        handle: int,
        release: int,
        description: Message,
        weights: Message,
        precision: Precision,
    ) -> None:
        model = self._make_room(release, description)
        self._networks[handle] = _Kept(self._backend.build(model, weights, precision), model)

    def build_with_user_code(
        self,
        handle: int,
        release: int,
        description: Message,
        weights: Message,
        seed: int,
        step: int,
        kernels: Kernels,
    ) -> Message:
        model = self._make_room(release, description)
        with all_explained(model.user_code.values()):
            network = build_trained(self._backend, model, State(weights, step), seed)
        fitted = getattr(network, "description", model)
        fit = {"class_dimension": fitted.class_dimension, "decoder": fitted.decoder}
        built = with_compiled_parts(self._backend, network, kernels)
        return {"fit": fit, "choice": self._keep(handle, built, model)}

    def build_fastest(
        self, handle: int, release: int, description: Message, weights: Message, in_parts: bool
    ) -> Message:
        model, backend = self._make_room(release, description), self._backend
        if in_parts:
            built = with_compiled_parts(backend, backend.build(model, weights), "auto")
        else:
            built = build_network(backend, model, weights, "auto")
        return self._keep(handle, built, model)

    def _keep(self, handle: int, built: Built, model: Model) -> Message:
        self._networks[handle] = _Kept(built.network, model)
        return {"kernels": built.kernels, "notice": built.notice}

    def _make_room(self, release: int, description: Message) -> Model:
        self._networks = {kept: n for kept, n in self._networks.items() if kept > release}
        return TypeAdapter[Model](Model).validate_python(description)

    @contextmanager
    def _network(self, handle: int) -> Iterator[Network]:
        network, model = self._networks[handle]
        with all_explained(model.user_code.values()):
            yield network

    def weights(self, handle: int) -> Message:
        return dict(self._networks[handle].network.state().weights)

    def scores(self, handle: int, images: Array) -> Array:
        with self._network(handle) as network:
            return class_scores(network, images)

    def network(self, handle: int, method: str, arguments: Message) -> Any:
        structures = {"batch": Batch, "state": State}
        values = [
            structures[name](**value) if name in structures else value
            for name, value in arguments.items()
        ]
        with self._network(handle) as network:
            result = getattr(network, method)(*values)
        return vars(result) if isinstance(result, State) else result


def _listen(stream: IO[bytes], requests: queue.SimpleQueue[Message]) -> None:
    try:
        while True:
            requests.put(receive(stream))
    finally:
        # The driver has closed the pipe or died: nobody is left to take a result.
        os._exit(0)


def main(backend_name: str, device: Any, threads: str) -> None:
    incoming, replies = take_pipes()
    requests = queue.SimpleQueue[Message]()
    stop = threading.Event()

    def finish(*_: object) -> None:
        stop.set()
        requests.put({})

    # From the driver, or from a batch scheduler, which signals every process of a job.
    for number in ending_signals():
        signal.signal(number, finish)
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()

    # The driver does the falling back, so that it can give the reason.
    warnings.simplefilter("error", UnusableGpuError)
    try:
        sha256 = plug_in_sha256(backend_name)
        backend = open_backend(backend_name, device, int(threads))
    except Exception as error:
        while requests.get():
            send(replies, error_message(error))
        return
    operations = Operations(
        backend, sha256, stop, lambda progress: send(replies, {"progress": progress})
    )
    while request := requests.get():
        try:
            result = getattr(operations, request["operation"])(**request["arguments"])
            send(replies, {"result": result})
        except Exception as error:
            send(replies, error_message(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
    # The listener is still reading, which a normal exit would wait for.
    os._exit(0)
