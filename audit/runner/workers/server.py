"""The worker process: `python -m audit.runner.workers.server BACKEND DEVICE THREADS [LINK]`.

LINK is the number of a socket to a GPU's host, which then holds the worker's networks.
"""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from socket import socket
from typing import Any

from audit.errors import InputError
from audit.runner.trial.advancer import Advancer
from audit.runner.trial.task import Task
from audit.runner.workers.child import answer, error_message, listen_to_driver
from audit.runner.workers.hosted_backend import HostedBackend
from audit.runner.workers.network_operations import NetworkOperations
from audit.runner.workers.process import ending_signals
from audit.runner.workers.wire import Message, send
from implementations.interface import Backend
from implementations.registry import open_backend, plug_in_sha256
from implementations.unusable_gpu import UnusableGpuError


class Operations(NetworkOperations):
    """What a driver can ask for."""

    def __init__(
        self,
        backend: Backend,
        backend_sha256: str | None,
        stop: threading.Event,
        report: Callable[[object], None],
    ) -> None:
        super().__init__(backend)
        self._backend_sha256 = backend_sha256
        self._advancer = Advancer(backend, self.environment(), stop, report)

    def shares_gpu(self) -> bool:
        return bool(getattr(self._backend, "shares_gpu", False))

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


def main(backend_name: str, device: Any, threads: str, link: str | None = None) -> None:
    requests, replies = listen_to_driver()
    stop = threading.Event()

    def finish(*_: object) -> None:
        stop.set()
        requests.put({})

    # From the driver, or from a batch scheduler, which signals every process of a job.
    for number in ending_signals():
        signal.signal(number, finish)

    # The driver does the falling back, so that it can give the reason.
    warnings.simplefilter("error", UnusableGpuError)
    try:
        sha256 = plug_in_sha256(backend_name)
        backend = (
            HostedBackend(socket(fileno=int(link)))
            if link
            else open_backend(backend_name, device, int(threads))
        )
        operations = Operations(
            backend, sha256, stop, lambda progress: send(replies, {"progress": progress})
        )
    except Exception as error:
        while requests.get():
            send(replies, error_message(error))
        return
    while request := requests.get():
        answer(operations, request, replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
    # The listener is still reading, which a normal exit would wait for.
    os._exit(0)
