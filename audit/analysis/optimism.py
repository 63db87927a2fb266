"""How much choosing a checkpoint on the test set flatters a result, within the same trials."""

from dataclasses import dataclass
from statistics import fmean

from audit.analysis.results import ArmResults, StudyResults, percent
from audit.stats.estimators import Estimate, differences, estimate
from audit.stats.looks import LEAST_PAIRS
from audit.stats.selection import LAST_EPOCHS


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
    """Diverged trials, which have only some of the checkpoints."""
    first_step: int
    last_step: int
    """The candidates lie between these two."""
    last_epochs_gap: Estimate | None
    """For the mean over the last `LAST_EPOCHS` epochs, where each was scored."""


@dataclass(frozen=True)
class HoldoutCosts:
    """An arm with a holdout differs twice from the same arm without. In points of error."""

    arm: str
    baseline: str
    selection: Estimate
    """`best-validation` minus `best-test`, within the holdout's trials."""
    data: Estimate | None
    """Their `best-test` minus the baseline's, seed by seed: the cost of fewer training examples."""


def holdout_costs(results: StudyResults) -> list[HoldoutCosts]:
    """Only where both arms choose among equally many checkpoints, or the two would mix."""
    costs = []
    for arm in (results.counted(arm.name) for arm in results.with_trials):
        baseline = results.arms[arm.setup.baseline or arm.name]
        own, other = arm.setup.settings, baseline.setup.settings
        with_holdout = other.model_copy(update={"data": other.data | {"holdout": True}})
        comparable = arm.candidates == baseline.candidates > 1 and not arm.too_short
        best = arm.errors("best-test")
        selection = estimate(differences(arm.errors("best-validation"), best).values())
        if own == with_holdout != other and comparable and selection:
            data = estimate(differences(best, baseline.errors("best-test")).values())
            costs.append(HoldoutCosts(arm.name, baseline.name, selection, data))
    return costs


def selection_optimism(results: StudyResults) -> list[Optimism]:
    """One for each distinct training that has several checkpoints and has begun to learn."""
    arms: dict[tuple[str, ...], ArmResults] = {}
    for arm in (results.counted(arm.name) for arm in results.with_trials):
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
    trial = arm.setup.trial
    return Optimism(
        arm=arm.name,
        candidates=arm.candidates,
        best_test=best_test,
        validation_gap=validation_gap,
        split_half_gap=split_half_gap,
        last_gap=last_gap,
        substantial=best_test.n >= LEAST_PAIRS or trial.steps >= trial.steps_per_epoch,
        left_out=len(diverged),
        first_step=trial.evaluation_steps[0],
        last_step=trial.steps,
        last_epochs_gap=estimate(differences(last_epochs(arm), best).values()),
    )


def last_epochs(arm: ArmResults) -> dict[int, float]:
    planned = arm.setup.trial
    ends = {planned.steps - back * planned.steps_per_epoch for back in range(LAST_EPOCHS)}
    if not ends <= set(planned.evaluation_steps):
        return {}
    return {
        seed: fmean(percent(e.views["test"]) for e in trial.record.evaluations if e.step in ends)
        for seed, trial in arm.trials.items()
        if not trial.diverged
    }
