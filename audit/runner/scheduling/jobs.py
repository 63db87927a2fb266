"""A trial to be run, and what a store already holds of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from audit.data.interface import DataIdentity
from audit.runner.trial.keeping import Keeping
from audit.runner.trial.task import Computation
from audit.runner.trial.workload import Workload
from audit.store.checkpoint import Position, checkpoint_paths, furthest_checkpoint
from audit.store.documents import DamagedError, Document, NewerFormatError
from audit.store.record import RECORD, Record
from audit.store.side_files import SCORES, can_keep_scores, check_side_files, is_whole_weights
from audit.store.store import Store
from audit.study.trial import Trial

START = Position(0, 0)


class Continuation(NamedTuple):
    end_state: Path
    """Of a shorter trial that is this one's beginning."""
    position: Position
    seconds: float
    """Of the training that it saves."""


@dataclass(frozen=True)
class Job:
    id: str
    label: str
    trial: Trial
    workload: Workload
    keep: Keeping = field(default_factory=Keeping)
    """The side files to write if it is trained."""
    computation: Computation = field(default_factory=Computation)
    retrain_for_weights: bool = False
    retrain_for_side_files: bool = False
    retrain_copy: str | None = None
    """The checksum of the published record. Only these three, which the user must ask for, have
    a sound record trained again."""
    arm: str = ""
    continuation: Continuation | None = None

    @classmethod
    def of(cls, label: str, trial: Trial, data: DataIdentity) -> Self:
        return cls(trial.id, label, trial, Workload.of(trial, data))


@dataclass
class JobState:
    """What a store has of one job."""

    complete: bool = False
    record: Document[Record] | None = None
    lacking: list[str] = field(default_factory=list)
    """A message for each side file that the sound record should have and has not."""
    checkpoint: Path | None = None
    position: Position = START
    """Of that checkpoint, which is the furthest sound one. In a plan, of any continuation."""
    damaged: dict[Path, str] = field(default_factory=dict)
    """Records and checkpoints."""


def job_state(store: Store, job: Job) -> JobState:
    """Checks every file that the job depends on, and changes none."""
    found = JobState()
    _check_record(store, job, found)
    if not found.complete:
        _check_checkpoints(store, job, found)
    return found


def _check_record(store: Store, job: Job, found: JobState) -> None:
    try:
        found.record = store.read(RECORD, job.id)
    except DamagedError as error:
        found.damaged[store.path(RECORD, job.id)] = str(error)
    if found.record is None:
        return
    problems = check_side_files(store, RECORD, job.id, found.record)
    found.lacking = [problem for problem in problems.values() if problem]
    weightless = False
    # A trial that diverged before its first evaluation has nothing to keep.
    if found.record.value.evaluations:
        tested = found.record.value.evaluations[0].views["test"].examples
        possible = can_keep_scores(tested, job.trial.model.classes)
        if possible and (job.keep.scores or job.keep.models) and SCORES not in problems:
            found.lacking.append("it was stored without its class scores")
        if job.keep.models and not found.record.value.training_errors:
            found.lacking.append("it was stored without its model")
        weightless = not any(is_whole_weights(n) and not problem for n, problem in problems.items())
    found.complete = not (
        (job.retrain_for_side_files and found.lacking)
        or (job.retrain_for_weights and weightless)
        or job.retrain_copy == found.record.sha256
    )


def _check_checkpoints(store: Store, job: Job, found: JobState) -> None:
    def note(path: Path, error: DamagedError | NewerFormatError) -> None:
        if isinstance(error, NewerFormatError):
            raise error
        found.damaged[path] = str(error)

    if furthest := furthest_checkpoint(checkpoint_paths(store, job.id), note, whole=True):
        found.checkpoint, found.position = furthest.path, furthest.checkpoint.position
