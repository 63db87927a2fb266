"""Everything that a report says, computed from the evidence and not yet put into words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import mode

from audit.analysis.effects import Additivity, Effect, additivity, paired_effects
from audit.analysis.ensembles import Ensembles, study_ensembles
from audit.analysis.judgement import ClaimResult, Judgement
from audit.analysis.naming import study_names
from audit.analysis.noise import Noise, noise
from audit.analysis.optimism import HoldoutCosts, Optimism, holdout_costs, selection_optimism
from audit.analysis.results import ArmResults, StudyResults, load_studies
from audit.analysis.verdicts import judge
from audit.capsnet.analysis.observations import Observations, observe
from audit.capsnet.analysis.reliance import Reliance, of_released, released_scores
from audit.capsnet.stored import (
    EQUIVARIANCE,
    INSPECTION,
    WEIGHTS_SCORE,
    Equivariance,
    Inspection,
    Subject,
    WeightsScore,
)
from audit.data.registry import OFFICIAL
from audit.store.crosscheck import Crosscheck, current_crosschecks
from audit.store.documents import Kind, T
from audit.store.evidence import Evidence
from audit.study.claims import Claims, load_claims
from audit.study.study import Study


@dataclass(frozen=True, eq=False)
class StudyFindings:
    results: StudyResults
    effects: Mapping[str, Effect]
    additivity: list[Additivity]
    optimism: list[Optimism]
    ensembles: Mapping[str, Ensembles]
    noise: Noise | None
    holdout_costs: list[HoldoutCosts]

    @property
    def longest(self) -> int:
        return max((arm.design.trial.steps for arm in self.results.with_trials), default=0)

    @property
    def has_outcomes(self) -> bool:
        return any(effect.state == "tested" for effect in self.effects.values())

    @property
    def distinct_effects(self) -> list[Effect]:
        """Without the arms that were not run, or repeat an earlier arm's comparison."""
        distinct: dict[object, Effect] = {}
        for effect in (effect for effect in self.effects.values() if effect.state != "not-run"):
            arms = (self.results.arms[name] for name in (effect.arm, effect.baseline))
            distinct.setdefault(tuple(arm.reading for arm in arms), effect)
        return list(distinct.values())

    @property
    def measured_effects(self) -> list[Effect]:
        """The distinct ones that can be read, from the one that raises the error most."""
        readable = (e for e in self.distinct_effects if e.state in ("tested", "few-pairs"))
        return sorted(readable, key=lambda e: -e.difference.mean if e.difference else 0)

    @property
    def tested_effects(self) -> list[Effect]:
        return [effect for effect in self.measured_effects if effect.state == "tested"]

    @property
    def main_baseline(self) -> str:
        """The arm that most of the measured effects are against."""
        return mode([e.baseline for e in self.measured_effects] or [self.results.study.reference])

    @property
    def is_users(self) -> bool:
        """Whether it has a protocol, code or data of a user's own."""
        study = self.results.study
        own_data = bool(study.data.title) and not study.data.canonical
        return not study.shipped or study.runs_users_code or own_data

    @property
    def distinct_ensembles(self) -> dict[str, Ensembles]:
        """Arms that share their trials share one result, which goes by the first one's name."""
        names: dict[int, str] = {}
        for name, formed in self.ensembles.items():
            names.setdefault(id(formed), name)
        return {name: self.ensembles[name] for name in names.values()}

    @property
    def strength(self) -> tuple[int | str, ...]:
        """Among the studies of one protocol, the one that says most about its contrasts leads."""
        study, states = self.results.study, [effect.state for effect in self.effects.values()]
        steps = sum(trial.record.steps_done for trial in self.results.trials.values())
        tested, shown = states.count("tested"), states.count("few-pairs")
        run = len(self.results.with_trials)
        says = bool(run), study.shipped, tested, tested + shown, run, study.data.canonical, steps
        # Between two versions of a user's code, the later.
        edited = (t.record for t in self.results.trials.values() if t.record.trial.runs_users_code)
        return *says, max((record.provenance.written for record in edited), default="")


