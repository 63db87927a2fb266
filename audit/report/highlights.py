"""Which of the findings answer a reviewer's first questions. Only the audit's own studies do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

from audit.analysis.effects import Effect, changed_levels, single_changes
from audit.analysis.findings import Findings, StudyFindings
from audit.analysis.judgement import ClaimResult, Judgement
from audit.analysis.optimism import HoldoutCosts, Optimism
from audit.analysis.results import ArmResults, StudyResults
from audit.capsnet.analysis.reliance import SWITCHES, Reliance
from audit.capsnet.analysis.selected_weights import at_selected
from audit.capsnet.stored import INSPECTION, VIEWS, CapsuleViews, Subject, WeightsScore
from audit.report.inventory import commits_of
from audit.stats import looks
from audit.stats.estimators import Levels
from audit.store.evidence import Evidence
from audit.study.claims import CountClaim, ErrorClaim, RandomRowClaim, load_claims
from audit.study.loading import load_axes, load_protocol
from audit.study.order import registered_budget
from audit.study.protocol import Axis, Protocol


@dataclass(frozen=True)
class Measurement:
    judgement: Judgement
    results: StudyResults
    arm: ArmResults
    """With only the trials behind the figure."""


@dataclass(frozen=True)
class Answer:
    """On the claim that a report opens with."""

    result: ClaimResult
    claim: ErrorClaim
    full_length: list[Measurement]
    shorter: list[Measurement]
    """The closest that there is, where there is no full-length trial."""
    looks: tuple[int, ...]
    levels: Levels

    @property
    def dataset(self) -> str:
        return load_protocol(self.claim.protocol).protocol.dataset

    @property
    def selection_axis(self) -> Axis:
        return load_axes(self.dataset).axes["selection"]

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
        done = self.first.arm.trials if self.first else {}
        return [seed for seed in range(needed or 0) if seed not in done]

    @property
    def seconds_a_trial(self) -> float | None:
        """Of a full-length one: as recorded, or else scaled from the fastest shorter run."""
        times = []
        for arm in (measured.arm for measured in self.full_length[:1] or self.shorter):
            schedule = arm.design.settings.training.epochs * arm.design.trial.steps_per_epoch
            if done := sum(trial.record.steps_done for trial in arm.trials.values()):
                times.append(worker_seconds(arm) * schedule / done)
        return min(times, default=None)


def answer(findings: Findings) -> Answer:
    result = findings.claims[findings.published.paper.claim]
    assert isinstance(result.claim, ErrorClaim)
    measured = [
        Measurement(judgement, results, arm)
        for judgement in result.judgements
        if judgement.study and (arm := findings.arm_behind(judgement)) and not arm.too_short
        if (results := findings.results(judgement.study)).study.data.canonical
        if findings.study(results.id) in findings.readable
    ]
    full = [m for m in measured if m.judgement.on_course]
    shorter = [m for m in measured if m.judgement.arm == result.claim.arm and not full]
    budget = full[0].results.study.budget if full else registered_budget()
    return Answer(
        result, result.claim, full, shorter, looks.planned_looks(budget), looks.levels(budget)
    )


def worker_seconds(*arms: ArmResults) -> float:
    """A training that arms share counts once."""
    records = {trial.found.key: trial.record for arm in arms for trial in arm.trials.values()}
    return sum(record.provenance.wall_seconds for record in records.values())


def main_studies(findings: Findings) -> list[StudyFindings]:
    """The readable studies of the first claim's protocol, the strongest first."""
    protocol = answer(findings).claim.protocol
    own = (study for study in findings.readable if study.results.study.protocol == protocol)
    return [study for study in own if study.results.study.data.canonical]


def comparisons(findings: Findings) -> list[StudyFindings]:
    """The study that says most about the differences, and the strongest at full length."""
    measured = [study for study in main_studies(findings) if study.measured_effects]
    full = [study for study in measured if not study.results.stopped_early]
    return list(dict.fromkeys(measured[:1] + full[:1]))


def ablations(findings: Findings) -> list[StudyFindings]:
    """Of each other protocol, the strongest study that has outcomes."""
    strongest: dict[str, StudyFindings] = {}
    for study in (study for study in findings.readable if study.has_outcomes):
        strongest.setdefault(study.results.study.protocol, study)
    strongest.pop(answer(findings).claim.protocol, None)
    return list(strongest.values())


def featured(studies: Sequence[StudyFindings]) -> list[StudyFindings]:
    """Each protocol's strongest, its longest, and any that is at full length or under way."""
    protocols: dict[str, list[StudyFindings]] = {}
    for study in studies:
        protocols.setdefault(study.results.study.protocol, []).append(study)
    return [
        study
        for own in protocols.values()
        for study in own
        if study is own[0]
        or own[0].longest < study.longest == max(each.longest for each in own)
        or study.results.under_way
        or not study.results.stopped_early
    ]


def strongest_on_each_data(findings: Findings) -> list[StudyFindings]:
    strongest: dict[str, StudyFindings] = {}
    for study in findings.studies:
        strongest.setdefault(study.results.study.data.sha256, study)
    return list(strongest.values())


def holdout_costs(findings: Findings) -> list[tuple[StudyResults, HoldoutCosts]]:
    """Those of the arm behind the second verdict, in its longest run that has them."""
    arm, studies = answer(findings).claim.second_arm, main_studies(findings)
    found = [(s.results, costs) for s in studies for costs in s.holdout_costs if costs.arm == arm]
    return sorted(found, key=lambda run: -run[0].arms[run[1].arm].design.trial.steps)[:1]


