"""Tells other terminals, through the store, how a running trial is doing."""

import contextlib
import time
from typing import Self

from audit.atomic import WriteError
from audit.runner.scheduling.jobs import Job
from audit.runner.trial.task import Reading
from audit.store.activity import HEARTBEAT, Heartbeat
from audit.store.checkpoint import Position
from audit.store.store import Store

_BEAT_SECONDS = 2.0


class Heartbeats:
    def __init__(self, store: Store, job: Job, position: Position) -> None:
        self._store = store
        self._job = job
        self._start = position
        self._first: tuple[float, int] | None = None
        self._written = 0.0

    def __enter__(self) -> Self:
        self._write(Heartbeat(steps_done=self._start.steps))
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._store.path(HEARTBEAT, self._job.id).unlink()

    def moved(self, reading: Reading) -> None:
        now, workload = time.monotonic(), self._job.workload
        done = workload.work_at(reading.position)
        # The clock starts with the first report, so that start-up does not count as slowness.
        since, done_then = self._first = self._first or (now, done)
        if now - self._written < _BEAT_SECONDS:
            return
        left = None
        if done > done_then:
            left = round(max(0, workload.work - done) * (now - since) / (done - done_then), 1)
        self._written = now
        self._write(
            Heartbeat(
                steps_done=reading.steps,
                loss=reading.loss,
                error_percent=reading.error_percent,
                seconds_left=left,
            )
        )

    def _write(self, heartbeat: Heartbeat) -> None:
        # Only those who watch lose by it. The next checkpoint will name the cause.
        with contextlib.suppress(WriteError):
            self._store.write(HEARTBEAT, self._job.id, heartbeat)
