"""Takes one job to its record, under a lock that makes it the only writer of that trial."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import Timeout

from audit.atomic import WriteError
from audit.counts import counted
from audit.runner.scheduling.executors import Slot
from audit.runner.scheduling.heartbeats import Heartbeats
from audit.runner.scheduling.jobs import START, Job, JobState, job_state
from audit.runner.scheduling.progress import RunProgress
from audit.runner.trial.continuation import continued_checkpoint
from audit.runner.trial.keeping import Keeping
from audit.runner.trial.provenance import timestamp
from audit.runner.trial.task import Advance, Reading, Task
from audit.runner.workers.process import WorkerError, WorkerLostError
from audit.runner.workers.slot import ATTEMPTS
from audit.store.activity import trial_lock
from audit.store.checkpoint import Position, checkpoint_paths, write_checkpoint
from audit.store.documents import DamagedError
from audit.store.end_states import keep_end_state
from audit.store.record import FAILURE, Failure, Record
from audit.store.saving import save_record
from audit.store.side_files import SCORES, is_whole_weights
from audit.store.store import Store

Result = Literal["finished", "diverged", "failed", "stored", "paused", "locked"]

# `audit status` holds a lock for a moment, to see whether it is free.
_LOCK_SECONDS = 0.1


@dataclass(frozen=True)
class JobRunner:
    store: Store
    data_dir: Path | None
    checkpoint_seconds: float
    progress: RunProgress
    stop: threading.Event
    keeps_end_states: bool = False

    def attempt(self, job: Job, slot: Slot) -> Result:
        """ "locked" means that another run has the trial, and "stored" that one finished it."""
        lock = trial_lock(self.store, job.id)
        try:
            lock.acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            return "locked"
        except OSError as error:
            raise WriteError(f"cannot write {lock.lock_file}: {error.strerror}") from None
        try:
            return self._attempt_with_lock(job, slot)
        finally:
            lock.release()

    def task(self, job: Job, keep: Keeping) -> Task:
        return Task(
            trial=job.trial,
            keep=keep,
            data_dir=str(self.data_dir) if self.data_dir else None,
            seconds=self.checkpoint_seconds,
            computation=job.computation,
            with_end_state=self.keeps_end_states,
        )

    def _attempt_with_lock(self, job: Job, slot: Slot) -> Result:
        found = job_state(self.store, job)
        if found.complete:
            self.progress.ended(job, "stored by another run")
            return "stored"
        for path, problem in found.damaged.items():
            self.progress.say(f"{job.label}: {problem}; moved to {self.store.set_aside(path)}")
        keep = job.keep
        if found.record:
            copied = job.retrain_copy == found.record.sha256
            why = "in place of the published record" if copied else "for its side files"
            self.progress.say(f"{job.label}: training it again, as asked, {why}")
            had = found.record.attachments
            weights = keep.weights or any(map(is_whole_weights, had))
            keep = keep.model_copy(
                update={"scores": keep.scores or SCORES in had, "weights": weights}
            )
        task = self.task(job, keep)
        try:
            advance = self._advance_to_end(job, slot, task, found)
        except WorkerError as error:
            return self._fail(job, error)
        except NotImplementedError as error:
            return self._fail(job, WorkerError(f"{job.trial.backend} cannot build it: {error}"))
        return "paused" if advance is None else self._finish(job, advance, found)

    def _start(self, job: Job, found: JobState) -> tuple[bytes | None, Position]:
        """The checkpoint to go on from: its own, or one made from a shorter trial's end."""
        if (
            job.continuation
            and (position := job.continuation.position).steps > found.position.steps
        ):
            try:
                checkpoint = continued_checkpoint(job.continuation.end_state, job.trial)
            except (DamagedError, FileNotFoundError):
                self.progress.say(f"{job.label}: the shorter trial's end state is gone or damaged")
            else:
                self.progress.say(f"{job.label}: continuing from step {position.steps:,}")
                return checkpoint, position
        if found.checkpoint is None:
            return None, START
        self.progress.say(f"{job.label}: resuming at step {found.position.steps:,}")
        return found.checkpoint.read_bytes(), found.position

    def _advance_to_end(self, job: Job, slot: Slot, task: Task, found: JobState) -> Advance | None:
        def moved(reading: Reading) -> None:
            self.progress.moved(job, reading.position)
            heartbeats.moved(reading)

        (checkpoint, start), saved, deaths = self._start(job, found), found.checkpoint, 0
        with Heartbeats(self.store, job, start) as heartbeats:
            while not self.stop.is_set():
                try:
                    advance = slot.advance(task, checkpoint, moved)
                except WorkerLostError as error:
                    if self.stop.is_set():
                        break
                    if (deaths := deaths + 1) == ATTEMPTS:
                        raise
                    self.progress.say(f"{job.label}: {error.message}; trying again")
                    continue
                if advance.end_state:
                    continued = job.continuation and job.continuation.end_state
                    keep_end_state(self.store, advance.record, advance.end_state, continued)
                if checkpoint := advance.checkpoint:
                    position = advance.reading.position
                    saved, deaths = (
                        write_checkpoint(self.store, job.id, position, checkpoint, saved),
                        0,
                    )
                moved(advance.reading)
                if advance.notice:
                    self.progress.say_once(f"note: {advance.notice}")
                if checkpoint is None:
                    return advance
        return None

    def _finish(self, job: Job, advance: Advance, before: JobState) -> Result:
        record = advance.record
        if kept := save_record(self.store, record, advance.side_files, replace=bool(before.record)):
            which = "the earlier record" if before.record else "one arrived meanwhile; this record"
            self.progress.say(f"{job.label}: {which} is kept in {kept}")
        for path in (*checkpoint_paths(self.store, job.id), self.store.path(FAILURE, job.id)):
            path.unlink(missing_ok=True)
        self.progress.ended(job, _summary(record))
        return "diverged" if record.status == "diverged" else "finished"

    def _fail(self, job: Job, error: WorkerError) -> Result:
        self.progress.ended(job, f"FAILED: {error}", failed=True)
        failure = Failure(
            trial=job.trial, message=error.message, log_tail=error.log_tail, written=timestamp()
        )
        self.store.write(FAILURE, job.id, failure)
        return "failed"


def _summary(record: Record) -> str:
    if record.status == "diverged":
        return f"diverged after {counted(record.steps_done, 'step')}"
    error = record.evaluations[-1].views["test"].error_percent
    return f"{error:.2f} % test error at the last checkpoint"
