"""A whole run: plan it, write its manifest, and train what the store lacks."""

import contextlib
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from audit.atomic import WriteError
from audit.counts import counted
from audit.data.files import naming_lines
from audit.data.registry import DATASETS
from audit.errors import AuditError, InputError
from audit.runner.scheduling.dispatcher import Dispatcher, Replan
from audit.runner.scheduling.executors import Executor, LocalExecutor
from audit.runner.scheduling.job_runner import JobRunner, Result
from audit.runner.scheduling.jobs import START, Job
from audit.runner.scheduling.planning import DEFAULT_CHECKPOINT_SECONDS, RunOptions, make_plan
from audit.runner.scheduling.preflight import run_preflight
from audit.runner.scheduling.progress import RunProgress
from audit.runner.scheduling.registration import keep_protocol
from audit.runner.scheduling.reuse import copy_published
from audit.store.archives import Arrays
from audit.store.documents import DamagedError
from audit.store.evidence import Evidence
from audit.store.locations import is_published
from audit.store.manifest import MANIFEST, Manifest
from audit.store.record import Record
from audit.store.side_files import SCORES
from audit.store.store import Store


@dataclass(frozen=True)
class RunSummary:
    """Counts of trainings. Arms that train alike share one."""

    finished: int
    diverged: int
    already_stored: int
    failed: int
    remaining: int
    """Left by the time limit. Running again takes them up."""
    seconds: float
    reused: int = 0
    """Of those already stored, the ones that this run took from the published evidence."""

    @classmethod
    def of(cls, results: Counter[Result], stored: int, pending: int, started: float) -> Self:
        return cls(
            finished=results["finished"],
            diverged=results["diverged"],
            already_stored=stored + results["stored"],
            failed=results["failed"],
            remaining=pending - results.total() + results["paused"],
            seconds=time.monotonic() - started,
        )


def run(options: RunOptions, *, quiet: bool = False) -> RunSummary:
    """On Ctrl-C, SIGTERM or SIGHUP, saves checkpoints and then raises `KeyboardInterrupt`."""
    return run_with_manifest(options, quiet=quiet)[0]


def run_with_manifest(options: RunOptions, *, quiet: bool = False) -> tuple[RunSummary, Manifest]:
    started = time.monotonic()
    # Planning comes first, so that a slip in the options does not wait for a download.
    plan = make_plan(options)
    if (pending := plan.pending) and options.scheduler is None:
        DATASETS[plan.manifest.study.data.name].prepare(options.data_path)
    positions = {job.id: plan.states[job.id].position for job in pending}
    progress = RunProgress(pending, positions, quiet=quiet)
    for line in naming_lines(plan.data_files):
        progress.say(line)
    for note in plan.notes:
        progress.say(f"note: {note}")
    stored = len(plan.jobs) - len(pending)
    trainings = counted(len(plan.jobs), "training")
    progress.say(f"{trainings}: {stored:,} stored, {len(pending):,} to run")

    with opened_runner(options, progress) as (runner, executor):
        runner = replace(runner, keeps_end_states=not is_published(runner.store.root))
        executor.prepare(pending, progress)
        run_preflight(pending, runner, executor, options.deadline(started))
        keep_protocol(plan.file, runner.store)
        write_manifest(runner.store, plan.manifest, progress)
        copy_published(plan.reused, runner.store)
        results = drive(pending, runner, executor, options.deadline(started))
    summary = RunSummary.of(results, stored, len(pending), started)
    return replace(summary, reused=len(plan.reused)), plan.manifest


@contextlib.contextmanager
def opened_runner(
    options: RunOptions, progress: RunProgress
) -> Iterator[tuple[JobRunner, Executor]]:
    with contextlib.closing(_open_executor(options)) as executor:
        store, seconds = Store(Path(options.store)), options.checkpoint_every
        store.remove_abandoned_writes()
        yield JobRunner(store, options.data_path, seconds, progress, threading.Event()), executor


def train_unstored(
    jobs: Sequence[Job], executor: Executor, data_dir: Path | None = None
) -> list[tuple[Record, Arrays | None]]:
    """Train jobs for their records and any scores, as replays and benchmarks do. Stores nothing."""
    progress = RunProgress(jobs, dict.fromkeys((job.id for job in jobs), START))
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(executor):
        evidence, seconds = Evidence([Path(folder)]), DEFAULT_CHECKPOINT_SECONDS
        runner = JobRunner(evidence.stores[0], data_dir, seconds, progress, threading.Event())
        executor.prepare(jobs, progress)
        drive(jobs, runner, executor, None)
        records = [
            (found.value, evidence.attachment(found, SCORES))
            for job in jobs
            if (found := evidence.record(job.id))
        ]
    if len(records) < len(jobs):
        raise AuditError("a trial failed; its log is above")
    return records


def drive(
    jobs: Sequence[Job],
    runner: JobRunner,
    executor: Executor,
    deadline: float | None,
    replan: Replan | None = None,
) -> Counter[Result]:
    dispatcher = Dispatcher(jobs, runner, executor, replan)
    try:
        with runner.progress:
            dispatcher.run(deadline)
    except WriteError as error:
        raise WriteError(f"{error}. What is stored is intact; mend that and run again") from None
    if dispatcher.signals:
        raise KeyboardInterrupt
    return dispatcher.results


def _open_executor(options: RunOptions) -> Executor:
    if options.scheduler is None:
        return LocalExecutor(options.jobs, options.device)
    if find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask; install this project with its [dask] extra")
    from audit.runner.scheduling.cluster import ClusterExecutor

    return ClusterExecutor(options.scheduler, options.jobs, options.device)


def write_manifest(store: Store, manifest: Manifest, progress: RunProgress) -> None:
    manifest = manifest.with_whole_repeats()
    key = manifest.key
    try:
        stored = store.read(MANIFEST, key)
        # The data may have been given another name since, and a paper's citations corrected.
        named = stored and stored.value.study.data.title == manifest.study.data.title
        if named and not manifest.study.paper:
            return
    except DamagedError as error:
        progress.say(f"{error}; moved to {store.set_aside(store.path(MANIFEST, key))}")
    store.write(MANIFEST, key, manifest)
