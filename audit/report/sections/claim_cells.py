"""A claim's published form, verdict and measurement, as cells for any table."""

from collections.abc import Iterator

from audit.analysis.estimators import ONE_LOOK
from audit.analysis.findings import Findings
from audit.analysis.judgement import ClaimResult, Judgement, Obstacle, Verdict
from audit.report import wording
from audit.report.document import (
    Badge,
    Line,
    Note,
    Number,
    Text,
    Tone,
)
from audit.study.claims import Claim, CountClaim, ErrorClaim

TONES: dict[Verdict, Tone] = {
    "reproduced": "good",
    "not reproduced": "bad",
    "inconclusive": "notable",
    "undecided so far": "neutral",
    "not tested": "neutral",
}
_REASONS: dict[Obstacle, str] = {
    "not-run": "never run",
    "edited-protocol": "the protocol was edited",
    "other-data": "not the official data",
    "short": "not trained to the end",
    "partial-test": "only part of the test set",
    "few-trials": "too few trials",
    "no-scores": "class scores on this test set were not kept",
    "other-weights": "not from a full-length run",
    "other-arm": "only a related set-up was run",
}
_CHECKPOINTS = {
    "best-test": "checkpoint picked on the test set",
    "best-validation": "checkpoint picked on held-out data",
    "last": "last checkpoint",
}


def printed(claim: Claim) -> Text:
    return [Number(claim.printed), Note(f"read as {claim.reading}") if claim.reading else ""]


def counted(claim: Claim, value: float) -> str:
    if isinstance(claim, CountClaim) and claim.rival:
        return f"{value:.1f} %"
    return f"{value / 1e9:.4f} G" if claim.kind == "operations" else f"{value:,}"


def reasons(claim: Claim, judgement: Judgement) -> str:
    if isinstance(claim, ErrorClaim) and claim.undecidable:
        return claim.undecidable
    return "; ".join(_REASONS[obstacle] for obstacle in judgement.obstacles)


def basis(findings: Findings, judgement: Judgement) -> str:
    """What a measurement comes from."""
    if judgement.study and judgement.measured_arm:
        results = findings.results(judgement.study)
        arm = results.planned(judgement.measured_arm)
        parts = [wording.count(judgement.members, "member")] if judgement.members else []
        parts.append(
            f"{wording.arm_conditions(results, arm)}, {wording.backend(arm.design.trial.backend)}"
        )
        if judgement.stand_in:
            holdout = arm.design.trial.data_settings.holdout
            parts.append("trained with a holdout" if holdout else "the code's default settings")
        if judgement.rule and judgement.measured and not arm.too_short:
            parts.append(_CHECKPOINTS[judgement.rule if arm.candidates > 1 else "last"])
        if judgement.diverged:
            parts.append(f"{judgement.diverged} diverged")
        return "; ".join([*parts, *_looks(judgement)])
    size = judgement.measured.n if judgement.measured else 0
    if judgement.resamples == "seeds":
        return "; ".join([wording.count(size, "full-length trial"), *_looks(judgement)])
    sample = f"interval over {size:,} {judgement.resamples}"
    return f"{judgement.weights}; {sample}" if judgement.weights else sample


def _looks(judgement: Judgement) -> Iterator[str]:
    if (found := judgement.examination) and found.levels != ONE_LOOK:
        if judgement.decided_at:
            yield f"decided at the look at {judgement.decided_at} trials"
        elif found.next_look:
            yield f"the next look is at {found.next_look} trials"
        if found.dissent:
            later = found.dissent.estimate.n
            yield f"alone, the look at {later} would have said “{judgement.later_verdict}”"
    if reruns := judgement.prediction:
        bounds = max(0, reruns.interval.low), reruns.interval.high
        yield (
            f"the published figure is {'inside' if reruns.holds_published else 'outside'} our 95 % "
            f"prediction interval for one rerun, {' to '.join(map(wording.number, bounds))}"
        )


def too_short(findings: Findings, judgement: Judgement) -> bool:
    study, arm = judgement.study, judgement.measured_arm
    return bool(study and arm and findings.results(study).arms[arm].too_short)


def our_cell(findings: Findings, result: ClaimResult) -> Text:
    """Our figure and the verdict, to go under a published figure."""
    claim, judgement = result.claim, result.first
    if result.counts:
        return [Number(counted(claim, result.counts.code)), " ", badge(judgement)]
    why = "" if judgement.obstacles == ("undecidable",) else reasons(claim, judgement)
    return [badge(judgement), Note(why) if why else "", _measurements(findings, result, judgement)]


def explained(findings: Findings, result: ClaimResult, judgement: Judgement | None) -> Text:
    claim = result.claim
    if judgement is None or result.counts:
        return our_cell(findings, result) if judgement else "no arm has a holdout"
    why = reasons(claim, judgement)
    return [badge(judgement), " ", why, _measurements(findings, result, judgement)]


def _measurements(findings: Findings, result: ClaimResult, judgement: Judgement) -> Text:
    cell = [_measurement(findings, judgement)]
    for repeat in (repeat for repeat in result.repeats if repeat.arm == judgement.arm):
        if not repeat.obstacles:
            cell.append(Line(["Another study: ", badge(repeat)]))
        cell.append(_measurement(findings, repeat))
    return cell


def _measurement(findings: Findings, judgement: Judgement) -> Text:
    if too_short(findings, judgement):
        return Note(f"Still near chance, too short to read: {basis(findings, judgement)}.")
    if judgement.members == 0:
        no = "So far no" if judgement.obstacles else "No"
        return Note(f"{no} trial passes the paper's threshold ({basis(findings, judgement)}).")
    if judgement.measured is None:
        return ""
    figure: list[Text] = [wording.estimated(judgement.measured, unit=" %")]
    if judgement.verdict == "not tested" and judgement.measured.standard_error is None:
        figure = [Number(f"{wording.mean(judgement.measured)} %")]
    if judgement.without_diverged:
        sound = wording.estimated(judgement.without_diverged, unit=" %")
        figure += ["; without the diverged trials ", sound]
    source = basis(findings, judgement)
    if judgement.verdict == "not tested":
        return Note(["So far ", figure, f": {source}."])
    return Line([figure, Note(source)])


def badge(judgement: Judgement) -> Badge:
    return Badge(judgement.verdict, TONES[judgement.verdict])
