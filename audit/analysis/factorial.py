"""A design's trials, and each factor's effect on test error from least squares on all of them."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from audit.analysis.effects import Effect, with_outcomes
from audit.analysis.results import StudyResults
from audit.stats.estimators import Fitted
from audit.stats.main_effects import main_effects
from audit.study.settings import Rule
from audit.study.study import Factor, Study


@dataclass(frozen=True)
class DesignTrial:
    arm: str
    seed: int
    levels: Mapping[str, str]
    status: Literal["finished", "diverged", "missing"]
    errors: Mapping[Rule, float]


@dataclass(frozen=True)
class Design:
    factors: Mapping[str, Factor]
    mirrored: bool
    rows: list[DesignTrial]
    """Every row of each repeat that counts, by seed."""
    deviation: float | None
    """Of the residuals, without diverged trials."""

    @property
    def missing(self) -> list[DesignTrial]:
        return [trial for trial in self.rows if trial.status == "missing"]

    @property
    def sound(self) -> list[DesignTrial]:
        return [trial for trial in self.rows if trial.status == "finished"]

    @property
    def complete(self) -> bool:
        return bool(self.rows) and not self.missing

    def mean_at(self, axis: str, level: str) -> float:
        return fmean(trial.errors["last"] for trial in self.rows if trial.levels[axis] == level)


@dataclass(frozen=True)
class Counterpart:
    """A factor's effect in a design, and that of switching it alone in other trials."""

    in_design: Effect
    alone: Effect
    gap: float
    """The first minus the second, in standard errors."""

    @property
    def lasted(self) -> bool:
        return self.in_design.detected and self.in_design.direction == self.alone.direction

    @property
    def reversed(self) -> bool:
        return self.in_design.detected and self.alone.detected and not self.lasted


def counterparts(design: Mapping[str, Effect], paired: Mapping[str, Effect]) -> list[Counterpart]:
    found = []
    for own, other in ((design[name], paired[name]) for name in design if name in paired):
        if own.state == other.state == "tested" and own.difference and other.difference:
            both = own.difference, other.difference
            error = math.hypot(*(each.standard_error or 0 for each in both))
            found.append(Counterpart(own, other, error and (both[0].mean - both[1].mean) / error))
    return found


def effect_name(axis: str, factor: Factor) -> str:
    return f"{axis}={factor.level}"


def design_of(results: StudyResults) -> Design:
    study, trials = results.study, []
    for name, arm in results.arms.items():
        errors, diverged = {rule: arm.errors(rule) for rule in arm.rules}, arm.diverged
        for seed in (study.seed(name, repeat) for repeat in results.repeats):
            own = {rule: by_seed[seed] for rule, by_seed in errors.items() if seed in by_seed}
            status: Literal["finished", "diverged"] = "diverged" if seed in diverged else "finished"
            levels = study.factor_levels(name)
            trials.append(DesignTrial(name, seed, levels, status if own else "missing", own))
    trials.sort(key=lambda trial: trial.seed)
    design = Design(study.factors, study.mirrored, trials, None)
    fitted = _fit(study, design.sound, "last") if design.complete else {}
    deviation = next((found.deviation for found in fitted.values()), None)
    return Design(study.factors, study.mirrored, trials, deviation)


def design_effects(
    results: StudyResults, design: Design, slow_axes: Collection[str] = ()
) -> dict[str, Effect]:
    """Each is an average over the other factors' levels. There are none while a row is missing."""
    study, rows = results.study, design.rows if design.complete else []
    choosing = all(arm.candidates > 1 for arm in results.arms.values())
    rules: tuple[Rule, ...] = ("best-test", "best-validation") if choosing else ()
    last, others = _fit(study, rows, "last"), {rule: _fit(study, rows, rule) for rule in rules}
    diverged = len(rows) - len(design.sound)
    without_diverged = _fit(study, design.sound, "last") if diverged > 0 else {}

    too_short = any(arm.too_short for arm in results.with_trials)

    def effect(axis: str, factor: Factor) -> Effect:
        names = effect_name(axis, factor), study.reference
        if not factor.acting_rows:
            return Effect(*names, "not-yet-acting" if factor.first_acts_at_epoch else "same-trials")
        if not last:
            return Effect(*names, "not-run")
        return Effect(
            *names,
            "too-short" if too_short else "tested",
            difference=last[axis],
            without_diverged=without_diverged.get(axis),
            diverged_pairs=diverged,
            other_rules={rule: fitted[axis] for rule, fitted in others.items() if fitted},
            at_looks=(last[axis],),
            too_early=results.stopped_early and axis in slow_axes,
        )

    found = (effect(axis, factor) for axis, factor in study.factors.items())
    return with_outcomes({each.arm: each for each in found}, study.budget)


def _fit(study: Study, trials: Sequence[DesignTrial], rule: Rule) -> dict[str, Fitted]:
    """By axis. Empty unless the rule applies to every trial."""
    if not all(rule in trial.errors for trial in trials):
        return {}
    rows = {name: study.row(name) for name in study.arms}
    fitted = main_effects([rows[t.arm] for t in trials], [t.errors[rule] for t in trials])
    return dict(zip(study.factors, fitted, strict=True)) if fitted else {}
