"""A GPU's host: `python -m audit.runner.workers.gpu_host BACKEND DEVICE THREADS LINK`.

Processes take turns on a GPU, and one process's threads do not. So the workers of one GPU keep
their networks here, each in a thread, and go on augmenting on cores of their own.
"""

import contextlib
import signal
import sys
import threading
from functools import cache
from socket import recv_fds, socket
from typing import IO, Any, cast

import numpy as np

from audit.runner.workers.child import answer, listen_to_driver
from audit.runner.workers.network_operations import NetworkOperations
from audit.runner.workers.process import ending_signals
from audit.runner.workers.wire import receive
from implementations.interface import Backend, Device
from implementations.models import MNIST
from implementations.registry import open_backend


class HostOperations:
    """What a driver can ask for."""

    def __init__(self, backend: str, device: Device, threads: int, link: socket) -> None:
        self._link = link
        # Opened within a request, so that the driver hears why it could not be.
        self._backend = cache(lambda: open_backend(backend, device, threads))
        self._probe = cache(lambda: self._backend().build(MNIST, MNIST.initial_weights(0)))

    def check(self) -> None:
        """Raises if the GPU has failed: a CUDA error lasts as long as its process."""
        self._probe().predict(np.zeros((1, *MNIST.image_shape), np.float32))

    def admit(self) -> None:
        """Serve the worker whose socket has been sent over the link."""
        _, (number,), _, _ = recv_fds(self._link, 1, 1)
        served = (self._backend(), socket(fileno=number))
        threading.Thread(target=_serve, args=served, daemon=True).start()


def _serve(backend: Backend, worker: socket) -> None:
    operations = NetworkOperations(backend)
    with contextlib.suppress(EOFError, OSError), worker, worker.makefile("rwb") as file:
        stream = cast(IO[bytes], file)
        while True:
            answer(operations, receive(stream), stream)


def main(backend: str, device: Any, threads: str, link: str) -> None:
    # A batch scheduler signals every process of a job, and the workers' checkpoints are here.
    for number in ending_signals():
        signal.signal(number, signal.SIG_IGN)
    requests, replies = listen_to_driver()
    operations = HostOperations(backend, device, int(threads), socket(fileno=int(link)))
    while True:
        answer(operations, requests.get(), replies)


if __name__ == "__main__":
    main(*sys.argv[1:])
