"""A trial to be run, and what a store already holds of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from audit.data.interface import DataIdentity
from audit.runner.trial.task import Computation, Position
from audit.runner.trial.workload import Workload
from audit.store.archives import unpack
from audit.store.checkpoint import CHECKPOINT, checkpoint_path
from audit.store.documents import DamagedError
from audit.store.evidence import read_record
from audit.store.record import RECORD
from audit.store.side_files import SCORES, is_dispensable
from audit.store.store import Store
from audit.study.protocol import Keep
from audit.study.trial import Trial

START = Position(0, 0)


@dataclass(frozen=True)
class Job:
    id: str
    label: str
    trial: Trial
    workload: Workload
    keep: frozenset[Keep] = frozenset()
    """The side files to write if it is trained."""
    needs: frozenset[Keep] = frozenset()
    """Those without which a stored record is trained again."""
    computation: Computation = field(default_factory=Computation)

    @classmethod
    def of(cls, label: str, trial: Trial, data: DataIdentity) -> Self:
        return cls(trial.id, label, trial, Workload.of(trial, data))


@dataclass
class Holding:
    """What a store has of one job."""

    complete: bool = False
    position: Position = START
    """Of its checkpoint."""
    kept: set[Keep] = field(default_factory=set)
    """Side files that its record has, and so must have again if it is retrained for more."""
    damaged: dict[Path, str] = field(default_factory=dict)


def holding(store: Store, job: Job) -> Holding:
    """Checks every file that the job depends on, and changes none."""
    found = Holding()
    _check_record(store, job, found)
    if not found.complete:
        _check_checkpoint(store, job, found)
    return found


def _check_record(store: Store, job: Job, found: Holding) -> None:
    try:
        document = read_record(store, job.id)
    except DamagedError as error:
        found.damaged[store.path(RECORD, job.id)] = str(error)
        return
    if document is None:
        return
    for name, sha256 in document.attachments.items():
        path = store.attachment_path(RECORD, job.id, name)
        if is_dispensable(name) and not path.exists():
            continue
        found.kept.add("scores" if name == SCORES else "weights")
        try:
            store.attachment_bytes(RECORD, job.id, name, sha256)
        except DamagedError as error:
            found.damaged[path] = str(error)
    has_all = job.needs <= found.kept or document.value.status == "diverged"
    found.complete = has_all and not found.damaged


def _check_checkpoint(store: Store, job: Job, found: Holding) -> None:
    path = checkpoint_path(store, job.id)
    try:
        checkpoint, _ = unpack(CHECKPOINT, path, path)
    except FileNotFoundError:
        return
    except DamagedError as error:
        found.damaged[path] = str(error)
        return
    if checkpoint.record.trial.id == job.id:
        found.position = Position(checkpoint.record.steps_done, checkpoint.scored_images)
    else:
        found.damaged[path] = f"{path}: holds another trial than its name says"
