"""Has a worker try each arm's user code, so that a slip stops the run before it begins."""

import contextlib
import itertools
import threading
import time
from collections.abc import Sequence

from audit.errors import InputError
from audit.runner.scheduling.executors import Executor, Slot
from audit.runner.scheduling.job_runner import JobRunner
from audit.runner.scheduling.jobs import Job
from audit.runner.trial.preflight import LATER
from audit.runner.workers.process import WorkerError
from audit.runner.workers.slot import BrokenWorkerError


def run_preflight(
    jobs: Sequence[Job], runner: JobRunner, executor: Executor, deadline: float | None
) -> None:
    """One job for each network and set of batch sizes. It stores nothing."""
    kinds: dict[object, Job] = {}
    for job in jobs:
        if job.trial.user_code:
            kinds.setdefault(_kind(job), job)
    firsts = list(kinds.values())
    if not firsts:
        return
    runner.progress.say("trying your code on one batch")
    for index in itertools.count():
        try:
            _try_in(executor.open_slot(index), firsts, runner, deadline)
            return
        except BrokenWorkerError as error:
            if index + 1 >= executor.capacity():
                raise error.cause from None


def _kind(job: Job) -> object:
    trial = job.trial
    sizes = (trial.batch_size, trial.data_sha256, trial.data_settings, bool(job.keep.models))
    return (
        trial.backend,
        trial.model,
        trial.optimiser,
        trial.loss,
        sizes,
        trial.steps >= trial.steps_per_epoch,
    )


def _try_in(slot: Slot, firsts: Sequence[Job], runner: JobRunner, deadline: float | None) -> None:
    with contextlib.closing(slot):
        # A cluster may have no worker yet, and the code may never return.
        timer = threading.Timer(deadline - time.monotonic(), slot.kill) if deadline else None
        try:
            if timer:
                timer.start()
            for job in sorted(firsts, key=lambda job: job.trial.backend):
                task = runner.task(job, job.keep).model_copy(update={"preflight": True})
                try:
                    notice = slot.advance(task, None, lambda _: None).notice
                except WorkerError as error:
                    if deadline and time.monotonic() >= deadline:
                        return
                    when = "" if str(error).startswith(LATER) else "on its first batch: "
                    raise InputError(f"{job.label}, {when}{error}") from None
                for line in (notice or "").splitlines():
                    runner.progress.say_once(f"note: {line}")
        finally:
            if timer:
                timer.cancel()
