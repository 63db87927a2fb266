"""Seed-paired effects of arms on test error at the last checkpoint, in points."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from audit.analysis.results import ArmResults, StudyResults
from audit.stats import looks
from audit.stats.estimators import (
    Estimate,
    Size,
    differences,
    estimate,
    holm,
    size_against,
    smallest_detectable,
)
from audit.stats.looks import Examination
from audit.study.protocol import Budget
from audit.study.settings import Rule

State = Literal["tested", "few-pairs", "too-short", "not-yet-acting", "same-trials", "not-run"]
Direction = Literal["raises", "lowers", "not shown"]


@dataclass(frozen=True)
class Effect:
    arm: str
    """In a design, a factor as `axis=level`. It has trials where other effects have pairs."""
    baseline: str
    state: State
    """Only a tested effect has an outcome. All others enter Holm's adjustment as p = 1."""
    difference: Estimate | None = None
    """The arm's error minus the baseline's, over every pair that counts."""
    without_diverged: Estimate | None = None
    diverged_pairs: int = 0
    other_rules: Mapping[Rule, Estimate] | None = None
    p_value: float | None = None
    adjusted_p_value: float | None = None
    """Both at the look that showed the direction, or else at the latest."""
    direction: Direction | None = None
    size: Size | None = None
    """None also where the budget fixes no margin."""
    smallest_detectable: float | None = None
    at_looks: tuple[Estimate, ...] = ()
    """The difference at each look reached. Outcomes rest on these alone."""
    next_look: int | None = None
    direction_look: int | None = None
    """The pairs at the look that showed the direction."""
    sizes: Examination | None = None
    unpaired_standard_error: float | None = None
    """What the difference's would be if the arms shared no seeds."""
    too_early: bool = False
    """Whether it changes a part that cannot matter yet where these trials stop."""
    later_looks_differ: bool = False
    """Whether a later look would not have given the direction or the size that stands."""

    @property
    def detected(self) -> bool:
        return self.direction in ("raises", "lowers")

    @property
    def decided(self) -> bool:
        return self.detected or self.size in ("within", "beyond")


@dataclass(frozen=True)
class Additivity:
    """An arm that changes several axes, against the sum of the arms that change one each."""

    arm: str
    parts: tuple[str, ...]
    combined: Estimate
    summed: Estimate
    remainder: Estimate
    adds_up: Literal["yes", "no", "undetermined"] | None
    """None until the last look, its only one."""


def paired_effects(results: StudyResults, slow_axes: Collection[str] = ()) -> dict[str, Effect]:
    """One for each contrast on the protocol's list. `slow_axes` cannot matter early in training."""
    budget, counted = results.study.budget, results.counted
    effects = {
        name: _measured(counted(name), counted(arm.setup.baseline), budget, slow_axes)
        for name, arm in results.arms.items()
        if arm.setup.contrast and arm.setup.baseline
    }
    return with_outcomes(effects, budget)


def with_outcomes(effects: Mapping[str, Effect], budget: Budget) -> dict[str, Effect]:
    """Holm's adjustment runs at each look, where a contrast that has not reached it has p = 1."""
    tested = {name: effect for name, effect in effects.items() if effect.state == "tested"}
    adjusted: dict[str, list[float]] = {name: [] for name in tested}
    for index in range(len(looks.planned_looks(budget))):
        reached = {name: e.at_looks[index] for name, e in tested.items() if e.at_looks[index:]}
        raw = {name: p for name, found in reached.items() if (p := found.p_value()) is not None}
        at_look = holm(dict.fromkeys(effects, 1.0) | raw)
        for name in reached:
            adjusted[name].append(at_look[name])
    return dict(effects) | {
        name: _with_outcome(effect, adjusted[name], budget, len(effects))
        for name, effect in tested.items()
    }


def _with_outcome(effect: Effect, adjusted: list[float], budget: Budget, contrasts: int) -> Effect:
    alpha, at_looks = looks.levels(budget).alpha, effect.at_looks
    directions = [_direction(found, p, alpha) for found, p in zip(at_looks, adjusted, strict=True)]
    shown = [index for index, direction in enumerate(directions) if direction != "not shown"]
    stands = shown[0] if shown else -1
    sizes = None if budget.margin is None else looks.examine(budget, at_looks, 0, budget.margin)
    return replace(
        effect,
        p_value=at_looks[stands].p_value(),
        adjusted_p_value=adjusted[stands],
        direction=directions[stands],
        direction_look=at_looks[stands].n if shown else None,
        size=sizes.size if sizes else None,
        sizes=sizes,
        later_looks_differ=len(set(directions[stands:])) > 1 or bool(sizes and sizes.dissent),
        smallest_detectable=smallest_detectable(at_looks[-1], alpha / contrasts),
    )


