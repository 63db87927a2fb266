"""What a verdict on a claim holds, and the rules that give one on an error rate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from audit.analysis.ensembles import ensembles
from audit.analysis.results import ArmResults, StudyResults
from audit.data.registry import OFFICIAL
from audit.stats import looks
from audit.stats.estimators import Estimate, Interval, Size, estimate, size_against
from audit.stats.looks import Examination
from audit.store.evidence import Evidence
from audit.study.paper import Claim, ErrorClaim, Paper
from audit.study.settings import Rule

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "undecided so far", "not tested"]
Obstacle = Literal[
    "undecidable",
    "not-run",
    "edited-protocol",
    "other-data",
    "short",
    "partial-test",
    "other-budget",
    "few-trials",
    "no-scores",
    "other-weights",
    "other-arm",
    "other-method",
]

_VERDICTS: dict[Size, Verdict] = {
    "within": "reproduced",
    "beyond": "not reproduced",
    "undetermined": "inconclusive",
}


@dataclass(frozen=True)
class RerunRange:
    """Where one more network, or one rerun of a whole ensemble, would fall 95 times in 100."""

    interval: Interval
    holds_published: bool

    @classmethod
    def around(cls, interval: Interval | None, published: float) -> Self | None:
        return cls(interval, interval.low <= published <= interval.high) if interval else None


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    obstacles: tuple[Obstacle, ...] = ()
    """Why it is not tested."""
    measured: Estimate | None = None
    """From every trial that counts, also between looks. With obstacles, what there is so far."""
    resamples: Literal["seeds", "images", "draws"] = "seeds"
    study: str | None = None
    arm: str | None = None
    rule: Rule | None = None
    without_diverged: Estimate | None = None
    members: int | None = None
    """Of an ensemble. 0 if no trial passes the paper's rule."""
    weights: str | None = None
    """Where the weights come from, if the figure is from one set of them."""
    stand_in: str | None = None
    """A related arm that trained for longer than `arm`, and so gives the figure so far."""
    examination: Examination | None = None
    """The looks that the verdict on a single model's error rests on."""
    decided_at: int | None = None
    """The trials at the look that decided."""
    later_verdict: Verdict | None = None
    """What a later look would have given, where that is not the verdict that stands."""
    diverged: int = 0
    prediction: RerunRange | None = None
    by_seed: Mapping[int, float] | None = None
    """The values behind our mean, where the published figure may be one network's."""

    @property
    def measured_arm(self) -> str | None:
        return self.stand_in or self.arm

    @property
    def on_course(self) -> bool:
        """Whether it has a verdict, or lacks nothing for one but more trials like its own."""
        return not self.stand_in and set(self.obstacles) <= {"few-trials"}

    @property
    def reasons(self) -> tuple[Obstacle, ...]:
        """The obstacles, without those that go without saying once a run was cut short."""
        implied = (
            ("partial-test", "other-budget", "few-trials") if "short" in self.obstacles else ()
        )
        return tuple(obstacle for obstacle in self.obstacles if obstacle not in implied)


@dataclass(frozen=True)
class Counts:
    """In percent where the claim names a rival."""

    code: float
    text: float | None
    text_fits: bool | None


@dataclass(frozen=True)
class ClaimResult:
    claim: Claim
    first: Judgement
    second: Judgement | None = None
    """With a holdout, and nothing chosen on the test set."""
    repeats: tuple[Judgement, ...] = ()
    """From further studies that say as much, such as the other backend's, or under other rules."""
    counts: Counts | None = None

    @property
    def judgements(self) -> list[Judgement]:
        """The first and the second, each followed by its repeats."""
        return [
            judgement
            for own in filter(None, (self.first, self.second))
            for judgement in (own, *(other for other in self.repeats if other.arm == own.arm))
        ]


def verdict(found: Estimate, value: float, margin: float) -> Verdict:
    return _VERDICTS[size_against(found, value, margin)]


def examined(judgement: Judgement, examination: Examination) -> Judgement:
    """With the verdict of those looks."""
    deciding, dissent = examination.deciding, examination.dissent
    still_open = deciding is None and examination.next_look is not None
    return replace(
        judgement,
        verdict="undecided so far" if still_open else _VERDICTS[examination.size],
        examination=examination,
        decided_at=deciding.estimate.n if deciding else None,
        later_verdict=_VERDICTS[dissent.size] if dissent else None,
    )


Judge = Callable[[Any, Sequence[StudyResults]], ClaimResult]
"""Takes a claim of its own kind, and the studies that may decide it."""


