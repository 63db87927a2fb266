"""Efficient-CapsNet's view model: which findings answer a reviewer's first questions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from typing import ClassVar

from audit.analysis.effects import Effect
from audit.analysis.factorial import Counterpart, counterparts
from audit.analysis.findings import StudyFindings
from audit.analysis.noise import rate_sampling_error
from audit.analysis.optimism import HoldoutCosts, Optimism
from audit.analysis.results import StudyResults, percent
from audit.analysis.verdicts import ClaimResult
from audit.capsnet.analysis.equivariance import by_training
from audit.capsnet.analysis.findings import CapsNetFindings, analyse, analyse_protocol
from audit.capsnet.analysis.networks import arm_network
from audit.capsnet.analysis.reliance import SWITCHES, Reliance
from audit.capsnet.analysis.selected_weights import at_selected
from audit.capsnet.capsule_page import render_capsule_page
from audit.capsnet.paper import CapsNetPaper, CountClaim, RandomRowClaim
from audit.capsnet.report import commands
from audit.capsnet.report.figures import CapsNetGallery
from audit.capsnet.stored import (
    INSPECTION,
    PRIORS_MISFIT,
    SATURATED_LENGTH,
    VIEWS,
    CapsuleViews,
    Equivariance,
    Subject,
    WeightsScore,
)
from audit.report.answer import Answer, answer
from audit.report.curves import ArmCurves, arm_curves, error_by_epoch
from audit.report.inventory import take_inventory
from audit.report.view import Page, Report
from audit.runner.workers.second_process import later
from audit.schema import content_hash
from audit.stats import looks
from audit.store.crosscheck import AUTHORS
from audit.store.evidence import Evidence
from audit.study.loading import load_axes, load_protocol
from audit.study.order import registered_budget
from audit.study.protocol import Axis, Protocol


@dataclass(frozen=True, kw_only=True)
class CapsNetReport(Report):
    findings: CapsNetFindings
    routing: tuple[Subject, CapsuleViews] | None

    template_packages: ClassVar = ("audit.capsnet.report", *Report.template_packages)
    citable: ClassVar = True
    authors: ClassVar = AUTHORS
    priors_misfit: ClassVar = PRIORS_MISFIT
    saturated_length: ClassVar = SATURATED_LENGTH
    arm_network = staticmethod(arm_network)
    percent = staticmethod(percent)
    sampling_error = staticmethod(rate_sampling_error)

    @property
    def paper(self) -> CapsNetPaper:
        return self.findings.paper

    @property
    def users_protocols(self) -> list[str]:
        folded = self.findings.users if self.findings.claims else []
        return list(dict.fromkeys(study.results.study.protocol for study in folded))

    def results(self) -> dict[str, object]:
        findings, common = self.findings, super().results()
        return {
            "identifier": common.pop("identifier"),
            "preregistration": self.paper.preregistration,
            "claims": common.pop("claims"),
            "observations": findings.observations,
            "disputed_labels": self.paper.disputed_labels,
            "studies": common.pop("studies"),
            "evaluations": [
                {"subject": s.subject, "metric": s.metric, "errors": s.errors, "routing": s.routing}
                for s in findings.scores
            ],
            "released_reliance": [reliance for _, reliance in findings.released if reliance],
            "equivariance": findings.equivariance,
            "crosschecks": [
                {"written": run.written, "passed": run.passed, "checks": run.summaries()}
                for run in findings.crosschecks
            ],
            **common,
        }

    # The answer, and selection.

    @cached_property
    def answer(self) -> Answer:
        return answer(self.findings, self.paper.claim, registered_budget())

    @property
    def dataset(self) -> str:
        return load_protocol(self.answer.claim.protocol).protocol.dataset

    @property
    def selection_axis(self) -> Axis:
        return load_axes(self.dataset).axes["selection"]

    @cached_property
    def main_studies(self) -> list[StudyFindings]:
        """The readable studies of the first claim's protocol, the strongest first."""
        return [
            found
            for found in self.findings.readable
            if (study := found.results.study).protocol == self.answer.claim.protocol
            if study.data.canonical
        ]

    @property
    def selection_runs(self) -> list[tuple[StudyResults, Optimism]]:
        """The longest trainings of the authors' network; if they are few, the most repeated too."""
        claim = self.answer.claim

        def as_published(results: StudyResults, name: str) -> bool:
            own, furthest = (results.arms[n].setup for n in (name, claim.second_arm or claim.arm))
            same_backend = own.trial.backend == furthest.trial.backend
            return same_backend and own.levels.items() <= furthest.levels.items()

        options = [
            (study.results, found)
            for study in self.main_studies
            for found in study.optimism
            if found.split_half_gap and as_published(study.results, found.arm)
        ]
        if not options:
            return []
        options.sort(key=lambda r: (r[1].arm != claim.arm, -r[1].last_step, -r[1].best_test.n))
        steps = max(found.last_step for _, found in options)
        longest = [run for run in options if run[0].arms[run[1].arm].setup.whole_schedule]
        longest = (longest or [run for run in options if run[1].last_step == steps])[:2]
        repeated = max(options, key=lambda run: run[1].best_test.n)
        most = max(found.best_test.n for _, found in longest)
        return longest + [repeated] * (most < looks.LEAST_PAIRS <= repeated[1].best_test.n)

    @property
    def holdout_costs(self) -> list[tuple[StudyResults, HoldoutCosts]]:
        """Those of the arm behind the second verdict, in its longest run that has them."""
        arm = self.answer.claim.second_arm
        found = [(s.results, c) for s in self.main_studies for c in s.holdout_costs if c.arm == arm]
        return sorted(found, key=lambda run: -run[0].arms[run[1].arm].setup.trial.steps)[:1]

    def beside_public_logs(self, dataset: str) -> Iterator[tuple[StudyResults, ArmCurves]]:
        """Our runs of the authors' set-up that were scored at the end of an epoch, by epoch."""
        for results in (study.results for study in self.findings.readable):
            for arms in results.alike_arms() if results.study.data.name == dataset else ():
                named = [arm for arm in arms if arm.name in self.paper.context.arms]
                if named and any((own := arm_curves(named[0], error_by_epoch)).seeds):
                    yield results, own

    def longest_beside_public_logs(self, dataset: str) -> list[tuple[StudyResults, ArmCurves]]:
        """The full-length ones if there are any, or else each arm's longest on each backend."""
        runs = sorted(self.beside_public_logs(dataset), key=lambda run: len(run[1].mean))
        runs = [run for run in runs if run[1].arm.setup.whole_schedule] or runs
        longest = {(own.arm.name, own.arm.setup.trial.backend): (r, own) for r, own in runs}
        return [longest[key] for key in sorted(longest)]

    # The differences between paper and code.

    @cached_property
    def full_length_design(self) -> StudyFindings | None:
        """The strongest, finished or not."""
        found = (
            study
            for study in self.findings.readable
            if study.design and study.results.study.data.canonical
            if study.results.reference.setup.whole_schedule
        )
        return next(found, None)

    @property
    def comparisons(self) -> list[StudyFindings]:
        """Paired by seed: the study that says most about the differences, and the strongest at
        full length. A design's effects at full length take the place of early ones."""
        measured = [study for study in self.main_studies if study.measured_effects]
        full = [study for study in measured if not study.results.stopped_early]
        return full[:1] if self._leading_design else list(dict.fromkeys(measured[:1] + full[:1]))

    @property
    def last_errors(self) -> list[float]:
        """Of the seeds behind the first verdict: the spread that a design's is held against."""
        first = self.answer.first
        return list(first.arm.sound.errors("last").values()) if first else []

    @property
    def on_first_page(self) -> list[StudyFindings]:
        return [*self._leading_design, *self.comparisons]

    @property
    def _leading_design(self) -> list[StudyFindings]:
        return [study for study in [self.full_length_design] if study and study.has_outcomes]

    def beside_paired(self, study: StudyFindings) -> list[tuple[StudyFindings, list[Counterpart]]]:
        """For a design: the strongest paired study that trains and scores its reference alike."""
        own = study.results.reference.setup.trial.with_seed(0)
        alike = (
            paired for paired in self.main_studies if paired.results.reference.setup.trial == own
        )
        found = ((paired, counterparts(study.effects, paired.effects)) for paired in alike)
        return [(paired, rows) for paired, rows in found if rows and study.design][:1]

    @property
    def early_effects(self) -> list[tuple[StudyFindings, list[Counterpart]]]:
        """The factors of the full-length design that the strongest early study saw to matter."""
        early = [s for s in self.main_studies if s.has_outcomes and s.results.stopped_early]
        found = (
            (study, [c for c in counterparts(design.effects, study.effects) if c.alone.detected])
            for design in self._leading_design
            for study in early[:1]
        )
        return [(study, rows) for study, rows in found if rows]

    @property
    def ablations(self) -> list[StudyFindings]:
        """Of each other protocol without a design, the strongest study that has outcomes."""
        strongest: dict[str, StudyFindings] = {}
        for study in (s for s in self.findings.readable if s.has_outcomes and not s.design):
            strongest.setdefault(study.results.study.protocol, study)
        strongest.pop(self.answer.claim.protocol, None)
        return list(strongest.values())

    @property
    def featured(self) -> list[StudyFindings]:
        """Each protocol's strongest, its longest, and any that is at full length or under way."""
        protocols: dict[str, list[StudyFindings]] = {}
        for study in self.findings.readable:
            protocols.setdefault(study.results.study.protocol, []).append(study)
        return [
            study
            for own in protocols.values()
            for study in own
            if study is own[0]
            or any(study is early for early, _ in self.early_effects)
            or own[0].longest < study.longest == max(each.longest for each in own)
            or study.results.under_way
            or self.beside_paired(study)
            or not study.results.stopped_early
        ]

    @property
    def shipped_differences(self) -> dict[str, Protocol]:
        """The protocols that vary differences between paper and code, and not only ablations."""
        protocols = {name: load_protocol(name).protocol for name in self.paper.protocols}
        return {
            name: protocol
            for name, protocol in protocols.items()
            if any(protocol.axes[axis].kind != "ablation" for axis in protocol.vary)
        }

    def conflicts(self, study: StudyFindings) -> list[tuple[Axis, Effect]]:
        """Where the paper says one thing and the code does another."""
        return [(axis, effect) for axis, effect in _axis_effects(study) if axis.kind == "conflict"]

    def largest_difference(self, study: StudyFindings) -> tuple[Axis, Effect] | None:
        """Of the single changes from the code to the paper that detectably move the error."""
        found = [(a, e) for a, e in _axis_effects(study) if e.detected and _in_the_paper(study, e)]
        return max(found, key=lambda pair: _magnitude(pair[1]), default=None)

    def larger_than_the_papers(self, study: StudyFindings) -> list[Effect]:
        """The largest detected effects, down to the first set-up that the paper describes."""
        routing = self.routing_effect(study)
        found = [e for e in study.tested_effects if e.detected and e is not routing]
        found.sort(key=_magnitude, reverse=True)
        return list(takewhile(lambda effect: not _in_the_paper(study, effect), found))

    def not_in_the_paper(self, study: StudyFindings) -> list[Effect]:
        """The detected effects of set-ups that neither paper nor code has."""
        return [e for e in study.tested_effects if e.detected and not _in_the_paper(study, e)]

    def routing_effect(self, study: StudyFindings) -> Effect | None:
        """Of training without self-attention."""
        alone = (e for e in study.tested_effects if study.changed_axes(e).keys() == {"coupling"})
        return next(alone, None)

    def acting_later(self, study: StudyFindings) -> list[Axis]:
        """The axes that act only after this study stops, and that no other has measured alone."""
        studies = (*self.main_studies, *self._leading_design)
        measured = {e.arm for s in studies for e in s.effects.values() if e.difference}
        waiting = (
            axis
            for axis, effect in _axis_effects(study)
            if effect.state == "not-yet-acting" and effect.arm not in measured
        )
        return list({axis.title: axis for axis in waiting}.values())

    # The other claims.

    def claim_anchor(self, result: ClaimResult) -> str:
        return next(f"claim-{name}" for name, own in self.findings.claims.items() if own is result)

    def by_topic(self, *, tested: bool) -> dict[str, list[ClaimResult]]:
        """The claims that have a figure of the kind that they need, or those that have none."""
        topics = {name: topic for topic, names in self.paper.topics.items() for name in names}
        groups: dict[str, list[ClaimResult]] = {}
        for name, result in self.findings.claims.items():
            if result.first.on_course == tested:
                groups.setdefault(topics.get(name, result.claim.title), []).append(result)
        return groups

    @property
    def minor_claims(self) -> list[ClaimResult]:
        """The reproduced ones that rest on no training, and are not among the main numbers."""
        return [
            result
            for result in self.findings.claims.values()
            if isinstance(result.claim, CountClaim | RandomRowClaim) and not result.claim.headline
            if result.first.verdict == "reproduced"
        ]

    @property
    def deciding_commands(self) -> list[str]:
        return commands.decide_claims(self.findings.claims.values())

    # Trained weights.

    @property
    def reliances(self) -> list[Reliance]:
        """Of our full-length seeds, then of the authors' files."""
        seen = self.findings.observations.get(self.paper.claim)
        found = (seen.reliance if seen else None, *(each for _, each in self.findings.released))
        return list(filter(None, found))

    @property
    def other_scores(self) -> list[WeightsScore]:
        """Without those of our full-length seeds that `reliances` holds."""
        scores, seen = self.findings.scores, self.findings.observations.get(self.paper.claim)
        if not (seen and seen.reliance and self.answer.first):
            return scores
        arm = self.answer.first.arm.only(seen.reliance.by_seed["as-trained"])
        found = (at_selected(arm, scores, switched) for switched in SWITCHES.values())
        shown = {id(score) for own in found for score in own.values()}
        return [score for score in scores if id(score) not in shown]

    @property
    def equivariance_groups(self) -> list[list[Equivariance]]:
        return by_training(self.findings.equivariance)

    @property
    def probe_commands(self) -> list[str]:
        return commands.reproduce_probes(self.findings)


