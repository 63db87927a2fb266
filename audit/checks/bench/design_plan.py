"""What `audit plan` says of a design: its rows, and the smallest effect that they can detect."""

from dataclasses import dataclass
from pathlib import Path

from audit.analysis.factorial import design_of
from audit.analysis.results import results_of
from audit.counts import counted
from audit.errors import InputError
from audit.runner.scheduling.planning import Plan
from audit.stats.main_effects import detectable_in_design, pairs_to_detect
from audit.store.evidence import Evidence
from audit.store.locations import published_store
from audit.store.record import RECORD
from audit.study.arms import expand_arms
from audit.study.resolution import settings_at
from audit.study.study import Arm, Factor
from audit.study.trial import make_trial


@dataclass(frozen=True)
class RowPlan:
    arm: str
    seed: int
    levels: dict[str, str]


@dataclass(frozen=True)
class DesignPlan:
    factors: dict[str, Factor]
    mirrored: bool
    rows: list[RowPlan]
    """Of each repeat that the run has a part in."""
    deviation: float | None
    """Of one trial's error at the last checkpoint, in points. None if no stored trials give one."""
    deviation_from: str | None
    smallest_detectable: float | None
    one_at_a_time_trials: int
    """To detect as small an effect with one arm for each factor that acts, if pairing gains
    nothing. It does not depend on the deviation."""


def plan_design(plan: Plan, store: Path) -> DesignPlan:
    study, whole = plan.manifest.study, plan.manifest.with_whole_repeats()
    rows = [
        RowPlan(arm, seed, study.factor_levels(arm))
        for arm, trials in whole.trials.items()
        for seed in trials
    ]
    shift = detectable_in_design(len(study.factors), len(rows))
    arms = 1 + sum(factor.acting_rows > 0 for factor in study.factors.values())
    deviation, source = _stored_deviation(plan, Evidence([store, published_store()]))
    return DesignPlan(
        factors=study.factors,
        mirrored=study.mirrored,
        rows=sorted(rows, key=lambda row: row.seed),
        deviation=deviation,
        deviation_from=source,
        smallest_detectable=deviation and deviation * shift,
        one_at_a_time_trials=arms * pairs_to_detect(shift, len(study.factors)),
    )


def _stored_deviation(plan: Plan, evidence: Evidence) -> tuple[float | None, str | None]:
    """The design's own, or else that of the most repeated arm that could be one of its rows."""
    design = design_of(results_of(plan.manifest.study, evidence))
    if design.deviation:
        return (
            design.deviation,
            f"the residuals of its {counted(len(design.sound), 'stored trial')}",
        )
    stored = {key for store in evidence.stores for key in store.keys(RECORD)}
    candidates = [
        (len(stored.intersection(trials.values())), manifest.study, name)
        for manifest in evidence.manifests()
        for name, trials in manifest.trials.items()
        if _could_be_a_row(plan, manifest.study.arms[name])
    ]
    for _, study, name in sorted(candidates, key=lambda found: -found[0]):
        arm = results_of(study, evidence).arms[name].sound
        if (found := arm.error("last")) and found.deviation and not arm.too_short:
            return found.deviation, f"{found.n:,} stored seeds of {name} in {study.protocol}"
    return None, None


def _could_be_a_row(plan: Plan, arm: Arm) -> bool:
    """Whether some choice of the factors' levels trains and scores as it does, on any backend."""
    study, trial = plan.manifest.study, arm.trial
    reference = expand_arms(plan.file)[study.reference]
    switched = {a: f.level for a, f in study.factors.items() if arm.levels.get(a) == f.level}
    try:
        settings = settings_at(plan.file, study, reference, reference.levels | switched)
    except InputError:
        return False
    own = make_trial(settings, study.budget, study.data, trial.backend, trial.backend_sha256)
    scorings = {(each.analysis.view, each.analysis.metric) for each in (settings, arm.settings)}
    return len(scorings) == 1 and own.with_seed(trial.seed).id == trial.id
