"""Holds each published number against what was counted or measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from audit.analysis.ensembles import ensembles
from audit.analysis.estimators import Estimate, Size, estimate, size_against
from audit.analysis.networks import arm_network, prints_as, shipped_settings
from audit.analysis.results import ArmResults, StudyResults
from audit.store.evidence import Evidence
from audit.store.probes import Equivariance, VarianceShares
from audit.study.claims import Claim, CountClaim, EquivarianceClaim, ErrorClaim, RandomRowClaim
from audit.study.settings import Rule

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "not tested"]
Obstacle = Literal[
    "undecidable",
    "not-run",
    "edited-protocol",
    "other-data",
    "short",
    "partial-test",
    "few-trials",
    "no-scores",
    "other-weights",
]

_VERDICTS: dict[Size, Verdict] = {
    "within": "reproduced",
    "beyond": "not reproduced",
    "undetermined": "inconclusive",
}


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    obstacles: tuple[Obstacle, ...] = ()
    """Why it is not tested."""
    measured: Estimate | None = None
    """With obstacles, what there is so far."""
    resamples: Literal["seeds", "images", "draws"] = "seeds"
    study: str | None = None
    arm: str | None = None
    rule: Rule | None = None
    without_diverged: Estimate | None = None
    members: int | None = None
    """Of an ensemble. 0 if no trial passes the paper's rule."""
    weights: str | None = None
    """Where the weights behind a Table 5 figure come from."""


@dataclass(frozen=True)
class Counts:
    code: int
    text: int | None
    text_fits: bool | None


@dataclass(frozen=True)
class ClaimResult:
    claim: Claim
    first: Judgement
    second: Judgement | None = None
    """With a holdout, and nothing chosen on the test set."""
    repeats: tuple[Judgement, ...] = ()
    """From further studies that can decide the claim too, such as the other backend's."""
    counts: Counts | None = None


def verdict(found: Estimate, value: float, margin: float) -> Verdict:
    return _VERDICTS[size_against(found, value, margin)]


def judge(
    claim: Claim,
    studies: Sequence[StudyResults],
    probes: Sequence[Equivariance],
    evidence: Evidence,
) -> ClaimResult:
    if isinstance(claim, CountClaim):
        return _judge_count(claim)
    if isinstance(claim, RandomRowClaim):
        return ClaimResult(claim, _judge_random_row(claim, probes))
    own = [results for results in studies if results.study.protocol == claim.protocol]
    if isinstance(claim, EquivarianceClaim):
        return ClaimResult(claim, _judge_equivariance(claim, own, probes))
    first, *repeats = _judge_error(claim, own, evidence, claim.arm, None)
    if claim.second_arm is None:
        return ClaimResult(claim, first, None, tuple(repeats))
    second, *more = _judge_error(claim, own, evidence, claim.second_arm, "best-validation")
    return ClaimResult(claim, first, second, (*repeats, *more))


def obstacles(results: StudyResults, arm: ArmResults) -> tuple[Obstacle, ...]:
    """Why these trials can neither confirm nor refute a published error rate."""
    study = results.study
    sound: dict[Obstacle, bool] = {
        "edited-protocol": study.shipped,
        "other-data": study.data.canonical,
        "short": arm.arm.whole_schedule,
        "partial-test": arm.arm.whole_test,
        "few-trials": len(arm.trials) >= study.budget.trials,
    }
    return tuple(name for name, holds in sound.items() if not holds)


def _judge_count(claim: CountClaim) -> ClaimResult:
    def count(arm: str) -> int:
        facts = arm_network(claim.protocol, arm)
        return facts.parameters if claim.kind == "parameters" else facts.operations

    code, text = count(claim.arm), count(claim.text_arm) if claim.text_arm else None
    fits = prints_as(code, claim.value, claim.last_digit)
    text_fits = None if text is None else prints_as(text, claim.value, claim.last_digit)
    judgement = Judgement("reproduced" if fits else "not reproduced", arm=claim.arm)
    return ClaimResult(claim, judgement, counts=Counts(code, text, text_fits))


def _judge_error(
    claim: ErrorClaim,
    studies: Sequence[StudyResults],
    evidence: Evidence,
    arm: str,
    rule: Rule | None,
) -> list[Judgement]:
    """From every study that can decide the claim, or else from the one that comes closest."""

    def closeness(results: StudyResults) -> tuple[object, ...]:
        study, own = results.study, results.arms[arm]
        measurable = claim.kind == "error" or len(own.trials) > 1
        return study.shipped, study.data.canonical, measurable, own.arm.trial.steps, len(own.trials)

    run = [results for results in studies if arm in results.arms and results.arms[arm].trials]
    if not run:
        reason: Obstacle = "undecidable" if claim.undecidable else "not-run"
        return [Judgement("not tested", (reason,), arm=arm, rule=rule)]
    run.sort(key=closeness, reverse=True)
    deciding = [results for results in run if not obstacles(results, results.arms[arm])]
    return [_judge_arm(claim, r, r.arms[arm], rule, evidence) for r in deciding or run[:1]]


