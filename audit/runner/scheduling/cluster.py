"""Runs trials on a Dask cluster. Checkpoints travel with the tasks; no file system is shared."""

import contextlib
import threading
import time
import uuid
from concurrent.futures import CancelledError
from typing import Any

import dask.config
import distributed

from audit.errors import AuditError, InputError
from audit.runner.scheduling.executors import LocalSlot, OnProgress, Slot
from audit.runner.trial.task import Advance, Reading, Task
from audit.runner.workers.process import WorkerLostError
from audit.runner.workers.wire import Message
from implementations.interface import Device

_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0
_IDLE_SECONDS = 60

# On a Dask worker: the slots that are between tasks, with their processes still warm.
_idle_slots: dict[LocalSlot, threading.Timer] = {}
_idle_lock = threading.Lock()


def advance_on_node(task: str, checkpoint: bytes | None, device: Device, stop: str) -> Message:
    """The Dask task. It starts the same worker process as a local run does."""
    slot = _take(device)
    stop_event = distributed.Event(stop)
    asked, stopped = time.monotonic(), False

    def watch_for_stop(_: Reading) -> None:
        nonlocal asked, stopped
        if time.monotonic() - asked >= _POLL_SECONDS:
            asked = time.monotonic()
            if stopped := stop_event.is_set():
                slot.ask_to_stop()

    try:
        advance = slot.advance(Task.model_validate_json(task), checkpoint, watch_for_stop)
    except BaseException:
        slot.close()
        raise
    if stopped:
        slot.close()
    else:
        _park(slot)
    return advance.to_message()


def _take(device: Device) -> LocalSlot:
    with _idle_lock:
        for slot in _idle_slots:
            if slot.device == device:
                _idle_slots.pop(slot).cancel()
                return slot
    return LocalSlot(device)


def _park(slot: LocalSlot) -> None:
    """A driver that was killed cannot say that it is done, so idle slots close by themselves."""
    timer = threading.Timer(_IDLE_SECONDS, close_idle_slots, [slot])
    timer.daemon = True
    with _idle_lock:
        _idle_slots[slot] = timer
    timer.start()


def close_idle_slots(only: LocalSlot | None = None) -> None:
    with _idle_lock:
        for slot in [slot for slot in _idle_slots if only in (None, slot)]:
            _idle_slots.pop(slot).cancel()
            slot.close()


class ClusterSlot:
    def __init__(self, client: Any, device: Device, stop: str) -> None:
        self._client = client
        self._device = device
        self._stop = stop
        self._stopping = threading.Event()
        self._killed = threading.Event()

    def advance(self, task: Task, checkpoint: bytes | None, on_progress: OnProgress) -> Advance:
        """Progress shows only when the task returns."""
        arguments = (task.model_dump_json(), checkpoint, self._device, self._stop)
        try:
            future = self._client.submit(advance_on_node, *arguments, pure=False)
            while not future.done():
                if self._killed.wait(0.05) or (self._stopping.is_set() and self._queued(future)):
                    future.cancel()
                    raise WorkerLostError("the task was cancelled")
            return Advance.from_message(future.result())
        except distributed.KilledWorker:
            raise WorkerLostError("every Dask worker that took the trial died") from None
        except ImportError as error:
            raise InputError(f"install capsnet-audit on every Dask worker: {error}") from None
        except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
            raise AuditError(f"lost the Dask scheduler: {error}") from None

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
        self._threads = 0
        self._counted = -_POLL_SECONDS

    def has_workers(self) -> bool:
        return bool(self._client.nthreads())

    def capacity(self) -> int:
        """A task for each Dask thread, as they join. With none, one task waits for the first."""
        if self._jobs is None and time.monotonic() - self._counted >= _POLL_SECONDS:
            self._counted = time.monotonic()
            # If the scheduler is gone, the slots will say so.
            with contextlib.suppress(OSError, RuntimeError, AttributeError):
                self._threads = sum(self._client.nthreads().values())
        return self._jobs or max(1, self._threads)

    def open_slot(self, index: int) -> Slot:
        return ClusterSlot(self._client, self._device, self._stop)

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.run(close_idle_slots, on_error="ignore")
        self._client.close()
        self._quiet.__exit__(None, None, None)
