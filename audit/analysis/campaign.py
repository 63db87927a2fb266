"""What an order of work still asks for, given the evidence. Nothing here trains or writes."""

from dataclasses import dataclass
from pathlib import Path

from audit import registry
from audit.analysis.effects import paired_effects
from audit.analysis.results import StudyResults, results_of
from audit.errors import InputError, unknown_name
from audit.stats import looks
from audit.store.evidence import Evidence
from audit.study.loading import load_protocol
from audit.study.order import Order, OrderStep, load_order
from audit.study.paper import ErrorClaim, stated_paper
from audit.study.resolution import resolve_study
from audit.study.study import Study


@dataclass(frozen=True)
class Stage:
    protocol: str
    """As `--protocol` takes it."""
    budget: str
    backend: str
    arms: tuple[str, ...]
    """Empty for a design, which has all its rows."""
    seeds: tuple[int, ...]
    """Those without a finished or diverged trial, in order. There may be gaps."""


def certain_stages(
    evidence: Evidence, order: Order | None = None, data_dir: Path | None = None
) -> list[Stage]:
    """The next stage, then all that will be needed whatever the missing trials show.

    No trial is in two of them. Ask again after each look, which can add a stage or move one up.
    """
    order = order or load_order()
    studies = {
        protocol: resolve_study(
            load_protocol(protocol), order.budget, None, order.backend, data_dir
        )
        for protocol in dict.fromkeys(step.protocol for step in order.steps)
    }
    results = {protocol: results_of(study, evidence) for protocol, study in studies.items()}
    listed: set[tuple[str, tuple[str, ...], int]] = set()
    stages = []
    for step in order.steps:
        own = results[step.protocol]
        for arms, seeds in _missing(step, own).items():
            if seeds := tuple(seed for seed in seeds if (own.id, arms, seed) not in listed):
                stages.append(Stage(step.protocol, order.budget, order.backend, arms, seeds))
                listed.update((own.id, arms, seed) for seed in seeds)
    return stages


def _missing(step: OrderStep, results: StudyResults) -> dict[tuple[str, ...], tuple[int, ...]]:
    """The seeds that the step still needs, by the arms of a stage."""
    study, arms = results.study, results.arms
    if study.factors and step.arm:
        raise InputError(f"{step.protocol}: a design is trained whole; give the protocol alone")
    if study.factors:
        seeds = (
            s for name in arms for s in study.planned_seeds(name) if s not in arms[name].trials
        )
        return {(): tuple(sorted(seeds))}
    return {
        (name,): tuple(seed for seed in range(count) if seed not in arms[name].trials)
        for name, count in _needed(step, results).items()
    }


def _needed(step: OrderStep, results: StudyResults) -> dict[str, int]:
    """By arm, how many seeds the step is now known to need."""
    if step.arm is None:
        raise InputError(f"{step.protocol}: it has no [design], so its step must name an arm")
    if step.arm not in results.arms:
        raise InputError(f"{step.protocol}: {unknown_name('arm', step.arm, results.arms)}")
    arm, budget = results.arms[step.arm], results.study.budget
    if step.seeds:
        return {step.arm: step.seeds}
    if step.until_claim:
        errors = arm.errors(arm.setup.settings.analysis.selection)
        found = looks.examine_claim(budget, errors, *_target(step.until_claim, results.study))
        return {step.arm: found.next_look} if found.next_look and not found.deciding else {}
    if (effect := paired_effects(results).get(step.arm)) is None:
        raise InputError(f"{step.protocol}: the arm {step.arm} has no effect to wait for")
    if effect.decided or not effect.next_look:
        return {}
    return dict.fromkeys((effect.baseline, step.arm), effect.next_look)


def _target(name: str, study: Study) -> tuple[float, float]:
    """The claim's value and margin."""
    paper = stated_paper(study) if study.paper else registry.paper()
    decidable = {
        key: (claim.value, claim.margin)
        for key, claim in paper.claims.items()
        if isinstance(claim, ErrorClaim) and claim.kind == "error" and claim.margin
    }
    if name not in decidable:
        raise InputError(f"{study.source}: until_claim: {unknown_name('claim', name, decidable)}")
    return decidable[name]
