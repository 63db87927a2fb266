"""Trials that were trained more than once, and published ones that were only reused."""

from collections.abc import Mapping
from dataclasses import dataclass

from audit.analysis.results import ArmResults
from audit.store.agreement import disagreement
from audit.store.evidence import Evidence, Found
from audit.store.locations import is_published, published_store
from audit.store.record import Record

Place = tuple[str, str, int]
"""A trial's protocol, arm and seed."""


@dataclass(frozen=True)
class Replicate:
    mean_train_loss: float | None
    test_errors: float | None
    """At the last checkpoint. None if it diverged."""


@dataclass(frozen=True)
class Replication:
    trial: str
    protocol: str
    arm: str
    seed: int
    steps: int
    of_published: bool
    first: Replicate
    """The published one, or else that of the first store."""
    repeat: Replicate
    agrees: bool
    disagreement: str | None


def replications(evidence: Evidence, places: Mapping[str, Place]) -> list[Replication]:
    """Of the trials in `places`, and in that order."""
    found: dict[str, list[Replication]] = {key: [] for key in places}
    for each in evidence.repeats():
        first, repeat = sorted((each.stands, each.other), key=_is_ours, reverse=True)
        if first.key in places:
            why = disagreement(first.value, repeat.value)
            trainings = _replicate(first.value), _replicate(repeat.value)
            facts = *places[first.key], first.value.trial.steps, _is_ours(first)
            found[first.key].append(Replication(first.key, *facts, *trainings, not why, why))
    return [replication for own in found.values() for replication in own]


def reused(arm: ArmResults) -> int:
    """How many of its trials are the published ones, in whichever store they now sit."""
    published = Evidence([published_store()])
    return sum(
        ours.value.provenance == trial.record.provenance
        for trial in arm.trials.values()
        if (ours := published.record(trial.found.key))
    )


def _is_ours(found: Found[Record]) -> bool:
    return is_published(found.store.root)


def _replicate(record: Record) -> Replicate:
    finished = record.status == "finished"
    errors = record.evaluations[-1].views["test"].errors() if finished else None
    return Replicate(record.mean_train_loss, errors)
