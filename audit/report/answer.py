"""The trials and verdicts with which a report answers whether an error rate holds."""

from dataclasses import dataclass

from audit.analysis.findings import Findings
from audit.analysis.results import ArmResults, StudyResults, worker_seconds
from audit.analysis.verdicts import ClaimResult, Judgement
from audit.report.inventory import commits_of
from audit.stats.estimators import ONE_LOOK, Levels
from audit.stats.looks import levels, planned_looks
from audit.study.paper import ErrorClaim
from audit.study.protocol import Budget


@dataclass(frozen=True)
class Measurement:
    judgement: Judgement
    results: StudyResults
    arm: ArmResults
    """With only the trials behind the figure."""


@dataclass(frozen=True)
class Answer:
    result: ClaimResult
    claim: ErrorClaim
    full_length: list[Measurement]
    shorter: list[Measurement]
    """The closest that there is, where there is no full-length trial."""
    budget: Budget | None
    """The one that decides. None if no stored study tells which that is."""

    @property
    def looks(self) -> tuple[int, ...]:
        return planned_looks(self.budget) if self.budget else ()

    @property
    def levels(self) -> Levels:
        return levels(self.budget) if self.budget else ONE_LOOK

    @property
    def shown(self) -> list[Measurement]:
        return self.full_length or self.shorter

    @property
    def first(self) -> Measurement | None:
        """The full-length trials behind the first verdict."""
        return next((m for m in self.full_length if m.judgement is self.result.first), None)

    @property
    def second(self) -> Measurement | None:
        """Those behind the verdict without selection on the test set."""
        return next((m for m in self.full_length if m.judgement is self.result.second), None)

    @property
    def commits(self) -> list[str]:
        """Those at which the full-length trials behind the verdicts were trained."""
        arms = (measured.arm for measured in (self.first, self.second) if measured)
        records = (trial.record for arm in arms for trial in arm.trials.values())
        return commits_of(each for record in records for each in record.provenance.environments)

    @property
    def missing_seeds(self) -> list[int]:
        """Those that the next look waits for."""
        examination = self.result.first.examination
        needed = examination.next_look if examination else self.looks[0]
        if self.first is None:
            return list(range(needed or 0))
        planned = self.first.results.study.planned_seeds(self.first.arm.name)
        return [seed for seed in planned[: needed or 0] if seed not in self.first.arm.trials]

    @property
    def seconds_a_trial(self) -> float | None:
        """Of a full-length one: as recorded, or else scaled from the fastest shorter run."""
        times = []
        for arm in (measured.arm for measured in self.full_length[:1] or self.shorter):
            schedule = arm.setup.settings.training.epochs * arm.setup.trial.steps_per_epoch
            if done := sum(trial.record.steps_done for trial in arm.trials.values()):
                times.append(worker_seconds([arm]) * schedule / done)
        return min(times, default=None)


def answer(findings: Findings, name: str, planned: Budget | None) -> Answer:
    """`planned` gives the looks, while no full-length trial is stored."""
    result = findings.claims[name]
    assert isinstance(result.claim, ErrorClaim)
    measured = [
        Measurement(judgement, study.results, arm)
        for judgement in result.judgements
        if judgement.study and (arm := findings.arm_behind(judgement)) and not arm.too_short
        if "other-data" not in judgement.obstacles
        if (study := findings.study(judgement.study)) in findings.readable
    ]
    full = [m for m in measured if m.judgement.on_course]
    shorter = [m for m in measured if m.judgement.arm == result.claim.arm and not full]
    budget = full[0].results.study.budget if full else planned
    return Answer(result, result.claim, full, shorter, budget)
