"""How much of each study a store holds: what `audit status` shows."""

import math
from dataclasses import dataclass, field

from audit.store.activity import Heartbeat
from audit.store.evidence import Evidence
from audit.store.manifest import Manifest
from audit.store.record import FAILURE, Record
from audit.study.trial import Trial


@dataclass(frozen=True)
class OpenTraining:
    arm: str
    seed: int
    trial: str
    steps_done: int
    steps: int
    failure: str | None
    running: bool
    """Otherwise it is paused, or has failed."""
    epoch: int
    """The one that it is in, counted from 1."""
    epochs: int
    loss: float | None
    error_percent: float | None
    """On the test set, when it was last scored."""
    seconds_left: float | None
    checkpoint: str | None


@dataclass(frozen=True)
class Move:
    """A trial that was resumed on another processor or other kernels, which round differently."""

    arm: str
    seed: int
    trial: str
    changes: dict[str, list[str]]


@dataclass
class Completion:
    """Counts of trainings. Arms that train alike share one."""

    protocol: str
    budget: str
    length: str
    backend: str
    study: str
    canonical_data: bool
    trainings: int = 0
    finished: int = 0
    diverged: int = 0
    not_started: int = 0
    unfinished: list[OpenTraining] = field(default_factory=list)
    failed: list[OpenTraining] = field(default_factory=list)
    moved: list[Move] = field(default_factory=list)
    data: str = ""


def completions(evidence: Evidence) -> list[Completion]:
    failures = {found.key: found.value.message for found in evidence.all(FAILURE)}
    return [_completion(manifest, evidence, failures) for manifest in evidence.manifests()]


def _completion(manifest: Manifest, evidence: Evidence, failures: dict[str, str]) -> Completion:
    study = manifest.study
    owners: dict[str, tuple[str, int]] = {}
    for arm, trials in manifest.trials.items():
        for seed, trial in trials.items():
            owners.setdefault(trial, (arm, seed))
    tally = Completion(
        protocol=study.protocol,
        budget=study.budget_name,
        length=study.budget.length,
        backend=study.backend,
        study=study.id,
        canonical_data=study.data.canonical,
        data=study.data.label,
        trainings=len(owners),
    )
    for trial, (arm, seed) in owners.items():
        if found := evidence.record(trial):
            record: Record | None = found.value
            tally.finished += found.value.status == "finished"
            tally.diverged += found.value.status == "diverged"
        else:
            saved, heartbeat = evidence.checkpoint(trial), evidence.heartbeat(trial)
            record = saved.checkpoint.record if saved else None
            if not (saved or heartbeat or trial in failures):
                tally.not_started += 1
                continue
            planned, failure = study.arms[arm].trial, None if heartbeat else failures.get(trial)
            state = _latest(heartbeat, record)
            training = OpenTraining(
                arm=arm,
                seed=seed,
                trial=trial,
                steps=planned.steps,
                failure=failure,
                running=heartbeat is not None,
                epoch=_epoch(planned, state.steps_done),
                epochs=_epoch(planned, planned.steps),
                checkpoint=str(saved.path) if saved else None,
                **state.model_dump(),
            )
            (tally.failed if failure else tally.unfinished).append(training)
        if record and (changes := _changes(record)):
            tally.moved.append(Move(arm, seed, trial, changes))
    return tally


def _latest(heartbeat: Heartbeat | None, record: Record | None) -> Heartbeat:
    """The checkpoint speaks for a trial that is paused, or has only just been resumed."""
    if not record or (heartbeat and heartbeat.loss is not None):
        return heartbeat or Heartbeat()
    done, tests = record.steps_done, [each.views["test"] for each in record.evaluations]
    pace = record.provenance.wall_seconds / done if done else None
    return Heartbeat(
        steps_done=done,
        loss=record.losses[-1] if record.losses else None,
        error_percent=tests[-1].error_percent if tests else None,
        seconds_left=pace and round(pace * (record.trial.steps - done), 1),
    )


def _epoch(trial: Trial, steps: int) -> int:
    return max(1, math.ceil(steps / trial.steps_per_epoch))


def _changes(record: Record) -> dict[str, list[str]]:
    facts = ("processor", "device", "kernels", "threads")
    return {fact: values for fact in facts if (values := record.provenance.changes(fact))}
