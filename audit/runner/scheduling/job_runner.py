"""Takes one job to its record, under a lock that makes it the only writer of that trial."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from audit.runner.scheduling.executors import Slot
from audit.runner.scheduling.jobs import START, Job, holding
from audit.runner.scheduling.progress import RunProgress
from audit.runner.trial.provenance import timestamp
from audit.runner.trial.task import Advance, Task
from audit.runner.workers.process import WorkerError, WorkerLostError
from audit.store.checkpoint import checkpoint_path
from audit.store.record import FAILURE, RECORD, Failure, Record
from audit.store.store import Store, WriteError, write_atomically

Result = Literal["finished", "diverged", "failed", "stored", "paused", "locked"]

# A worker may die this often without getting a trial any further before the trial counts as failed.
_ATTEMPTS = 3


@dataclass(frozen=True)
class JobRunner:
    store: Store
    data_dir: Path | None
    checkpoint_seconds: float
    progress: RunProgress
    stop: threading.Event

    def attempt(self, job: Job, slot: Slot) -> Result:
        """ "locked" means that another run has the trial, and "stored" that one finished it."""
        lock = FileLock(self.store.root / "locks" / f"{job.id}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return "locked"
        except OSError as error:
            raise WriteError(f"cannot write {lock.lock_file}: {error.strerror}") from None
        try:
            return self._attempt_with_lock(job, slot)
        finally:
            lock.release()

    def _attempt_with_lock(self, job: Job, slot: Slot) -> Result:
        found = holding(self.store, job)
        if found.complete:
            self.progress.ended(job, "stored by another run")
            return "stored"
        for path, problem in found.damaged.items():
            moved = f"moved to {self.store.set_aside(path)}; " if path.exists() else ""
            self.progress.say(f"{problem}; {moved}redoing {job.label}")
        if not found.damaged and self.store.path(RECORD, job.id).exists():
            lacking = " and ".join(sorted(job.needs - found.kept))
            self.progress.say(f"{job.label}: stored without its {lacking}; training it again")
        task = Task(
            trial=job.trial,
            keep=tuple(sorted(job.keep | found.kept)),
            data_dir=str(self.data_dir) if self.data_dir else None,
            seconds=self.checkpoint_seconds,
            computation=job.computation,
        )
        checkpoint = None
        if found.position != START:
            checkpoint = checkpoint_path(self.store, job.id).read_bytes()
            self.progress.say(f"{job.label}: resuming at step {found.position.steps:,}")
        try:
            advance = self._advance_to_end(job, slot, task, checkpoint)
        except WorkerError as error:
            return self._fail(job, error)
        except NotImplementedError as error:
            return self._fail(job, WorkerError(f"{job.trial.backend} cannot build it: {error}"))
        return "paused" if advance is None else self._finish(job, advance)

    def _advance_to_end(
        self, job: Job, slot: Slot, task: Task, checkpoint: bytes | None
    ) -> Advance | None:
        deaths = 0
        while not self.stop.is_set():
            try:
                advance = slot.advance(task, checkpoint, lambda at: self.progress.moved(job, at))
            except WorkerLostError as error:
                if self.stop.is_set():
                    break
                if (deaths := deaths + 1) == _ATTEMPTS:
                    raise
                self.progress.say(f"{job.label}: {error.message}; trying again")
                continue
            self.progress.moved(job, advance.position)
            if advance.notice:
                self.progress.say_once(f"note: {advance.notice}")
            if advance.checkpoint is None:
                return advance
            checkpoint, deaths = advance.checkpoint, 0
            write_atomically(checkpoint_path(self.store, job.id), checkpoint)
        return None

    def _finish(self, job: Job, advance: Advance) -> Result:
        record = advance.record
        self.store.write(RECORD, job.id, record, advance.side_files)
        checkpoint_path(self.store, job.id).unlink(missing_ok=True)
        self.store.path(FAILURE, job.id).unlink(missing_ok=True)
        self.progress.ended(job, _summary(record))
        return "diverged" if record.status == "diverged" else "finished"

    def _fail(self, job: Job, error: WorkerError) -> Result:
        self.progress.ended(job, f"FAILED: {error}")
        failure = Failure(
            trial=job.trial, message=error.message, log_tail=error.log_tail, written=timestamp()
        )
        self.store.write(FAILURE, job.id, failure)
        return "failed"


def _summary(record: Record) -> str:
    if record.status == "diverged":
        return f"diverged after {record.steps_done:,} steps"
    test = record.evaluations[-1].views["test"]
    return f"{100 * test.errors() / test.examples:.2f} % test error"