def capsnet_report(evidence: Evidence, protocol: str | None) -> CapsNetReport:
    if protocol is None:
        page = later(partial(_capsule_page, [store.root for store in evidence.stores]))
        findings, routing = analyse(evidence), _routing_inspection(evidence)
        capsules, damaged = page()
        evidence.damaged |= damaged
    else:
        findings, routing = analyse_protocol(evidence, protocol), None
        trials = {key for study in findings.studies for key in study.results.trials}
        capsules = render_capsule_page(evidence, trials)
    values = (*findings.scores, *findings.equivariance, *findings.crosschecks)
    hashes = [content_hash(value.model_dump(mode="json")) for value in values]
    hashes += [found.document.sha256 for found in evidence.all(INSPECTION)]
    data = [score.subject.data for score in findings.scores]
    data += [probe.subject.data for probe in findings.equivariance]
    return CapsNetReport(
        findings=findings,
        inventory=take_inventory(findings, evidence, hashes, data),
        layout="capsnet" if protocol is None else "study",
        further_pages={"capsules.html": Page("Inside the capsules", capsules)} if capsules else {},
        draw=CapsNetGallery(),
        routing=routing,
    )


def _capsule_page(stores: list[Path]) -> tuple[str | None, set[str]]:
    """With the damage that it met."""
    evidence = Evidence(stores)
    return render_capsule_page(evidence), evidence.damaged


def _axis_effects(study: StudyFindings) -> Iterator[tuple[Axis, Effect]]:
    """For each change of one axis alone."""
    for name, axis in study.results.study.axes.items():
        for arm in study.single_changes(name):
            if effect := study.effects.get(arm.name):
                yield axis, effect


def _in_the_paper(study: StudyFindings, effect: Effect) -> bool:
    """Whether any of its changes is to what the paper says."""
    levels = study.levels_of(effect)
    changed = study.changed_axes(effect).items()
    return any(axis.paper == levels[name] for name, axis in changed if name in levels)


def _magnitude(effect: Effect) -> float:
    return abs(effect.difference.mean) if effect.difference else 0


def _routing_inspection(evidence: Evidence) -> tuple[Subject, CapsuleViews] | None:
    """Of the unswitched CapsNet with the lowest error that has its routing stored."""
    found = sorted(evidence.all(INSPECTION), key=lambda f: (f.value.outcome.error_percent, f.key))
    for each in found:
        subject = each.value.subject
        if subject.model.kind == "capsnet" and not subject.switched:
            arrays = evidence.attachment(each, VIEWS)
            if arrays and "routed_couplings" in arrays:
                return subject, CapsuleViews(**arrays)
    return None