def single_changes(results: StudyResults, axis: str) -> list[ArmResults]:
    """For each level of the axis, the plainest arm that departs from its baseline in that alone."""
    found: dict[str, ArmResults] = {}
    for arm in sorted(results.arms.values(), key=lambda arm: len(arm.setup.levels)):
        if arm.setup.baseline and axis in arm.setup.levels:
            level, baseline = arm.setup.levels[axis], results.arms[arm.setup.baseline].setup
            alone = arm.setup.levels == baseline.levels | {axis: level} != baseline.levels
            if alone and arm.setup.trial.backend == baseline.trial.backend:
                found.setdefault(level, arm)
    return list(found.values())


def additivity(results: StudyResults, effects: Mapping[str, Effect]) -> list[Additivity]:
    """For each arm with two or more changes that act, if each of them was also run alone."""
    singles = {
        (axis, arm.setup.levels[axis]): arm.name
        for axis in results.study.axes
        for arm in single_changes(results, axis)
    }
    readable = {name for name, e in effects.items() if e.state in ("tested", "few-pairs")}
    idle = {name for name, e in effects.items() if e.state in ("not-yet-acting", "same-trials")}
    sums = []
    for name in (name for name in effects if name in readable):
        own, other = results.arms[name].setup, results.arms[effects[name].baseline].setup
        changes = [pair for pair in own.levels.items() if pair not in other.levels.items()]
        if all(change in singles for change in changes):
            parts = [singles[c] for c in changes if singles[c] in effects.keys() - idle]
            if len(parts) > 1 and readable.issuperset(parts):
                sums.append(_additivity(results, effects, name, parts))
    return [found for found in sums if found]


def _additivity(
    results: StudyResults, effects: Mapping[str, Effect], name: str, parts: list[str]
) -> Additivity | None:
    whole, *each = (
        paired(results.counted(arm), results.arms[effects[arm].baseline]) for arm in (name, *parts)
    )
    seeds = [seed for seed in whole if all(seed in part for part in each)]
    sums = {seed: sum(part[seed] for part in each) for seed in seeds}
    combined, summed = estimate(whole[seed] for seed in seeds), estimate(sums.values())
    remainder = estimate(differences(whole, sums).values())
    if not (combined and summed and remainder):
        return None
    found = Additivity(name, tuple(parts), combined, summed, remainder, None)
    budget = results.study.budget
    if not looks.effect_looks(budget, seeds) or (budget.looks and len(seeds) < budget.trials):
        return found
    margin, interval = budget.margin, remainder.interval()
    if margin and size_against(remainder, 0, margin) == "within":
        return replace(found, adds_up="yes")
    excludes_zero = interval and (interval.low > 0 or interval.high < 0)
    return replace(found, adds_up="no" if excludes_zero else "undetermined")


def paired(arm: ArmResults, baseline: ArmResults, rule: Rule = "last") -> dict[int, float]:
    return differences(arm.errors(rule), baseline.errors(rule))


def _measured(
    arm: ArmResults, baseline: ArmResults, budget: Budget, slow_axes: Collection[str]
) -> Effect:
    if arm.reading == baseline.reading:
        waits = arm.setup.first_acts_at_epoch
        return Effect(arm.name, baseline.name, "not-yet-acting" if waits else "same-trials")
    pairs = paired(arm, baseline)
    if not pairs:
        return Effect(arm.name, baseline.name, "not-run", next_look=looks.next_look(budget, 0))
    at_looks = looks.estimates(pairs, looks.effect_looks(budget, pairs))
    state: State = "tested" if at_looks else "few-pairs"
    diverged = pairs.keys() & (arm.diverged | baseline.diverged)
    sound = [difference for seed, difference in pairs.items() if seed not in diverged]
    changed = {axis for axis, _ in arm.setup.levels.items() ^ baseline.setup.levels.items()}
    # With unequal numbers of candidates, a rule's effect would mix in the effect of choosing.
    rules = arm.rules if arm.candidates == baseline.candidates > 1 else ()
    return Effect(
        arm.name,
        baseline.name,
        "too-short" if arm.too_short or baseline.too_short else state,
        difference=estimate(pairs.values()),
        without_diverged=estimate(sound) if diverged else None,
        diverged_pairs=len(diverged),
        other_rules={
            rule: found
            for rule in rules
            if rule != "last" and (found := estimate(paired(arm, baseline, rule).values()))
        },
        at_looks=tuple(at_looks),
        unpaired_standard_error=_unpaired_error(arm.only(pairs), baseline.only(pairs)),
        too_early=arm.stopped_early and not changed.isdisjoint(slow_axes),
        next_look=looks.next_look(budget, len(at_looks)),
    )


def _unpaired_error(*arms: ArmResults) -> float | None:
    each = (estimate(arm.errors("last").values()) for arm in arms)
    errors = [found.standard_error for found in each if found and found.standard_error is not None]
    return math.hypot(*errors) if errors else None


def _direction(found: Estimate, adjusted_p_value: float, alpha: float) -> Direction:
    if adjusted_p_value > alpha:
        return "not shown"
    return "raises" if found.mean > 0 else "lowers"
