"""From a run's options to its manifest and its list of jobs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from audit.counts import counted
from audit.data.images import UserImages
from audit.data.registry import DATASETS
from audit.errors import InputError, unknown_name
from audit.runner.scheduling.continuing import with_continuations
from audit.runner.scheduling.jobs import Job, JobState, job_state
from audit.runner.scheduling.notes import reuse_notes, study_notes
from audit.runner.scheduling.registration import registered
from audit.runner.scheduling.reuse import retrain_copied, reusable, waive_scores
from audit.runner.trial.keeping import Keeping, model_rule, weights_rule
from audit.runner.trial.task import Computation
from audit.runner.trial.workload import Workload
from audit.runner.workers.hardware import usable_cores
from audit.runner.workers.process import checked_backend
from audit.store.locations import DEFAULT_STORE
from audit.store.manifest import Manifest
from audit.store.store import Store
from audit.study import limits
from audit.study.arms import expand_arms
from audit.study.loading import ProtocolFile, ProtocolSource, folded_name, load_protocol
from audit.study.protocol import Keep
from audit.study.resolution import Stop, resolve_study
from audit.study.settings import Rule
from audit.study.study import Study
from audit.study.trial import Trial
from implementations.interface import Device, Kernels
from implementations.registry import BUILT_IN, is_installed

DEFAULT_CHECKPOINT_SECONDS = 60.0


@dataclass(frozen=True)
class RunOptions:
    """The options of `audit run`, with the same names and defaults. Durations are in seconds."""

    protocol: ProtocolSource
    budget: str | None = None
    trials: int | None = None
    steps: int | None = None
    epochs: int | None = None
    arms: Sequence[str] = ()
    first_seed: int | None = None
    backend: str | None = None
    device: Device = "auto"
    jobs: int | None = None
    scheduler: str | None = None
    store: str | Path = DEFAULT_STORE
    data_dir: str | Path | None = None
    save_weights: bool = False
    time_limit: float | None = None
    checkpoint_every: float = DEFAULT_CHECKPOINT_SECONDS
    kernels: Kernels = "auto"
    threads: int = 1
    repair: bool = False
    reuse: bool | None = None
    """By default only a protocol of the user's own takes trials from the published evidence."""
    dataset: str | Path | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        ranges = {
            "trials": (1, limits.TRIALS),
            "steps": (1, limits.STEPS),
            "epochs": (1, limits.EPOCHS),
            "first_seed": (0, limits.SEED),
            "seed": (0, limits.SEED),
            "jobs": (1, limits.JOBS),
            "threads": (1, limits.THREADS),
        }
        for name, (least, most) in ranges.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} must be from {least} to {most:,}, not {value!r}")
        if self.steps and self.epochs:
            raise InputError("give --steps or --epochs, not both")
        if self.seed is not None and (self.trials or self.first_seed is not None):
            raise InputError("--seed names one seed, so leave out --trials and --first-seed")
        if self.dataset is not None and self.data_dir is not None:
            raise InputError("give --dataset or --data-dir, not both")

    @property
    def data_path(self) -> Path | None:
        place = self.data_dir if self.dataset is None else self.dataset
        return None if place is None else Path(place).absolute()

    def deadline(self, started: float) -> float | None:
        return None if self.time_limit is None else started + self.time_limit

    @property
    def computation(self) -> Computation:
        return Computation(kernels=self.kernels, threads=self.threads)


@dataclass(frozen=True)
class Plan:
    file: ProtocolFile
    manifest: Manifest
    jobs: list[Job]
    """Seed by seed, so that an interrupted run leaves complete pairs. Those of a design go from
    the longest, so that no core waits at the end."""
    states: dict[str, JobState]
    notes: list[str]
    data_files: tuple[Path, ...]
    reused: dict[str, JobState]
    """Those of the states that are the published evidence's, and not yet the store's."""

    @property
    def pending(self) -> list[Job]:
        return [job for job in self.jobs if not self.states[job.id].complete]


def make_plan(options: RunOptions) -> Plan:
    """Reads the store, and writes nothing."""
    if options.scheduler is None and options.threads > (cores := usable_cores()):
        raise InputError(f"--threads {options.threads} is more than the {cores} usable cores")
    file = load_protocol(options.protocol, None if options.dataset is None else UserImages.name)
    backend = checked_backend(options.backend, local=options.scheduler is None)
    stop = Stop(options.steps, options.epochs) if options.steps or options.epochs else None
    study = resolve_study(file, options.budget, stop, backend, options.data_path)
    arms, notes = _runnable_arms(study, file, options)
    arms, repeats = _chosen_trials(study, arms, options)
    if len(arms) * len(repeats) > limits.PLANNED_TRIALS:
        raise InputError(
            f"{counted(len(arms), 'arm')} × {counted(len(repeats), 'trial')} "
            f"are more than the limit of {limits.PLANNED_TRIALS:,} for one run; "
            "divide them with --arm or --first-seed"
        )
    manifest, jobs = _expand(study, arms, repeats, options)
    store = Store(Path(options.store))
    manifest = registered(manifest, file, store)
    reuse = not study.shipped if options.reuse is None else options.reuse
    if options.reuse is False:
        jobs = retrain_copied(jobs, store)
    elif reuse and not (options.repair or options.save_weights):
        jobs = waive_scores(jobs, study, store)
    states = {job.id: job_state(store, job) for job in jobs}
    reused = reusable(jobs, states, store) if reuse else {}
    states |= reused
    notes += reuse_notes(manifest, reused.keys())
    jobs, continuing = with_continuations(jobs, states, store, study.data)
    notes += continuing
    for job in jobs:
        if job.continuation:
            states[job.id].position = job.continuation.position
    notes += [
        f"{job.label}: {problem}. Its record stands; --repair trains it again"
        for job in jobs
        if states[job.id].complete
        for problem in states[job.id].lacking
    ]
    notes += study_notes(manifest, options.data_path)
    data_files = DATASETS[study.data.name].files(options.data_path)
    return Plan(file, manifest, jobs, states, notes, data_files, reused)