def judge_claims(
    paper: Paper,
    studies: Sequence[StudyResults],
    evidence: Evidence,
    own_kinds: Mapping[type[Claim], Judge] | None = None,
) -> dict[str, ClaimResult]:
    judges: dict[type[Claim], Judge] = {ErrorClaim: partial(judge_error, evidence=evidence)}
    judges |= own_kinds or {}
    return {name: judges[type(claim)](claim, studies) for name, claim in paper.claims.items()}


def judge_error(
    claim: ErrorClaim, studies: Sequence[StudyResults], evidence: Evidence
) -> ClaimResult:
    own = [results for results in studies if results.study.protocol == claim.protocol]
    first, *repeats = _judge_closest(claim, own, evidence, claim.arm, None)
    if claim.second_arm is None:
        return ClaimResult(claim, first, None, tuple(repeats))
    second, *more = _judge_closest(claim, own, evidence, claim.second_arm, "best-validation")
    return ClaimResult(claim, first, second, (*repeats, *more))


def with_other_rules(
    result: ClaimResult, studies: Sequence[StudyResults], evidence: Evidence
) -> ClaimResult:
    """Adds the claim's own trials with and without selection on the test set."""
    claim, first = result.claim, result.first
    assert isinstance(claim, ErrorClaim)
    results = next((results for results in studies if results.id == first.study), None)
    if results is None or (arm := results.arms[claim.arm]).candidates == 1:
        return result
    rules = (rule for rule in arm.rules if rule != first.rule)
    others = (_judge_arm(claim, results, arm, rule, evidence, claim.arm) for rule in rules)
    return replace(result, repeats=(*result.repeats, *others))


def obstacles(claim: ErrorClaim, results: StudyResults, arm: ArmResults) -> tuple[Obstacle, ...]:
    """Why these trials can neither confirm nor refute a published error rate."""
    study = results.study
    enough = looks.all_finished if claim.kind == "ensemble" else looks.claim_looks
    # Whoever states a claim must not also choose its seeds.
    planned = study.planned_seeds(arm.name)
    seeds = [seed for seed in arm.trials if seed in planned or not study.paper]
    sound: dict[Obstacle, bool] = {
        "edited-protocol": study.shipped or study.paper is not None,
        "other-data": study.data.canonical or study.data.name not in OFFICIAL,
        "short": arm.setup.whole_schedule,
        "partial-test": arm.setup.whole_test,
        "other-budget": claim.budget in (None, study.budget_name),
        "few-trials": bool(enough(study.budget, seeds)),
    }
    return tuple(name for name, holds in sound.items() if not holds)


def _judge_closest(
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
        images = own.setup.trial.steps * own.setup.trial.batch_size
        usable = study.shipped, not own.too_short, study.data.canonical, measurable
        return *usable, images, claim.budget == study.budget_name, own.name == arm, len(own.trials)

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
    return claim.kind == "error" and bool(related) and results.study.paper is None


def _judge_arm(
    claim: ErrorClaim,
    results: StudyResults,
    arm: ArmResults,
    rule: Rule | None,
    evidence: Evidence,
    wanted: str,
) -> Judgement:
    arm = results.planned(arm.name)
    rule = rule or arm.setup.settings.analysis.selection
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
    if (measured := found.measured) is None:
        return replace(found, verdict="inconclusive")
    if claim.kind == "ensemble":
        rerun = RerunRange.around(measured.prediction_interval(), claim.value)
        return replace(
            found, verdict=verdict(measured, claim.value, claim.margin), prediction=rerun
        )
    if claim.runs == 1:
        one_more = RerunRange.around(measured.single_value_interval(), claim.value)
        found = replace(found, prediction=one_more, by_seed=errors)
    budget = results.study.budget
    return examined(found, looks.examine_claim(budget, errors, claim.value, claim.margin))


def _with_ensemble(found: Judgement, arm: ArmResults, rule: Rule, evidence: Evidence) -> Judgement:
    formed = ensembles(arm, rule, evidence)
    with_checkpoint = sum(trial.chosen(rule) is not None for trial in arm.trials.values())
    complete = (arm.setup.settings.analysis.view, with_checkpoint)
    if len(arm.trials) > 1 and (formed is None or (formed.view, formed.trials) != complete):
        found = replace(found, obstacles=(*found.obstacles, "no-scores"))
    if formed is None:
        return found
    chosen = formed.without_test if rule == "best-validation" else formed.paper_rule
    if chosen is None:
        return replace(found, members=0)
    return replace(found, measured=chosen.error, members=chosen.members)
