"""Where trials run: the shape of an executor, and the one for this machine."""

from collections.abc import Callable
from typing import Protocol

from audit.runner.trial.task import Advance, Reading, Task
from audit.runner.workers.hardware import visible_gpus
from audit.runner.workers.process import WorkerLostError, WorkerProcess
from implementations.interface import Device

OnProgress = Callable[[Reading], None]


class Slot(Protocol):
    """Runs one task at a time."""

    def advance(self, task: Task, checkpoint: bytes | None, on_progress: OnProgress) -> Advance:
        """Raises `WorkerError`, or `WorkerLostError` if it is worth trying again."""

    def ask_to_stop(self) -> None:
        """From any thread: have the running task return soon, with a checkpoint."""

    def kill(self) -> None:
        """From any thread: abandon the running task."""

    def close(self) -> None: ...


class Executor(Protocol):
    def capacity(self) -> int:
        """How many tasks can run at once. It may grow."""

    def open_slot(self, index: int) -> Slot: ...

    def close(self) -> None: ...


class LocalSlot:
    """One worker process, replaced when it dies or a task needs another backend or threads."""

    def __init__(self, device: Device, gpu: str | None = None) -> None:
        self.device = device
        self.gpu = gpu
        self._worker: WorkerProcess | None = None

    def advance(self, task: Task, checkpoint: bytes | None, on_progress: OnProgress) -> Advance:
        backend, threads = task.trial.backend, task.computation.threads
        if not self._worker or (self._worker.backend, self._worker.threads) != (backend, threads):
            self.close()
            self._worker = WorkerProcess(backend, self.device, self.gpu, threads)
        arguments = {"task": task.model_dump(mode="json"), "checkpoint": checkpoint}
        try:
            reply = self._worker.call("advance", arguments, lambda at: on_progress(Reading(*at)))
        except WorkerLostError:
            self._worker = None
            raise
        return Advance.from_message(reply)

    def ask_to_stop(self) -> None:
        if worker := self._worker:
            worker.ask_to_stop()

    def kill(self) -> None:
        if worker := self._worker:
            worker.kill()

    def close(self) -> None:
        worker, self._worker = self._worker, None
        if worker:
            worker.close()


class LocalExecutor:
    def __init__(self, jobs: int, device: Device) -> None:
        self._jobs = jobs
        self._device = device
        self._gpus = visible_gpus(device)

    def capacity(self) -> int:
        return self._jobs

    def open_slot(self, index: int) -> Slot:
        return LocalSlot(self._device, self._gpus[index % len(self._gpus)] if self._gpus else None)

    def close(self) -> None:
        """Its slots hold all that there is to close."""
