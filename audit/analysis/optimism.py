"""How much choosing a checkpoint on the test set flatters a result, within the same trials."""

from dataclasses import dataclass

from audit.analysis.estimators import Estimate, differences, estimate
from audit.analysis.looks import LEAST_PAIRS
from audit.analysis.results import ArmResults, StudyResults


@dataclass(frozen=True)
class Optimism:
    """On the view and metric that selection goes by. Each gap is an error minus `best_test`."""

    arm: str
    candidates: int
    best_test: Estimate
    validation_gap: Estimate | None
    """Optimism, plus what the validation set's own noise costs. It cannot be negative."""
    split_half_gap: Estimate | None
    last_gap: Estimate | None
    substantial: bool
    """Whether it rests on many trials, or on an epoch or more of training."""
    left_out: int
    """Diverged trials, which have no checkpoint to choose."""


def selection_optimism(results: StudyResults) -> list[Optimism]:
    """One for each distinct training that has several checkpoints and has begun to learn."""
    arms: dict[tuple[str, ...], ArmResults] = {}
    for arm in results.with_trials:
        if arm.candidates > 1 and not arm.too_short:
            arms.setdefault(tuple(trial.found.key for trial in arm.trials.values()), arm)
    return [found for arm in arms.values() if (found := _optimism(arm))]


def _optimism(arm: ArmResults) -> Optimism | None:
    diverged = arm.diverged
    best, validation, last = (
        arm.errors(rule, "test", "per-object") for rule in ("best-test", "best-validation", "last")
    )
    best = {seed: error for seed, error in best.items() if seed not in diverged}
    halves = {seed: t.split_half for seed, t in arm.trials.items() if t.split_half is not None}
    validation_gap, split_half_gap, last_gap = (
        estimate(differences(errors, best).values()) for errors in (validation, halves, last)
    )
    if (best_test := estimate(best.values())) is None:
        return None
    trial = arm.arm.trial
    return Optimism(
        arm=arm.name,
        candidates=arm.candidates,
        best_test=best_test,
        validation_gap=validation_gap,
        split_half_gap=split_half_gap,
        last_gap=last_gap,
        substantial=best_test.n >= LEAST_PAIRS or trial.steps >= trial.steps_per_epoch,
        left_out=len(diverged),
    )
