"""Figures that stand beside the paper's statements and get no verdict, as no margin was fixed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mode
from typing import get_args

from audit.analysis.membership import Membership, membership
from audit.analysis.results import ArmResults, StudyResults, percent
from audit.analysis.seed_order import SeedStep, seed_steps
from audit.analysis.verdicts import ClaimResult
from audit.capsnet.analysis.reliance import Reliance, of_seeds
from audit.capsnet.analysis.table_5 import selected_probes
from audit.capsnet.paper import DisputedLabels
from audit.capsnet.stored import Equivariance, Transformation, WeightsScore
from audit.stats.estimators import Estimate, differences, estimate
from audit.store.evidence import Evidence
from audit.store.record import RECORD, Evaluation
from audit.study.paper import ErrorClaim


@dataclass(frozen=True)
class Fit:
    """At the selected checkpoint. The training set is scored without augmentation."""

    training: Estimate
    test: Estimate
    gap: Estimate


@dataclass(frozen=True)
class HardExample:
    position: int
    missed_by: int
    """Trials."""
    predicted: int
    """The wrong answer that most of them give."""
    disputed: bool


@dataclass(frozen=True)
class Disputed:
    """Among the test examples that the selected checkpoints get wrong."""

    wrong: Estimate
    """In examples a trial, as is the next."""
    disputed: Estimate
    missed_by: Mapping[int, int]
    """For each disputed position, the trials that get it wrong."""
    missed_by_most: tuple[HardExample, ...]
    """Those that more than half of the trials get wrong, the most often missed first."""


@dataclass(frozen=True)
class Observations:
    """From the trials behind one error rate's first verdict, or behind its figure so far."""

    study: str
    arm: str
    error: Estimate
    lowest: float
    highest: float
    fit: Fit | None
    two_components: Mapping[Transformation, Estimate]
    """Their share of the variance in Table 5's experiment, in percent, over seeds."""
    disputed: Disputed | None
    seed_steps: Mapping[str, SeedStep]
    membership: Membership | None
    reliance: Reliance | None
    """These three only at full length."""


def observe(
    result: ClaimResult,
    studies: Sequence[StudyResults],
    probes: Sequence[Equivariance],
    scores: Sequence[WeightsScore],
    labels: DisputedLabels,
    evidence: Evidence,
) -> Observations | None:
    judgement = result.first
    name, rule = judgement.measured_arm, judgement.rule
    is_error = isinstance(result.claim, ErrorClaim) and result.claim.kind == "error"
    if not (is_error and name and rule and judgement.measured):
        return None
    results = next(each for each in studies if each.id == judgement.study)
    if (arm := results.planned(name)).too_short:
        return None
    errors = arm.errors(rule).values()
    chosen = {seed: found for seed, trial in arm.trials.items() if (found := trial.chosen(rule))}
    data = results.study.data
    same_examples = data.name == labels.dataset and data.canonical and arm.setup.whole_test
    full, second = judgement.on_course, result.second
    holdout = results.planned(second.arm) if second and second.arm else None
    return Observations(
        study=results.id,
        arm=name,
        error=judgement.measured,
        lowest=min(errors),
        highest=max(errors),
        fit=_fit(arm, chosen),
        two_components=_two_components(list(selected_probes(arm, probes).values())),
        disputed=_disputed(arm, chosen, labels) if same_examples else None,
        seed_steps=seed_steps(arm, rule) if full else {},
        membership=membership(arm, rule, holdout, evidence) if full else None,
        reliance=of_seeds(arm, scores) if full else None,
    )


def _fit(arm: ArmResults, chosen: Mapping[int, Evaluation]) -> Fit | None:
    training = {
        seed: percent(outcome)
        for seed, evaluation in chosen.items()
        if (outcome := arm.trials[seed].record.training_errors.get(evaluation.step))
    }
    test = {seed: percent(chosen[seed].views["test"]) for seed in training}
    on_training, on_test, gap = (
        estimate(errors.values()) for errors in (training, test, differences(test, training))
    )
    return Fit(on_training, on_test, gap) if on_training and on_test and gap else None


def _two_components(probes: Sequence[Equivariance]) -> dict[Transformation, Estimate]:
    return {
        name: found
        for name in get_args(Transformation)
        if (found := estimate(100 * probe.network[name].cumulative[1] for probe in probes))
    }


def _disputed(
    arm: ArmResults, chosen: Mapping[int, Evaluation], labels: DisputedLabels
) -> Disputed | None:
    # The results hold counts only, so these few records are read again.
    mistakes = [
        dict(zip(outcome.wrong, outcome.predicted, strict=True))
        for seed, selected in chosen.items()
        if (found := arm.trials[seed].found.store.read(RECORD, arm.trials[seed].found.key))
        for evaluation in found.value.evaluations
        if evaluation.step == selected.step
        if (outcome := evaluation.views["test"]).wrong is not None and outcome.predicted is not None
    ]
    total = estimate(map(len, mistakes))
    disputed = estimate(len(own.keys() & set(labels.positions)) for own in mistakes)
    trials = Counter(position for own in mistakes for position in own)
    hardest = tuple(
        HardExample(
            position,
            count,
            mode(own[position] for own in mistakes if position in own),
            position in labels.positions,
        )
        for position, count in sorted(trials.items(), key=lambda item: (-item[1], item[0]))
        if 2 * count > len(mistakes)
    )
    missed_by = {position: trials[position] for position in labels.positions}
    return Disputed(total, disputed, missed_by, hardest) if total and disputed else None
