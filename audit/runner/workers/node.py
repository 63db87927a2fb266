"""What runs on a Dask worker. Each of its threads drives the same process as a local run does."""

import threading
import time
from collections import Counter

import distributed
from pydantic import ValidationError

from audit.runner.trial.task import Reading, Task
from audit.runner.workers.child import error_message
from audit.runner.workers.devices import Placement
from audit.runner.workers.slot import BrokenWorkerError, LocalSlot
from audit.runner.workers.wire import Message
from implementations.interface import Device

_POLL_SECONDS = 1.0
_IDLE_SECONDS = 60

# The slots that are between tasks, with their processes still warm.
_idle: dict[LocalSlot, tuple[Device, threading.Timer]] = {}
_busy = Counter[str]()
_changed = threading.Condition()


def advance(task_json: str, checkpoint: bytes | None, device: Device, stop: str) -> Message:
    """Gives an advance and lines for the user, or says why this Dask worker is broken."""
    try:
        task = Task.model_validate_json(task_json)
    except ValidationError:
        return {"bad_input": "it cannot read the task; install the same release everywhere"}
    slot: LocalSlot | None = _take(device) or LocalSlot(lambda _: Placement(device))
    notes: list[str] = []
    while slot:
        try:
            reply = _advance_in(slot, task, checkpoint, device, distributed.Event(stop))
            return {"advance": reply, "lines": [slot.device_line, *notes]}
        except BrokenWorkerError as error:
            cause = error.cause
        # A GPU in exclusive mode serves one of the threads. The others take turns with it.
        with _changed:
            while not (slot := _take(device)) and _busy[task.trial.backend]:
                _changed.wait()
        name = distributed.get_worker().address
        notes = [f"note: the threads of Dask worker {name} take turns: a further process fails"]
    return error_message(cause)


def _advance_in(
    slot: LocalSlot, task: Task, checkpoint: bytes | None, device: Device, stop: distributed.Event
) -> Message:
    asked, stopped, warm = time.monotonic(), False, False

    def watch_for_stop(_: Reading) -> None:
        nonlocal asked, stopped
        if time.monotonic() - asked >= _POLL_SECONDS:
            asked = time.monotonic()
            if stopped := stop.is_set():
                slot.ask_to_stop()

    with _changed:
        _busy[task.trial.backend] += 1
    try:
        reply = slot.advance(task, checkpoint, watch_for_stop).to_message()
        warm = not stopped
        return reply
    finally:
        if not warm:
            slot.close()
        with _changed:
            _busy[task.trial.backend] -= 1
            if warm:
                _park(slot, device)
            _changed.notify_all()


def _take(device: Device) -> LocalSlot | None:
    with _changed:
        for slot, (own_device, timer) in _idle.items():
            if own_device == device:
                timer.cancel()
                del _idle[slot]
                return slot
    return None


def _park(slot: LocalSlot, device: Device) -> None:
    """A driver that was killed cannot say that it is done, so idle slots close by themselves."""
    timer = threading.Timer(_IDLE_SECONDS, close_idle_slots, [slot])
    timer.daemon = True
    _idle[slot] = device, timer
    timer.start()


def close_idle_slots(only: LocalSlot | None = None) -> None:
    with _changed:
        for slot in [slot for slot in _idle if only in (None, slot)]:
            _idle.pop(slot)[1].cancel()
            slot.close()
