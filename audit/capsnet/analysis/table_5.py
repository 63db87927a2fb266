"""Verdicts on Table 5, the shares of variance in the first principal component."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from audit.analysis.results import ArmResults, StudyResults
from audit.analysis.verdicts import Judgement, Obstacle, RerunRange, Verdict, examined, verdict
from audit.capsnet.analysis.networks import shipped_settings
from audit.capsnet.analysis.selected_weights import at_selected
from audit.capsnet.paper import EquivarianceClaim, RandomRowClaim
from audit.capsnet.stored import Equivariance, VarianceShares
from audit.stats import looks
from audit.stats.estimators import Estimate, estimate


def _shares(shares: VarianceShares) -> Estimate:
    error = shares.standard_error
    return Estimate(shares.series, 100 * shares.first, None if error is None else 100 * error)


def judge_random_row(claim: RandomRowClaim, probes: Sequence[Equivariance]) -> Judgement:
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


def judge_equivariance(
    claim: EquivarianceClaim, studies: Sequence[StudyResults], probes: Sequence[Equivariance]
) -> Judgement:
    studies = [results for results in studies if results.study.protocol == claim.protocol]
    model, dataset = shipped_settings(claim.protocol)[claim.arm].model, claim.dataset
    alike = [
        p for p in probes if (p.subject.trained_model, p.subject.data.name) == (model, dataset)
    ]
    if not alike:
        return Judgement("not tested", ("not-run",), arm=claim.arm)
    if over_seeds := _at_looks(claim, studies, alike):
        return over_seeds
    by_seed = {
        trial.seed: probe
        for probe in alike
        if (trial := probe.subject.weights.trial) and not _probe_obstacles(claim, studies, probe)
    }
    if len(by_seed) > 1:
        judgement = _over_seeds(claim, by_seed)
        assert judgement.measured is not None
        return replace(judgement, verdict=verdict(judgement.measured, claim.value, claim.margin))
    deciding = [probe for probe in alike if not _probe_obstacles(claim, studies, probe)]
    probe = max(deciding or alike, key=lambda p: (p.subject.weights.step or 0, p.subject.examples))
    found = _shares(probe.network[claim.transformation])
    reasons = _probe_obstacles(claim, studies, probe)
    # One network can show that the figure is reached, but not that no other seed reaches it.
    reached = verdict(found, claim.value, claim.margin) == "reproduced"
    outcome: Verdict = "not tested" if reasons else "reproduced" if reached else "inconclusive"
    origin = probe.subject.weights.origin
    return Judgement(outcome, reasons, found, "images", arm=claim.arm, weights=origin)


def selected_probes(arm: ArmResults, probes: Sequence[Equivariance]) -> dict[int, Equivariance]:
    """By seed: on the weights that the arm's rule selects, unswitched, and the whole test set."""
    return at_selected(arm, (probe for probe in probes if probe.has_default_method), {})


def _at_looks(
    claim: EquivarianceClaim, studies: Sequence[StudyResults], probes: Sequence[Equivariance]
) -> Judgement | None:
    """From the full-length study with looks that has the experiment on most seeds, if any has."""
    runs = [
        (results.study.budget, selected_probes(results.planned(claim.arm), probes))
        for results in studies
        if results.study.budget.looks and is_full_length(claim, results)
    ]
    if not any(by_seed for _, by_seed in runs):
        return None
    budget, by_seed = max(runs, key=lambda run: len(run[1]))
    found = _over_seeds(claim, by_seed)
    examination = looks.examine_claim(budget, found.by_seed or {}, claim.value, claim.margin)
    if examination.looks:
        return examined(found, examination)
    return replace(found, obstacles=("few-trials",))


def _over_seeds(claim: EquivarianceClaim, probes: Mapping[int, Equivariance]) -> Judgement:
    """With no verdict yet. The published figure may be one network's, hence the prediction."""
    shares = {
        seed: 100 * probes[seed].network[claim.transformation].first for seed in sorted(probes)
    }
    found = estimate(shares.values())
    one_more = RerunRange.around(found.single_value_interval() if found else None, claim.value)
    return Judgement("not tested", (), found, arm=claim.arm, prediction=one_more, by_seed=shares)


def is_full_length(claim: EquivarianceClaim, results: StudyResults) -> bool:
    study = results.study
    return study.shipped and study.data.canonical and study.arms[claim.arm].whole_schedule


def _probe_obstacles(
    claim: EquivarianceClaim, studies: Sequence[StudyResults], probe: Equivariance
) -> tuple[Obstacle, ...]:
    subject, trial = probe.subject, probe.subject.weights.trial
    # A study with looks decides at those alone.
    unscheduled = [r for r in studies if is_full_length(claim, r) and not r.study.budget.looks]
    fully_trained = trial is not None and any(
        results.study.arms[claim.arm].trial == trial.with_seed(0) for results in unscheduled
    )
    sound: dict[Obstacle, bool] = {
        "other-weights": fully_trained or subject.weights.released,
        "other-data": subject.data.canonical,
        "partial-test": subject.whole_test,
        "other-method": probe.has_default_method,
    }
    return tuple(name for name, holds in sound.items() if not holds)
