"""Where trials run: the shape of an executor, and the one for this machine."""

from collections.abc import Sequence
from functools import cache
from typing import Protocol

from audit.runner.scheduling.capacity import capacity_for
from audit.runner.scheduling.jobs import Job
from audit.runner.scheduling.progress import RunProgress
from audit.runner.trial.task import Advance, Task
from audit.runner.workers.devices import Placement, place
from audit.runner.workers.gpu_hosts import GpuHosts
from audit.runner.workers.slot import LocalSlot, OnProgress
from implementations.interface import Device


class Slot(Protocol):
    """Runs one task at a time."""

    def advance(self, task: Task, checkpoint: bytes | None, on_progress: OnProgress) -> Advance:
        """Raises `WorkerError`, `WorkerLostError` if it is worth trying again, or
        `BrokenWorkerError` if it is worth trying in another slot."""

    def ask_to_stop(self) -> None:
        """From any thread: have the running task return soon, with a checkpoint."""

    def kill(self) -> None:
        """From any thread: abandon the running task."""

    def close(self) -> None:
        """Give back what it holds. It may be used again."""


class Executor(Protocol):
    def prepare(self, jobs: Sequence[Job], progress: RunProgress) -> None:
        """Comes first."""

    def capacity(self) -> int:
        """How many tasks can run at once. It may grow."""

    def open_slot(self, index: int) -> Slot: ...

    def close(self) -> None:
        """It may be prepared again."""


class LocalExecutor:
    def __init__(self, workers: int | None, device: Device | Placement) -> None:
        """By default, as many workers as the cores, the memory and any GPUs allow."""
        self._asked = workers
        self._placement_of = cache(
            lambda backend: device if isinstance(device, Placement) else place(backend, device)
        )
        self._hosts = GpuHosts()

    def prepare(self, jobs: Sequence[Job], progress: RunProgress) -> None:
        self._say = progress.say_once
        # Before any worker starts, so that a missing GPU stops the run at once.
        for backend in sorted({job.trial.backend for job in jobs}):
            self._placement_of(backend)
        self._workers, note = capacity_for(jobs, self._asked, self._placement_of)
        if note:
            self._say(f"note: {note}")

    def capacity(self) -> int:
        return self._workers

    def open_slot(self, index: int) -> Slot:
        return LocalSlot(self._placement_of, index, self._say, self._hosts)

    def close(self) -> None:
        self._hosts.close()
