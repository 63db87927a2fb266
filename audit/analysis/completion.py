"""How much of each study a store holds: what `audit status` shows."""

from dataclasses import dataclass, field

from audit.store.evidence import Evidence
from audit.store.manifest import Manifest
from audit.store.record import FAILURE


@dataclass(frozen=True)
class OpenTraining:
    arm: str
    seed: int
    trial: str
    steps_done: int
    steps: int
    failure: str | None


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
        trainings=len(owners),
    )
    for trial, (arm, seed) in owners.items():
        if found := evidence.record(trial):
            tally.finished += found.value.status == "finished"
            tally.diverged += found.value.status == "diverged"
        elif (so_far := evidence.unfinished(trial)) or trial in failures:
            done, steps = so_far.steps_done if so_far else 0, study.arms[arm].trial.steps
            training = OpenTraining(arm, seed, trial, done, steps, failures.get(trial))
            (tally.failed if training.failure else tally.unfinished).append(training)
        else:
            tally.not_started += 1
    return tally
