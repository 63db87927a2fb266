"""Everything that a report says, computed from the evidence and not yet put into words."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import mode

from audit.analysis import effects
from audit.analysis.effects import Additivity, Effect
from audit.analysis.ensembles import Ensembles, study_ensembles
from audit.analysis.factorial import Design, design_effects, design_of, effect_name
from audit.analysis.naming import study_names
from audit.analysis.noise import Noise, noise
from audit.analysis.optimism import HoldoutCosts, Optimism, holdout_costs, selection_optimism
from audit.analysis.results import ArmResults, StudyResults
from audit.analysis.verdicts import ClaimResult, Judgement, judge_claims, with_other_rules
from audit.stats.estimators import Estimate, differences, estimate
from audit.store.evidence import Evidence
from audit.study.paper import Paper, stated_paper
from audit.study.protocol import Axis
from audit.study.study import Factor


@dataclass(frozen=True, eq=False)
class StudyFindings:
    results: StudyResults
    effects: Mapping[str, Effect]
    additivity: list[Additivity]
    optimism: list[Optimism]
    ensembles: Mapping[str, Ensembles]
    noise: Noise | None
    holdout_costs: list[HoldoutCosts]
    design: Design | None = None

    @property
    def longest(self) -> int:
        return max((arm.setup.trial.steps for arm in self.results.with_trials), default=0)

    @property
    def has_outcomes(self) -> bool:
        return any(effect.state == "tested" for effect in self.effects.values())

    @property
    def distinct_effects(self) -> list[Effect]:
        """Without the arms that were not run, or repeat an earlier arm's comparison."""
        run = [effect for effect in self.effects.values() if effect.state != "not-run"]
        if self.design:
            return run
        distinct: dict[object, Effect] = {}
        for effect in run:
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

    def single_changes(self, axis: str) -> list[ArmResults]:
        return effects.single_changes(self.results, axis)

    def seed_differences(self, effect: Effect) -> dict[int, float]:
        """Those of which the effect is the mean."""
        counted = self.results.counted
        return effects.paired(counted(effect.arm), counted(effect.baseline))

    def choice_effect(self, arm: ArmResults) -> Estimate | None:
        """For an arm that only picks another of its baseline's checkpoints: each by its rule."""
        pair = arm, self.results.arms[arm.setup.baseline or arm.name]
        own, other = (each.errors(each.setup.settings.analysis.selection) for each in pair)
        return estimate(differences(own, other).values())

    def changed_axes(self, effect: Effect) -> dict[str, Axis]:
        """Those on which its arm and its baseline differ."""
        own, other = self.levels_of(effect), self.results.arms[effect.baseline].setup.levels
        axes = self.results.study.axes
        return {name: axis for name, axis in axes.items() if own.get(name) != other.get(name)}

    def levels_of(self, effect: Effect) -> dict[str, str]:
        """Its arm's, or those of the reference with its factor switched."""
        if not self.design:
            return self.results.arms[effect.arm].setup.levels
        axis, factor = self.factor_of(effect)
        return self.results.reference.setup.levels | {axis: factor.level}

    def factor_of(self, effect: Effect) -> tuple[str, Factor]:
        factors = self.results.study.factors.items()
        return next(pair for pair in factors if effect_name(*pair) == effect.arm)

    def factor_effect(self, axis: str) -> Effect | None:
        factor = self.results.study.factors.get(axis)
        return self.effects[effect_name(axis, factor)] if factor else None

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
    paper: Paper
    claims: Mapping[str, ClaimResult]
    protocols: Mapping[str, list[StudyFindings]]
    """Each protocol's studies, the leading one first. A shipped protocol may have none."""

    @property
    def studies(self) -> list[StudyFindings]:
        return [study for studies in self.protocols.values() for study in studies]

    @property
    def leading(self) -> list[StudyFindings]:
        return [studies[0] for studies in self.protocols.values() if studies]

    @property
    def audited(self) -> list[StudyFindings]:
        """Those that bear on the paper."""
        return self.studies

    @property
    def readable(self) -> list[StudyFindings]:
        """The audited studies that have something to show."""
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


def analyse_paper(
    current: list[StudyResults], superseded: list[StudyResults], evidence: Evidence
) -> Findings:
    """Of a protocol that has a `[paper]`. Only the `current` studies decide its claims.

    The one behind the first claim's figure leads, or else the strongest of them.
    """
    claims = judge_stated(current, evidence)
    behind = next((result.first.study for result in claims.values()), None)
    found = [_study(results, evidence) for results in current]
    found.sort(key=lambda study: (study.results.id == behind, study.strength), reverse=True)
    found += [_study(results, evidence) for results in superseded]
    return Findings(stated_paper(current[0].study), claims, _named(found))


def judge_stated(studies: list[StudyResults], evidence: Evidence) -> dict[str, ClaimResult]:
    """By the claims that the first was run with."""
    judged = judge_claims(stated_paper(studies[0].study), studies, evidence)
    return {name: with_other_rules(result, studies, evidence) for name, result in judged.items()}


def by_protocol(
    studies: list[StudyResults], evidence: Evidence, paper: Paper
) -> dict[str, list[StudyFindings]]:
    """In each, the strongest first."""
    found = [_study(results, evidence, paper.too_early.axes) for results in studies]
    named = _named(sorted(found, key=lambda study: study.strength, reverse=True))
    return {results.study.protocol: named[results.study.protocol] for results in studies}


def _named(found: list[StudyFindings]) -> dict[str, list[StudyFindings]]:
    """By protocol. The first gets the plainest name."""
    names = study_names(study.results.study for study in found)
    protocols: dict[str, list[StudyFindings]] = {}
    for study in found:
        named = replace(study.results, name=names[study.results.id])
        protocols.setdefault(named.study.protocol, []).append(replace(study, results=named))
    return protocols


def _study(
    results: StudyResults, evidence: Evidence, slow_axes: tuple[str, ...] = ()
) -> StudyFindings:
    if results.study.factors:
        design = design_of(results)
        # A row has too few seeds to say much alone. A claim may rest on the reference's.
        first = replace(results, arms={results.reference.name: results.reference})
        return StudyFindings(
            results,
            design_effects(results, design, slow_axes),
            additivity=[],
            optimism=selection_optimism(first) if results.study.paper else [],
            ensembles=study_ensembles(first, evidence),
            noise=None,
            holdout_costs=[],
            design=design,
        )
    paired = effects.paired_effects(results, slow_axes)
    return StudyFindings(
        results,
        paired,
        effects.additivity(results, paired),
        selection_optimism(results),
        study_ensembles(results, evidence),
        noise(results),
        holdout_costs(results),
    )
