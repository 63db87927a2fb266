"""The findings on Efficient-CapsNet: the harness's, and those on its weights and backends."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from audit.analysis.findings import Findings, StudyFindings, by_protocol
from audit.analysis.results import load_studies
from audit.analysis.verdicts import ClaimResult, Judge, judge_claims
from audit.capsnet.analysis.networks import judge_count
from audit.capsnet.analysis.observations import Observations, observe
from audit.capsnet.analysis.reliance import Reliance, of_released, released_scores
from audit.capsnet.analysis.table_5 import judge_equivariance, judge_random_row
from audit.capsnet.paper import (
    CapsNetPaper,
    CountClaim,
    EquivarianceClaim,
    RandomRowClaim,
    load_paper,
)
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
from audit.study.paper import Claim
from audit.study.study import Study


@dataclass(frozen=True)
class CapsNetFindings(Findings):
    paper: CapsNetPaper
    scores: list[WeightsScore] = field(default_factory=list)
    equivariance: list[Equivariance] = field(default_factory=list)
    inspections: list[Inspection] = field(default_factory=list)
    crosschecks: list[Crosscheck] = field(default_factory=list)
    observations: Mapping[str, Observations] = field(default_factory=dict)
    """By the name of an error rate's claim."""
    released: list[tuple[WeightsScore, Reliance | None]] = field(default_factory=list)
    """Each of the authors' weights files that was scored."""

    @property
    def audited(self) -> list[StudyFindings]:
        return [study for study in self.studies if not study.results.study.is_users]

    @property
    def users(self) -> list[StudyFindings]:
        return [study for study in self.studies if study.results.study.is_users]


def analyse(evidence: Evidence) -> CapsNetFindings:
    paper, studies = load_paper(), load_studies(evidence)
    protocols: dict[str, list[StudyFindings]] = {name: [] for name in paper.protocols}
    protocols |= by_protocol(studies, evidence, paper)
    probes, scores = _by_key(evidence, EQUIVARIANCE), _by_key(evidence, WEIGHTS_SCORE)
    ours = [r for r in studies if r.study.paper is None and _bears_on_the_paper(r.study)]
    our_probes = [probe for probe in probes if _bears_on_the_paper(probe.subject)]
    our_scores = [score for score in scores if _bears_on_the_paper(score.subject)]
    kinds: dict[type[Claim], Judge] = {
        CountClaim: lambda claim, _: judge_count(claim),
        RandomRowClaim: lambda claim, _: ClaimResult(claim, judge_random_row(claim, our_probes)),
        EquivarianceClaim: lambda c, own: ClaimResult(c, judge_equivariance(c, own, our_probes)),
    }
    claims = judge_claims(paper, ours, evidence, kinds)
    observed = {
        name: found
        for name, result in claims.items()
        if (found := observe(result, ours, our_probes, our_scores, paper.disputed_labels, evidence))
    }
    return CapsNetFindings(
        paper,
        claims,
        protocols,
        scores=scores,
        equivariance=probes,
        inspections=_by_key(evidence, INSPECTION),
        crosschecks=current_crosschecks(evidence),
        observations=observed,
        released=[(score, of_released(score, our_scores)) for score in released_scores(our_scores)],
    )


def analyse_protocol(evidence: Evidence, protocol: str) -> CapsNetFindings:
    """One protocol's studies alone, with nothing on the paper."""
    paper, studies = load_paper(), load_studies(evidence, protocol)
    return CapsNetFindings(paper, {}, by_protocol(studies, evidence, paper))


def _bears_on_the_paper(source: Study | Subject) -> bool:
    """What comes from a user's code or `--dataset` is not even shown beside a claim."""
    return not source.runs_users_code and source.data.name in OFFICIAL


def _by_key(evidence: Evidence, kind: Kind[T]) -> list[T]:
    """In an order that does not depend on which store holds what."""
    return [found.value for found in sorted(evidence.all(kind), key=lambda found: found.key)]
