"""The view model: all that templates are given is one `Report`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

from audit.analysis.ensembles import LEAST_TO_RESAMPLE
from audit.analysis.findings import Findings, StudyFindings, analyse_paper, judge_stated
from audit.analysis.optimism import HoldoutCosts, Optimism
from audit.analysis.results import StudyResults, load_studies
from audit.analysis.seed_order import PERMUTATIONS
from audit.analysis.verdicts import ClaimResult
from audit.data.interface import DataIdentity
from audit.data.registry import OFFICIAL
from audit.report.answer import Answer, answer
from audit.report.export import study_section
from audit.report.figures.gallery import Gallery
from audit.report.folder import SIGNATURE
from audit.report.inventory import Inventory, take_inventory
from audit.runner.trial.provenance import code_commit
from audit.stats.estimators import ONE_LOOK, POWER
from audit.stats.selection import LAST_EPOCHS
from audit.store import agreement
from audit.store.evidence import UNLISTED_REMEDY, Evidence
from audit.store.manifest import Manifest, Registration, least_favourable
from audit.study.loading import PLAIN, load_axes
from audit.study.paper import Paper
from audit.study.protocol import Axis
from audit.version import __version__


class Method:
    """The constants that pages quote."""

    one_look, power, last_epochs = ONE_LOOK, POWER, LAST_EPOCHS
    least_to_resample, permutations = LEAST_TO_RESAMPLE, PERMUTATIONS
    short_steps, steady_steps = agreement.SHORT_STEPS, agreement.STEADY_STEPS
    short_loss_gap, long_loss_gap = agreement.SHORT_LOSS_GAP, agreement.LONG_LOSS_GAP
    error_deviations, steady_deviations = agreement.ERROR_DEVIATIONS, agreement.STEADY_DEVIATIONS


class Page(NamedTuple):
    title: str
    html: str


@dataclass(frozen=True, kw_only=True)
class Report:
    findings: Findings
    inventory: Inventory
    layout: str
    """The folder of templates that has its index.html and appendix.html."""
    further_pages: Mapping[str, Page] = field(default_factory=dict)
    """By the names of their files."""
    draw: Gallery = field(default_factory=Gallery)
    commit: str = field(default_factory=code_commit)

    template_packages: ClassVar[tuple[str, ...]] = ("audit.report",)
    citable: ClassVar = False
    """Whether one of those has a citation.bib."""
    method: ClassVar = Method
    version: ClassVar = __version__
    signature: ClassVar = SIGNATURE
    unlisted_remedy: ClassVar = UNLISTED_REMEDY

    @property
    def paper(self) -> Paper:
        return self.findings.paper

    @property
    def users_protocols(self) -> list[str]:
        """Those that it folds away, as they are not about its paper."""
        return []

    @property
    def strongest_on_each_data(self) -> list[StudyFindings]:
        strongest: dict[str, StudyFindings] = {}
        for study in self.findings.studies:
            strongest.setdefault(study.results.study.data.sha256, study)
        return list(strongest.values())

    def official_name(self, dataset: str) -> str:
        return OFFICIAL[dataset].title

    def data_name(self, data: DataIdentity) -> str:
        copy = self.paper.data_copies.get(data.sha256)
        return f"{self.official_name(data.name)} ({copy})" if copy else data.label

    def results(self) -> dict[str, object]:
        """The sections of results.json."""
        findings, inventory = self.findings, self.inventory
        return {
            "identifier": inventory.identifier,
            "claims": findings.claims,
            "studies": [study_section(s, s in findings.leading) for s in findings.studies],
            "replications": inventory.replications,
            "provenance": {k: v for k, v in vars(inventory).items() if k != "replications"},
        }


@dataclass(frozen=True, kw_only=True)
class PaperReport(Report):
    """On a protocol that has a `[paper]`."""

    superseded: dict[str, Mapping[str, ClaimResult]]
    """By study: those of another version or other data, judged by the claims that they had."""

    @property
    def counted(self) -> list[StudyResults]:
        """The studies behind the first page's figures."""
        judged = (j for result in self.findings.claims.values() for j in result.judgements)
        behind = {self.study.results.id, *(judgement.study for judgement in judged)}
        return [study.results for study in self.findings.studies if study.results.id in behind]

    @property
    def registration(self) -> Registration | None:
        return least_favourable(results.registration for results in self.counted)

    @property
    def study(self) -> StudyFindings:
        return self.findings.studies[0]

    @cached_property
    def answers(self) -> list[Answer]:
        return [answer(self.findings, name, None) for name in self.findings.claims]

    @property
    def differences(self) -> dict[str, Axis]:
        """The axes that the protocol itself describes."""
        given = load_axes(PLAIN).axes
        return {
            k: axis for k, axis in self.study.results.study.axes.items() if axis != given.get(k)
        }

    @property
    def selection_runs(self) -> list[tuple[StudyResults, Optimism]]:
        """Of the arms that the claims name, or else of all."""
        arms = {arm for each in self.answers for arm in (each.claim.arm, each.claim.second_arm)}
        results = self.study.results
        named = [results.arms[arm].setup.trial for arm in results.arms.keys() & arms]
        return [
            (results, found)
            for found in self.study.optimism
            if not arms or results.arms[found.arm].setup.trial in named
        ]

    @property
    def holdout_costs(self) -> list[tuple[StudyResults, HoldoutCosts]]:
        return [(self.study.results, costs) for costs in self.study.holdout_costs]

    def results(self) -> dict[str, object]:
        results, registration = self.study.results, self.registration
        stated = registration and dict(
            registration, before_first_trial=registration.before_first_trial
        )
        return {"paper": results.study.paper, "registration": stated, **super().results()}


def paper_report(manifests: Sequence[Manifest], evidence: Evidence) -> PaperReport:
    """On the protocol's version, and the data, that were run last."""
    runs = sorted(manifests, key=lambda manifest: manifest.written, reverse=True)
    loaded = {results.id: results for results in load_studies(evidence, runs[0].study.protocol)}
    forms = {
        m.study.id: (m.protocol_version, m.study.data.sha256) for m in runs if m.study.id in loaded
    }
    current = [loaded[key] for key, form in forms.items() if form == forms[runs[0].study.id]]
    superseded = [loaded[key] for key, form in forms.items() if form != forms[runs[0].study.id]]
    findings = analyse_paper(current, superseded, evidence)
    return PaperReport(
        findings=findings,
        superseded={results.id: judge_stated([results], evidence) for results in superseded},
        inventory=take_inventory(findings, evidence),
        layout="paper",
    )