@dataclass(frozen=True)
class Findings:
    published: Claims
    claims: Mapping[str, ClaimResult]
    protocols: Mapping[str, list[StudyFindings]]
    """Each protocol's studies, the strongest first. A shipped protocol may have none."""
    scores: list[WeightsScore]
    equivariance: list[Equivariance]
    inspections: list[Inspection]
    crosschecks: list[Crosscheck]
    observations: Mapping[str, Observations]
    """By the name of an error rate's claim."""
    released: list[tuple[WeightsScore, Reliance | None]]
    """Each of the authors' weights files that was scored."""

    @property
    def studies(self) -> list[StudyFindings]:
        return [study for studies in self.protocols.values() for study in studies]

    @property
    def leading(self) -> list[StudyFindings]:
        return [studies[0] for studies in self.protocols.values() if studies]

    @property
    def audited(self) -> list[StudyFindings]:
        return [study for study in self.studies if not study.is_users]

    @property
    def users(self) -> list[StudyFindings]:
        return [study for study in self.studies if study.is_users]

    @property
    def readable(self) -> list[StudyFindings]:
        """The audit's own studies that have something to show."""
        return [
            study
            for study in self.audited
            if (study.results.trials or study.results.under_way) and not study.results.near_chance
        ]

    def study(self, study_id: str) -> StudyFindings:
        return next(study for study in self.studies if study.results.id == study_id)

    def results(self, study_id: str) -> StudyResults:
        return self.study(study_id).results

    def arm_behind(self, judgement: Judgement) -> ArmResults | None:
        """With only the trials that its figure is from."""
        study, arm = judgement.study, judgement.measured_arm
        return self.results(study).planned(arm) if study and arm else None


def analyse(evidence: Evidence) -> Findings:
    published, studies = load_claims(), load_studies(evidence)
    protocols: dict[str, list[StudyFindings]] = {name: [] for name in published.paper.protocols}
    protocols |= _by_protocol(studies, evidence)
    probes = _by_key(evidence, EQUIVARIANCE)
    ours = [results for results in studies if _bears_on_the_paper(results.study)]
    our_probes = [probe for probe in probes if _bears_on_the_paper(probe.subject)]
    claims = {key: judge(c, ours, our_probes, evidence) for key, c in published.claims.items()}
    scores, inspections = _by_key(evidence, WEIGHTS_SCORE), _by_key(evidence, INSPECTION)
    checks = current_crosschecks(evidence)
    our_scores = [score for score in scores if _bears_on_the_paper(score.subject)]
    labels = published.disputed_labels
    observed = {
        key: found
        for key, result in claims.items()
        if (found := observe(result, ours, our_probes, our_scores, labels, evidence))
    }
    released = [(score, of_released(score, our_scores)) for score in released_scores(our_scores)]
    return Findings(
        published, claims, protocols, scores, probes, inspections, checks, observed, released
    )


def analyse_protocol(evidence: Evidence, protocol: str) -> Findings:
    """One protocol's studies alone, with nothing on the paper."""
    own = _by_protocol(load_studies(evidence, protocol), evidence)
    return Findings(load_claims(), {}, own, [], [], [], [], {}, [])


def _by_protocol(studies: list[StudyResults], evidence: Evidence) -> dict[str, list[StudyFindings]]:
    """The strongest first, and so with the plainest name."""
    found = sorted((_study(r, evidence) for r in studies), key=lambda s: s.strength, reverse=True)
    names = study_names(study.results.study for study in found)
    protocols: dict[str, list[StudyFindings]] = {results.study.protocol: [] for results in studies}
    for study in found:
        named = replace(study.results, name=names[study.results.id])
        protocols[named.study.protocol].append(replace(study, results=named))
    return protocols


def _study(results: StudyResults, evidence: Evidence) -> StudyFindings:
    effects = paired_effects(results)
    return StudyFindings(
        results,
        effects,
        additivity(results, effects),
        selection_optimism(results),
        study_ensembles(results, evidence),
        noise(results),
        holdout_costs(results),
    )


def _bears_on_the_paper(source: Study | Subject) -> bool:
    """What comes from a user's code or `--dataset` is not even shown beside a claim."""
    return not source.runs_users_code and source.data.name in OFFICIAL


def _by_key(evidence: Evidence, kind: Kind[T]) -> list[T]:
    """In an order that does not depend on which store holds what."""
    return [found.value for found in sorted(evidence.all(kind), key=lambda found: found.key)]