def _judge_arm(
    claim: ErrorClaim, results: StudyResults, arm: ArmResults, rule: Rule | None, evidence: Evidence
) -> Judgement:
    # Further seeds do not count, so that nobody can add trials until a verdict changes.
    arm = arm.first(results.study.budget.trials)
    rule = rule or arm.arm.settings.analysis.selection
    found = Judgement("not tested", obstacles(results, arm), study=results.id, arm=arm.name)
    found = replace(found, rule=rule)
    if claim.kind == "ensemble":
        found = _with_ensemble(found, arm, rule, evidence)
    else:
        errors, diverged = arm.errors(rule), arm.diverged
        sound = [error for seed, error in errors.items() if diverged and seed not in diverged]
        found = replace(found, measured=estimate(errors.values()), without_diverged=estimate(sound))
    if claim.margin is None:
        return replace(found, obstacles=("undecidable",))
    if found.obstacles:
        return found
    if found.measured is None:
        return replace(found, verdict="inconclusive")
    return replace(found, verdict=verdict(found.measured, claim.value, claim.margin))


def _with_ensemble(found: Judgement, arm: ArmResults, rule: Rule, evidence: Evidence) -> Judgement:
    formed = ensembles(arm, rule, evidence)
    complete = (arm.arm.settings.analysis.view, len(arm.trials) - len(arm.diverged))
    if len(arm.trials) > 1 and (formed is None or (formed.view, formed.trials) != complete):
        found = replace(found, obstacles=(*found.obstacles, "no-scores"))
    if formed is None:
        return found
    chosen = formed.paper_rule
    if rule == "best-validation":
        chosen = formed.equal_size.by_validation if formed.equal_size else formed.everyone
    if chosen is None:
        return replace(found, members=0)
    return replace(found, measured=chosen.error, members=chosen.members)


def _shares(shares: VarianceShares) -> Estimate:
    error = shares.standard_error
    return Estimate(shares.series, 100 * shares.first, None if error is None else 100 * error)


def _judge_random_row(claim: RandomRowClaim, probes: Sequence[Equivariance]) -> Judgement:
    """From the experiment with the most draws, among those with capsules of the paper's size."""
    rows = [
        probe.random[claim.transformation]
        for probe in probes
        if probe.subject.model.class_dimension == claim.dimension
    ]
    if not rows:
        return Judgement("not tested", ("not-run",))
    found = _shares(max(rows, key=lambda row: row.series))
    return Judgement(verdict(found, claim.value, claim.margin), (), found, "draws")


def _judge_equivariance(
    claim: EquivarianceClaim, studies: Sequence[StudyResults], probes: Sequence[Equivariance]
) -> Judgement:
    model, dataset = shipped_settings(claim.protocol)[claim.arm].model, claim.dataset
    alike = [p for p in probes if (p.subject.model, p.subject.data.name) == (model, dataset)]
    if not alike:
        return Judgement("not tested", ("not-run",), arm=claim.arm)
    by_seed = {
        trial.seed: probe
        for probe in alike
        if (trial := probe.subject.weights.trial) and not _probe_obstacles(claim, studies, probe)
    }
    if len(by_seed) > 1:
        found = estimate(100 * p.network[claim.transformation].first for p in by_seed.values())
        assert found is not None
        return Judgement(verdict(found, claim.value, claim.margin), (), found, arm=claim.arm)
    probe = max(by_seed.values() or alike, key=lambda p: p.subject.weights.step or 0)
    found, reasons = (
        _shares(probe.network[claim.transformation]),
        _probe_obstacles(claim, studies, probe),
    )
    # One network can show that the figure is reached, but not that no other seed reaches it.
    reached = verdict(found, claim.value, claim.margin) == "reproduced"
    outcome: Verdict = "not tested" if reasons else "reproduced" if reached else "inconclusive"
    origin = probe.subject.weights.origin
    return Judgement(outcome, reasons, found, "images", arm=claim.arm, weights=origin)


def _probe_obstacles(
    claim: EquivarianceClaim, studies: Sequence[StudyResults], probe: Equivariance
) -> tuple[Obstacle, ...]:
    subject, trial = probe.subject, probe.subject.weights.trial
    arms = [r.study.arms[claim.arm] for r in studies if r.study.shipped and r.study.data.canonical]
    fully_trained = trial is not None and any(
        arm.whole_schedule and arm.trial == trial.with_seed(0) for arm in arms
    )
    sound: dict[Obstacle, bool] = {
        "other-weights": fully_trained or subject.weights.released,
        "other-data": subject.data.canonical,
        "partial-test": subject.whole_test,
    }
    return tuple(name for name, holds in sound.items() if not holds)
