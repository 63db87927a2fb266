"""Seed noise, test-sample noise and the backends' difference, as standard deviations in points."""

import math
from dataclasses import dataclass
from statistics import fmean

from audit.analysis.results import ArmResults, StudyResults
from audit.stats.estimators import differences, estimate
from audit.store.record import Outcome


@dataclass(frozen=True)
class Noise:
    """Of one trial of the reference arm, at its last checkpoint. Diverged trials are left out."""

    arm: str
    trials: int
    error: float
    seeds: float | None
    test_examples: int
    test_sample: float
    backend_pairs: int
    backends: float | None
    """The root mean square of the paired differences over √2: one trial's share of them."""


def sampling_error(outcome: Outcome) -> float:
    """The standard error of the per-object error over examples, with one or two objects."""
    twice = outcome.missed - outcome.failed
    mean = outcome.missed / outcome.objects / outcome.examples
    square = (outcome.failed + 3 * twice) / outcome.objects**2 / outcome.examples
    return 100 * math.sqrt(max(0.0, square - mean**2) / outcome.examples)


def rate_sampling_error(error: float, examples: int) -> float:
    """The same for an error rate in percent, with one object an example."""
    return math.sqrt(error * (100 - error) / examples)


def noise(results: StudyResults) -> Noise | None:
    reference = results.arms[results.study.reference]
    errors = _sound_errors(reference)
    if (overall := estimate(errors.values())) is None or reference.too_short:
        return None
    chosen = filter(None, (trial.chosen("last") for trial in reference.trials.values()))
    outcomes = [evaluation.views["test"] for evaluation in chosen]
    twin = next((arm for arm in results.with_trials if _is_twin(arm, reference)), None)
    gaps = list(differences(_sound_errors(twin), errors).values()) if twin else []
    return Noise(
        arm=reference.name,
        trials=overall.n,
        error=overall.mean,
        seeds=overall.deviation,
        test_examples=outcomes[0].examples,
        test_sample=fmean(map(sampling_error, outcomes)),
        backend_pairs=len(gaps),
        backends=math.sqrt(fmean(gap**2 for gap in gaps) / 2) if gaps else None,
    )


def _sound_errors(arm: ArmResults) -> dict[int, float]:
    errors, diverged = arm.errors("last", "test", "per-object"), arm.diverged
    return {seed: error for seed, error in errors.items() if seed not in diverged}


def _is_twin(arm: ArmResults, reference: ArmResults) -> bool:
    own, other = arm.setup.trial, reference.setup.trial
    return own != other and own.model_copy(update={"backend": other.backend}) == other
