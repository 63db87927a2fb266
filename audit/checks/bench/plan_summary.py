"""A plan and its estimate, arm by arm: what `audit plan` shows."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from audit.checks.bench.estimate import estimate
from audit.runner.scheduling.capacity import capacity_for
from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.runner.workers.devices import Placement, place
from audit.runner.workers.hardware import is_exclusive, listed_gpus
from audit.store.store import Store

if TYPE_CHECKING:
    from audit.checks.bench.design_plan import DesignPlan


@dataclass(frozen=True)
class ArmPlan:
    name: str
    backend: str
    steps: int
    evaluations: int
    trials: int
    stored: int
    same_trials_as: str | None
    first_acts_at_epoch: int | None
    worker_seconds: float | None
    """For what is not stored. Shared trainings count for the first arm that has them."""
    trial_ids: dict[int, str]
    reused: int
    """Of those stored, the ones that are in the published evidence alone."""


@dataclass(frozen=True)
class PlanSummary:
    protocol: str
    budget: str
    study: str
    dataset: str
    canonical_data: bool
    arms: list[ArmPlan]
    trainings: int
    stored: int
    to_run: int
    resuming: int
    jobs: int
    estimated_seconds: float | None
    """None where there is no estimate."""
    estimate_is_measured: bool
    estimated_disk_bytes: int
    notes: list[str]
    data_files: list[str]
    data_name: str
    data_sha256: str
    class_names: list[str]
    reused: int
    design: "DesignPlan | None"
    estimate_basis: str
    continuing: int
    """Of those to run, the ones that go on from a stored shorter trial."""
    steps_saved: int


def summarise_plan(options: RunOptions) -> PlanSummary:
    plan = make_plan(options)
    study, pending = plan.manifest.study, plan.pending
    local, store = options.scheduler is None, Store(Path(options.store))

    @cache
    def placement_of(backend: str) -> Placement:
        # One may plan for a GPU on a machine that has none.
        if options.device == "cuda":
            shared = backend == "torch" and not is_exclusive()
            return Placement("cuda", tuple(listed_gpus()), shared=shared)
        return place(backend, options.device if local else "cpu")

    jobs, crowding = capacity_for(pending, options.jobs, placement_of)
    cost = estimate(
        plan, store, lambda name: placement_of(name).device == "cuda", jobs, local=local
    )
    notes = [*plan.notes]
    if local:
        notes += [crowding] if crowding else []
        for backend in sorted({job.trial.backend for job in pending}):
            notes += [found.line(backend, {})] if (found := placement_of(backend)).why else []
    uncounted = dict(cost.job_seconds)
    arms = []
    for name, trial_ids in plan.manifest.trials.items():
        arm = study.arms[name]
        seconds = sum(uncounted.pop(trial, 0) for trial in trial_ids.values())
        arms.append(
            ArmPlan(
                name=name,
                backend=arm.trial.backend,
                steps=arm.trial.steps,
                evaluations=len(arm.trial.evaluation_steps),
                trials=len(trial_ids),
                stored=sum(plan.states[trial].complete for trial in trial_ids.values()),
                same_trials_as=arm.same_trials_as,
                first_acts_at_epoch=arm.first_acts_at_epoch,
                worker_seconds=None if cost.seconds is None else round(seconds, 1),
                trial_ids=trial_ids,
                reused=len(plan.reused.keys() & trial_ids.values()),
            )
        )
    damaged = [problem for state in plan.states.values() for problem in state.damaged.values()]
    continued = [job.continuation for job in pending if job.continuation]
    design = None
    if study.factors:
        # It loads SciPy, which no other plan waits for.
        from audit.checks.bench.design_plan import plan_design

        design = plan_design(plan, store.root)
    return PlanSummary(
        protocol=study.protocol,
        budget=study.budget_name,
        study=study.id,
        dataset=study.data.name,
        canonical_data=study.data.canonical,
        arms=arms,
        trainings=len(plan.jobs),
        stored=len(plan.jobs) - len(pending),
        to_run=len(pending),
        resuming=sum(plan.states[j.id].position.steps > 0 for j in pending) - len(continued),
        jobs=jobs,
        estimated_seconds=None if cost.seconds is None else round(cost.seconds, 1),
        estimate_is_measured=cost.measured,
        estimated_disk_bytes=cost.disk_bytes,
        notes=[*notes, *(f"{problem}; it will be redone" for problem in damaged)],
        data_files=list(map(str, plan.data_files)),
        data_name=study.data.title,
        data_sha256=study.data.sha256,
        class_names=list(study.data.class_names),
        reused=len(plan.reused),
        design=design,
        estimate_basis=cost.basis if pending else "",
        continuing=len(continued),
        steps_saved=sum(each.position.steps for each in continued),
    )