def _chosen_trials(study: Study, arms: list[str], options: RunOptions) -> tuple[list[str], range]:
    """The arms, and the numbers of their trials. Outside a design, those are the seeds."""
    starts = f"{study.seed(study.reference, 0):,}, {study.seed(study.reference, 1):,} and so on"
    if (seed := options.seed) is not None:
        repeat = study.repeat(seed)
        owners = [name for name in study.arms if study.seed(name, repeat) == seed]
        if repeat < 0:
            raise InputError(f"--seed: the repeats of this design begin at the seeds {starts}")
        if study.factors and owners[0] not in arms:
            raise InputError(f"--seed: {seed} belongs to {owners[0]}, which this run leaves out")
        return [name for name in arms if name in owners], range(repeat, repeat + 1)
    seed = study.seed(study.reference, 0) if options.first_seed is None else options.first_seed
    if (first := study.repeat(seed)) < 0 or study.seed(study.reference, first) != seed:
        raise InputError(
            f"--first-seed: the repeats of this design begin at the seeds {starts}; "
            "--seed runs a single trial"
        )
    return arms, range(first, first + (options.trials or study.budget.trials))


def _runnable_arms(
    study: Study, file: ProtocolFile, options: RunOptions
) -> tuple[list[str], list[str]]:
    """An arm that cannot run here is an error if it was asked for, and otherwise a note."""
    defined = expand_arms(file)
    asked = [arm for name in map(folded_name, options.arms) for arm in file.grids.get(name, [name])]
    for name in asked:
        if name not in defined:
            raise InputError(f"--arm: {unknown_name('arm', name, defined)}")
    arms, notes = [], []
    for name in (name for name in defined if name in asked or not asked):
        if name not in study.arms and (budgets := defined[name].definition.budgets):
            if not asked:
                continue
            obstacle = f"it needs --budget {' or '.join(budgets)}, without --steps or --epochs"
        elif name not in study.arms:
            obstacle = f"this copy of {study.data.name} is too small for a holdout"
        elif not (options.scheduler or is_installed(backend := study.arms[name].trial.backend)):
            obstacle = f"{backend} is not installed"
        elif mismatch := _other_framework(study.arms[name].trial):
            if defined[name].definition.backend == "same":
                raise InputError(f"arm {name}: {mismatch}; choose that with --backend")
            obstacle = mismatch
        else:
            arms.append(name)
            continue
        if asked:
            raise InputError(f"--arm: cannot run {name}: {obstacle}")
        notes.append(f"leaving out the arm {name}: {obstacle}")
    return arms, notes


def _other_framework(trial: Trial) -> str | None:
    """Found without running the code, since two frameworks can crash in one process."""
    for code in trial.user_code.values():
        if trial.backend in BUILT_IN and (needed := code.backend) not in (None, trial.backend):
            return f"it would run on {trial.backend}, but {code} is written for {needed}"
    return None


def _expand(
    study: Study, arms: list[str], repeats: range, options: RunOptions
) -> tuple[Manifest, list[Job]]:
    # Arms left out count too: otherwise running them later would mean training again.
    keep: dict[str, set[Keep]] = defaultdict(set)
    models: dict[str, set[Rule]] = defaultdict(set)
    classifiers: dict[str, set[Rule]] = defaultdict(set)
    is_users = study.is_users
    for name, arm in study.arms.items():
        keep[arm.same_trials_as or name].update(arm.keep)
        if rule := model_rule(study, arm):
            models[arm.same_trials_as or name].add(rule)
        if is_users:
            classifiers[arm.same_trials_as or name].add(weights_rule(study, arm))
            # A full-length trial's model has the decoder already, if its seed is 0.
            if not rule or arm.trial.seed:
                keep[arm.same_trials_as or name].add("weights")
    leaders = {name: study.arms[name].same_trials_as or name for name in arms}
    workloads = {
        name: Workload.of(study.arms[name].trial, study.data, len(models[name]))
        for name in leaders.values()
    }
    seeds = {name: [study.seed(name, repeat) for repeat in repeats] for name in workloads}
    ids = {name: study.arms[name].trial.ids(seeds[name]) for name in workloads}

    jobs: dict[tuple[str, int], Job] = {}
    for repeat in repeats:
        for name, leader in leaders.items():
            if (leader, seed := study.seed(name, repeat)) not in jobs:
                trial = study.arms[leader].trial.with_seed(seed)
                jobs[leader, seed] = Job(
                    id=ids[leader][seed],
                    label=f"{name} seed {seed}",
                    arm=name,
                    trial=trial,
                    workload=workloads[leader],
                    keep=Keeping(
                        scores="scores" in keep[leader],
                        weights=options.save_weights or (repeat == 0 and "weights" in keep[leader]),
                        models=frozenset(models[leader]),
                        classifiers=frozenset(classifiers[leader]),
                    ),
                    computation=options.computation,
                    retrain_for_weights=options.save_weights,
                    retrain_for_side_files=options.repair,
                )
    manifest = Manifest(study=study, trials={name: ids[leaders[name]] for name in arms})
    if study.factors:
        return manifest, sorted(jobs.values(), key=lambda job: -job.workload.work)
    return manifest, list(jobs.values())
