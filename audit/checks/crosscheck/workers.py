"""Worker processes that outlive a backend's crash."""

import threading
from collections.abc import Callable, Mapping
from typing import TypeVar

from audit.runner.trial.building import Built
from audit.runner.workers.devices import Placement
from audit.runner.workers.process import WorkerLostError
from audit.runner.workers.remote_backend import RemoteBackend, RemoteNetwork
from implementations.interface import Array, Device, Precision
from implementations.models import Description

T = TypeVar("T")


class Worker:
    """A `RemoteBackend` that starts again after dying, so that a crash fails one case only."""

    def __init__(self, name: str, device: Device | Placement) -> None:
        self.name = name
        self._device: Device | Placement = device
        self._remote = RemoteBackend(name, device)
        self._closing = threading.Lock()
        self._closed = False

    def build(
        self, description: Description, weights: Mapping[str, Array], precision: Precision
    ) -> RemoteNetwork:
        return self._revived(lambda remote: remote.build(description, weights, precision))

    def build_fastest(
        self, description: Description, weights: Mapping[str, Array], in_parts: bool = False
    ) -> Built:
        return self._revived(lambda remote: remote.build_fastest(description, weights, in_parts))

    def _revived(self, request: Callable[[RemoteBackend], T]) -> T:
        try:
            return request(self._remote)
        except WorkerLostError:
            with self._closing:
                if self._closed:
                    raise
                self._remote = RemoteBackend(self.name, self._device)
            return request(self._remote)

    def environment(self) -> dict[str, str]:
        return self._remote.environment()

    def close(self) -> None:
        """From any thread."""
        with self._closing:
            self._closed = True
            self._remote.close()