def selection_runs(findings: Findings) -> list[tuple[StudyResults, Optimism]]:
    """The longest trainings of the authors' network; if they are few, the most repeated too."""
    claim = answer(findings).claim

    def as_published(results: StudyResults, name: str) -> bool:
        own, furthest = (results.arms[n].design for n in (name, claim.second_arm or claim.arm))
        same_backend = own.trial.backend == furthest.trial.backend
        return same_backend and own.levels.items() <= furthest.levels.items()

    options = [
        (study.results, found)
        for study in main_studies(findings)
        for found in study.optimism
        if found.split_half_gap and as_published(study.results, found.arm)
    ]
    if not options:
        return []
    options.sort(key=lambda run: (run[1].arm != claim.arm, -run[1].last_step, -run[1].best_test.n))
    steps = max(found.last_step for _, found in options)
    longest = [run for run in options if run[0].arms[run[1].arm].design.whole_schedule]
    longest = (longest or [run for run in options if run[1].last_step == steps])[:2]
    repeated = max(options, key=lambda run: run[1].best_test.n)
    most = max(found.best_test.n for _, found in longest)
    return [*longest, repeated] if most < looks.LEAST_PAIRS <= repeated[1].best_test.n else longest


def axis_effects(study: StudyFindings) -> Iterator[tuple[Axis, Effect]]:
    """For each change of one axis alone."""
    for name, axis in study.results.study.axes.items():
        for arm in single_changes(study.results, name):
            if effect := study.effects.get(arm.name):
                yield axis, effect


def conflicts(study: StudyFindings) -> list[tuple[Axis, Effect]]:
    """Where the paper says one thing and the code does another."""
    return [(axis, effect) for axis, effect in axis_effects(study) if axis.kind == "conflict"]


def in_the_paper(study: StudyFindings, effect: Effect) -> bool:
    """Whether any of its changes is to what the paper says."""
    axes = study.results.study.axes
    return any(axes[name].paper == level for name, level in changed_levels(study.results, effect))


def largest_difference(study: StudyFindings) -> tuple[Axis, Effect] | None:
    """Of the single changes from the code to the paper that detectably move the error."""
    found = [
        pair for pair in axis_effects(study) if pair[1].detected and in_the_paper(study, pair[1])
    ]
    return max(found, key=lambda pair: _magnitude(pair[1]), default=None)


def larger_than_the_papers(study: StudyFindings) -> list[Effect]:
    """The largest detected effects, down to the first set-up that the paper describes."""
    detected = sorted((e for e in study.tested_effects if e.detected), key=_magnitude, reverse=True)
    return list(takewhile(lambda effect: not in_the_paper(study, effect), detected))


def _magnitude(effect: Effect) -> float:
    return abs(effect.difference.mean) if effect.difference else 0


def acting_later(findings: Findings, study: StudyFindings) -> list[Axis]:
    """The axes that act only after this study stops, and that no other has measured alone."""
    measured = {e.arm for s in main_studies(findings) for e in s.effects.values() if e.difference}
    waiting = (
        axis
        for axis, effect in axis_effects(study)
        if effect.state == "not-yet-acting" and effect.arm not in measured
    )
    return list({axis.title: axis for axis in waiting}.values())


def by_topic(findings: Findings, *, tested: bool) -> dict[str, list[ClaimResult]]:
    """The claims that have a figure of the kind that they need, or those that have none."""
    topics = {name: t for t, names in findings.published.plain.topics.items() for name in names}
    groups: dict[str, list[ClaimResult]] = {}
    for name, result in findings.claims.items():
        if result.first.on_course == tested:
            groups.setdefault(topics.get(name, result.claim.title), []).append(result)
    return groups


def minor_claims(findings: Findings) -> list[ClaimResult]:
    """The reproduced ones that rest on no training, and are not among the paper's main numbers."""
    return [
        result
        for result in findings.claims.values()
        if isinstance(result.claim, CountClaim | RandomRowClaim) and not result.claim.headline
        if result.first.verdict == "reproduced"
    ]


def reliances(findings: Findings) -> list[Reliance]:
    """Of our full-length seeds, then of the authors' files."""
    seen = findings.observations.get(findings.published.paper.claim)
    found = (seen.reliance if seen else None, *(each for _, each in findings.released))
    return list(filter(None, found))


def other_scores(findings: Findings) -> list[WeightsScore]:
    """Without those of our full-length seeds that `reliances` holds."""
    seen, ours = findings.observations.get(findings.published.paper.claim), answer(findings).first
    if not (seen and seen.reliance and ours):
        return findings.scores
    arm = ours.arm.only(seen.reliance.by_seed["as-trained"])
    found = (at_selected(arm, findings.scores, switched) for switched in SWITCHES.values())
    shown = {id(score) for own in found for score in own.values()}
    return [score for score in findings.scores if id(score) not in shown]


def shipped_differences() -> dict[str, Protocol]:
    """The protocols that vary differences between paper and code, and not only ablations."""
    protocols = {name: load_protocol(name).protocol for name in load_claims().paper.protocols}
    return {
        name: protocol
        for name, protocol in protocols.items()
        if any(protocol.axes[axis].kind != "ablation" for axis in protocol.vary)
    }


def routing_inspection(evidence: Evidence) -> tuple[Subject, CapsuleViews] | None:
    """Of the unswitched CapsNet with the lowest error that has its routing stored."""
    found = sorted(evidence.all(INSPECTION), key=lambda f: (f.value.outcome.error_percent, f.key))
    for each in found:
        subject = each.value.subject
        if subject.model.kind == "capsnet" and not subject.switched:
            arrays = evidence.attachment(each, VIEWS)
            if arrays and "routed_couplings" in arrays:
                return subject, CapsuleViews(**arrays)
    return None
