"""Holds each published number against what was counted or measured."""

from collections.abc import Sequence
from dataclasses import replace

from audit.analysis.ensembles import ensembles
from audit.analysis.judgement import (
    ClaimResult,
    Counts,
    Judgement,
    Obstacle,
    RerunRange,
    examined,
    verdict,
)
from audit.analysis.results import ArmResults, StudyResults
from audit.capsnet.analysis.networks import arm_network, prints_as
from audit.capsnet.analysis.table_5 import judge_equivariance, judge_random_row
from audit.capsnet.stored import Equivariance
from audit.stats import looks
from audit.stats.estimators import estimate
from audit.store.evidence import Evidence
from audit.study.claims import Claim, CountClaim, EquivarianceClaim, ErrorClaim, RandomRowClaim
from audit.study.settings import Rule


def judge(
    claim: Claim,
    studies: Sequence[StudyResults],
    probes: Sequence[Equivariance],
    evidence: Evidence,
) -> ClaimResult:
    if isinstance(claim, CountClaim):
        return _judge_count(claim)
    if isinstance(claim, RandomRowClaim):
        return ClaimResult(claim, judge_random_row(claim, probes))
    own = [results for results in studies if results.study.protocol == claim.protocol]
    if isinstance(claim, EquivarianceClaim):
        return ClaimResult(claim, judge_equivariance(claim, own, probes))
    first, *repeats = _judge_error(claim, own, evidence, claim.arm, None)
    if claim.second_arm is None:
        return ClaimResult(claim, first, None, tuple(repeats))
    second, *more = _judge_error(claim, own, evidence, claim.second_arm, "best-validation")
    return ClaimResult(claim, first, second, (*repeats, *more))


def obstacles(claim: ErrorClaim, results: StudyResults, arm: ArmResults) -> tuple[Obstacle, ...]:
    """Why these trials can neither confirm nor refute a published error rate."""
    study = results.study
    enough = looks.all_finished if claim.kind == "ensemble" else looks.claim_looks
    sound: dict[Obstacle, bool] = {
        "edited-protocol": study.shipped,
        "other-data": study.data.canonical,
        "short": arm.design.whole_schedule,
        "partial-test": arm.design.whole_test,
        "few-trials": bool(enough(study.budget, arm.trials)),
    }
    return tuple(name for name, holds in sound.items() if not holds)


def _judge_count(claim: CountClaim) -> ClaimResult:
    def of(protocol: str, arm: str) -> int:
        facts = arm_network(protocol, arm)
        return facts.parameters if claim.kind == "parameters" else facts.operations

    def count(arm: str) -> float:
        if (rival := claim.rival) is None:
            return of(claim.protocol, arm)
        share = 100 * of(claim.protocol, arm) / of(rival.protocol, rival.arm)
        return share if rival.figure == "share" else 100 - share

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
    """From every study that can decide the claim, or else from those that come closest."""

    def closeness(run: tuple[StudyResults, ArmResults]) -> tuple[object, ...]:
        study, own = run[0].study, run[1]
        measurable = claim.kind == "error" or len(own.trials) > 1
        images = own.design.trial.steps * own.design.trial.batch_size
        usable = study.shipped, not own.too_short, study.data.canonical, measurable
        return *usable, images, own.name == arm, len(own.trials)

    runs = [
        (results, own)
        for results in studies
        for own in results.with_trials
        if own.name == arm or (rule is None and _stands_in(claim, results, own))
        if results.planned(own.name).trials
    ]
    if not runs:
        reason: Obstacle = "undecidable" if claim.undecidable else "not-run"
        return [Judgement("not tested", (reason,), arm=arm, rule=rule)]
    runs.sort(key=closeness, reverse=True)
    deciding = [(r, own) for r, own in runs if own.name == arm and not obstacles(claim, r, own)]
    closest = {run[0].id: run for run in runs if closeness(run) == closeness(runs[0])}.values()
    return [_judge_arm(claim, r, own, rule, evidence, arm) for r, own in deciding or closest]


def _stands_in(claim: ErrorClaim, results: StudyResults, arm: ArmResults) -> bool:
    """The same network, with a holdout or on the code's own schedule. It decides nothing."""
    related = claim.second_arm and arm.name in (claim.second_arm, results.study.reference)
    return claim.kind == "error" and bool(related)


def _judge_arm(
    claim: ErrorClaim,
    results: StudyResults,
    arm: ArmResults,
    rule: Rule | None,
    evidence: Evidence,
    wanted: str,
) -> Judgement:
    arm = results.planned(arm.name)
    rule = rule or arm.design.settings.analysis.selection
    found = Judgement(
        "not tested",
        obstacles(claim, results, arm),
        study=results.id,
        arm=wanted,
        rule=rule,
        diverged=len(arm.diverged),
    )
    if arm.name != wanted:
        found = replace(found, obstacles=found.obstacles or ("other-arm",), stand_in=arm.name)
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
    if claim.kind == "error":
        budget, errors = results.study.budget, arm.errors(rule)
        return examined(found, looks.examine_claim(budget, errors, claim.value, claim.margin))
    return replace(
        found,
        verdict=verdict(found.measured, claim.value, claim.margin),
        prediction=RerunRange.around(found.measured.prediction_interval(), claim.value),
    )


def _with_ensemble(found: Judgement, arm: ArmResults, rule: Rule, evidence: Evidence) -> Judgement:
    formed = ensembles(arm, rule, evidence)
    with_checkpoint = sum(trial.chosen(rule) is not None for trial in arm.trials.values())
    complete = (arm.design.settings.analysis.view, with_checkpoint)
    if len(arm.trials) > 1 and (formed is None or (formed.view, formed.trials) != complete):
        found = replace(found, obstacles=(*found.obstacles, "no-scores"))
    if formed is None:
        return found
    chosen = formed.without_test if rule == "best-validation" else formed.paper_rule
    if chosen is None:
        return replace(found, members=0)
    return replace(found, measured=chosen.error, members=chosen.members)
