"""Losses, errors and rates as training goes on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from audit.analysis.results import ArmResults, StudyResults, percent
from audit.store.record import Record

Curve = dict[float, float]


@dataclass(frozen=True)
class ArmCurves:
    arm: ArmResults
    seeds: Sequence[Curve]
    """Diverged trials are left out."""
    unfinished_seed: int | None = None
    """If given, the one curve is that trial's so far."""

    @property
    def mean(self) -> Curve:
        return mean_curve(self.seeds)


def mean_curve(curves: Sequence[Curve]) -> Curve:
    values = defaultdict(list)
    for curve in curves:
        for x, y in curve.items():
            values[x].append(y)
    return {x: fmean(own) for x, own in values.items()}


def error_by_step(record: Record) -> Curve:
    """Empty where only the end was scored."""
    evaluations = record.evaluations if len(record.trial.evaluation_steps) > 1 else ()
    return {e.step: percent(e.views["test"]) for e in evaluations}


def error_by_epoch(record: Record) -> Curve:
    epoch = record.trial.steps_per_epoch
    return {
        e.step // epoch: percent(e.views["test"]) for e in record.evaluations if not e.step % epoch
    }


def arm_curves(arm: ArmResults, curve_of: Callable[[Record], Curve]) -> ArmCurves:
    return ArmCurves(arm, [curve_of(trial.record) for trial in arm.sound.trials.values()])


def study_curves(results: StudyResults, curve_of: Callable[[Record], Curve]) -> list[ArmCurves]:
    """Arms that train alike come once. The unfinished trials follow the first arm."""
    unfinished: dict[str, ArmCurves] = {}
    trainings: dict[tuple[str, ...], ArmResults] = {}
    for arm in results.arms.values():
        trainings.setdefault(tuple(arm.asked.values()), arm)
        for seed, record in arm.unfinished.items():
            unfinished.setdefault(arm.asked[seed], ArmCurves(arm, [curve_of(record)], seed))
    whole = [own for arm in trainings.values() if (own := arm_curves(arm, curve_of)).seeds]
    return [*whole[:1], *unfinished.values(), *whole[1:]]


def schedules(results: StudyResults) -> dict[str, Curve]:
    """The rate by the epochs done, for the first arm that has each schedule.

    A user's optimiser has its own, which no record holds.
    """
    names: dict[tuple[float, ...], str] = {}
    for arm in (arm for arm in results.arms.values() if arm.asked and arm.setup.trial.rates):
        training = arm.setup.settings.training
        names.setdefault(tuple(map(training.rate, range(training.epochs))), arm.name)
    return {name: dict(enumerate((*rates, rates[-1]))) for rates, name in names.items()}
