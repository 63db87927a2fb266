"""Runs trials on a Dask cluster. Checkpoints travel with the tasks; no file system is shared."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

import dask.config
import distributed

from audit.errors import AuditError, InputError
from audit.runner.scheduling.dask_workers import DaskWorkers
from audit.runner.scheduling.executors import Slot
from audit.runner.scheduling.jobs import Job
from audit.runner.scheduling.progress import RunProgress
from audit.runner.trial.task import Advance, Task
from audit.runner.workers.node import close_idle_slots
from audit.runner.workers.process import WorkerLostError, error_of
from audit.runner.workers.slot import BrokenWorkerError, OnProgress
from audit.runner.workers.wire import Message
from implementations.interface import Device

_CONNECT_SECONDS = 10
_TICK_SECONDS = 0.05
_FETCH_SECONDS = 120


def _node_task() -> Callable[..., Message]:
    """A nested function travels as code. So the scheduler does without this package, and a
    worker that lacks it can give its name."""

    def advance_on_node(*arguments: Any) -> Message:
        import socket

        try:
            from audit.runner.workers import node
        except ImportError as error:
            reply = {"bad_input": f"install capsnet-audit on every Dask worker: {error}"}
        else:
            reply = node.advance(*arguments)
        return reply | {"worker": distributed.get_worker().address, "host": socket.gethostname()}

    return advance_on_node


class ClusterSlot:
    def __init__(
        self,
        client: Any,
        dask_workers: DaskWorkers,
        say: Callable[[str], None],
        device: Device,
        stop: str,
    ) -> None:
        self._client = client
        self._dask_workers = dask_workers
        self._say = say
        self._device = device
        self._stop = stop
        self._stopping = threading.Event()
        self._killed = threading.Event()

    def advance(self, task: Task, checkpoint: bytes | None, on_progress: OnProgress) -> Advance:
        """Progress shows only when the task returns."""
        backend = task.trial.backend
        arguments = (task.model_dump_json(), checkpoint, self._device, self._stop)
        try:
            while "advance" not in (reply := self._reply(backend, arguments)):
                if reply:
                    self._set_aside(backend, reply)
        except distributed.KilledWorker:
            raise WorkerLostError("every Dask worker that took the trial died") from None
        except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
            raise AuditError(f"lost the Dask scheduler: {error}") from None
        self._dask_workers.served(backend)
        for line in reply["lines"]:
            self._say(line)
        return Advance.from_message(reply["advance"])

    def _reply(self, backend: str, arguments: tuple[object, ...]) -> Message:
        """Empty if the task has to be sent again, because other workers are now allowed."""
        if self._stopping.is_set() or self._killed.is_set():
            raise WorkerLostError("the task was cancelled")
        self._dask_workers.refresh()
        allowed = self._dask_workers.allowed(backend)
        if allowed == set() and not self._dask_workers.is_hopeless(backend):
            self._say(f"every Dask worker is set aside for {backend}; waiting for another to join")
            self._killed.wait(_TICK_SECONDS)
            return {}
        workers = list(allowed) if allowed else None
        future = self._client.submit(_node_task(), *arguments, workers=workers, pure=False)
        while True:
            if future.done():
                # If its worker has just left, the result is not to be had until another joins.
                with contextlib.suppress(TimeoutError):
                    return dict(future.result(timeout=_FETCH_SECONDS))
            self._dask_workers.refresh()
            # Its workers may all have left.
            stranded = workers and self._dask_workers.allowed(backend) != allowed
            unwanted = self._stopping.is_set() or stranded
            if self._killed.wait(_TICK_SECONDS) or (unwanted and self._queued(future)):
                future.cancel()
                return {}

    def _set_aside(self, backend: str, reply: Message) -> None:
        cause = error_of(reply)
        if self._stopping.is_set():
            return
        if self._dask_workers.set_aside(backend, reply["worker"]):
            name = f"for {backend}, Dask worker {reply['worker']} on {reply['host']}"
            self._say(str(BrokenWorkerError(name, cause)))
        if self._dask_workers.is_hopeless(backend):
            raise cause

    def _queued(self, future: Any) -> bool:
        """Such a task has no work to save, and may never get a worker."""
        return not any(future.key in keys for keys in self._client.processing().values()) and (
            not self._client.who_has([future]).get(future.key)
        )

    def ask_to_stop(self) -> None:
        if not self._stopping.is_set():
            self._stopping.set()
            with contextlib.suppress(OSError, RuntimeError):
                distributed.Event(self._stop, self._client).set()

    def kill(self) -> None:
        self._killed.set()

    def close(self) -> None:
        """The executor closes the processes, which slots share."""


class ClusterExecutor:
    def __init__(self, address: str, jobs: int | None, device: Device) -> None:
        try:
            self._client: Any = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler: cannot reach {address}: {error}") from None
        # A checkpoint is tens of megabytes, and is meant to travel with its task.
        self._quiet = dask.config.set({"distributed.admin.large-graph-warning-threshold": "8GB"})
        self._jobs = jobs
        self._device = device
        self._stop = f"audit-stop-{uuid.uuid4().hex}"

    def prepare(self, jobs: Sequence[Job], progress: RunProgress) -> None:
        self._say = progress.say_once
        self._dask_workers = DaskWorkers(self._client.nthreads, progress.say)

    def capacity(self) -> int:
        """A task for each Dask thread, as they join. With none, one task waits for the first."""
        threads = self._dask_workers.threads()
        return self._jobs or max(1, threads)

    def open_slot(self, index: int) -> Slot:
        return ClusterSlot(self._client, self._dask_workers, self._say, self._device, self._stop)

    def close(self) -> None:
        if self._client.status == "running":
            # A worker that lacks the package has nothing to close.
            with contextlib.suppress(OSError, ImportError):
                self._client.run(close_idle_slots, on_error="ignore")
        self._client.close()
        self._quiet.__exit__(None, None, None)
