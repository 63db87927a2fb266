"""The time and disk that a plan will take."""

import heapq
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache

from audit.checks.bench.saved import saved_benchmark
from audit.checks.bench.stored_paces import stored_paces
from audit.data.images import UserImages
from audit.runner.scheduling.jobs import Job
from audit.runner.scheduling.planning import Plan
from audit.runner.trial.task import Computation
from audit.runner.trial.workload import inference_work, most_selected, step_work
from audit.runner.workers.hardware import usable_cores
from audit.store.benchmark import Efficiency
from audit.store.end_states import END_STATE_BYTES
from audit.store.side_files import decoder_tensors
from audit.store.store import Store
from audit.study.trial import Trial
from implementations.models import MNIST, NETWORKS, Description, closest_network, sized_like
from implementations.models.compiled_shapes import serves_stem

_BENCH_BATCH = 16
# Each value that a pass holds goes through memory, at about the cost of so many operations in
# training and in scoring. Fitted to MNIST's network with 10 and with 1,000 classes.
_OPERATIONS_PER_VALUE = (1_500, 200)

_BENCH, _STORED = "`audit bench`", "the stored trials' own times"
_GUESS = "a guess; for a measured one, run `audit bench`"
_NEW_CODE = "a guess, until a trial with your code has run in this way"
_NEW_IMAGES = "a guess, until a trial on your images has run in this way"
_NEW_NETWORK = "no estimate for your own network, until one of its trials has run in this way"
_NEW_GPU = "unknown on a GPU until `audit bench --device cuda` has measured it"

# Typical sizes of what is stored.
_RECORD_BYTES = 3_000
_BYTES_PER_SCORED_EXAMPLE = 0.25
_BYTES_PER_SCORE = 1.3
_BYTES_PER_WEIGHT = 4
_COPIES_IN_AN_END_STATE = 3  # With Adam's moments.


@dataclass(frozen=True)
class WorkerSpeed:
    """One worker on the MNIST network. The defaults are a guess, for want of a benchmark."""

    training: float = 280.0
    inference: float = 1140.0
    start_up_seconds: float = 5.0
    networks: Mapping[str, Efficiency] = field(default_factory=dict)
    measured: bool = False
    augmentation: float = 28_000.0

    def seconds(self, job: Job, steps_done: int, images_done: int) -> float:
        """Other networks are scaled from MNIST's by their work, and by how efficiently it runs."""
        work, trial = job.workload, job.trial
        similar = _most_similar_network(trial.model)
        efficiency = self.networks.get(similar, Efficiency())
        step = work.work_per_step / step_work(MNIST, _BENCH_BATCH) * _BENCH_BATCH
        step /= self.training * efficiency.training
        image = (
            work.work_per_image / inference_work(MNIST) / (self.inference * efficiency.inference)
        )
        if trial.dataset == UserImages.name:
            own, usual = _with_traffic(trial.model), _with_traffic(NETWORKS[similar])
            step = step * own[0] / usual[0] + _further_augmenting(trial) / self.augmentation
            image *= own[1] / usual[1]
        return (work.steps - steps_done) * step + max(0, work.scored_images - images_done) * image


@lru_cache
def _with_traffic(model: Description) -> tuple[float, float]:
    """How much longer training and scoring take than their operations alone."""
    training, scoring = (n * sized_like(model).activation_count() for n in _OPERATIONS_PER_VALUE)
    return (
        1 + training * _BENCH_BATCH / step_work(model, _BENCH_BATCH),
        1 + scoring / inference_work(model),
    )


def _further_augmenting(trial: Trial) -> float:
    """For one step, in MNIST images. The benchmark's steps include one for each example."""
    if trial.data.get("augmentation") == "none":
        return 0
    size = math.prod(trial.model.image_shape) / math.prod(MNIST.image_shape)
    return trial.batch_size * max(0, size - 1)


@dataclass(frozen=True)
class Cost:
    seconds: float | None
    """None for a user's network without a stored trial, and on a GPU that `audit bench` has not
    measured: there is no guess for either."""
    disk_bytes: int
    jobs: int
    measured: bool
    """Whether all of it rests on `audit bench` on this machine, or on stored trials."""
    basis: str
    """What it rests on, or why there is none."""
    job_seconds: dict[str, float]


# The guesses for PyTorch's compiled kernels. Of smallNORB's network they serve only the decoder.
_COMPILED_GAINS = {
    **dict.fromkeys(("mnist", "multimnist"), Efficiency(training=2.5, inference=2.5)),
    "smallnorb": Efficiency(training=2.5),
}


def worker_speed(
    backend: str, on_gpu: bool, jobs: int, computation: Computation
) -> WorkerSpeed | None:
    # A worker has its threads' cores, unless it must share them.
    cores = min(computation.threads, usable_cores() / jobs)
    if (benchmark := saved_benchmark(backend, on_gpu)) is None:
        if on_gpu:
            return None
        compiled = (backend, computation.kernels) == ("torch", "auto")
        return WorkerSpeed(
            WorkerSpeed.training * cores,
            WorkerSpeed.inference * cores,
            networks=_COMPILED_GAINS if compiled else {},
        )
    speed = benchmark.backends[backend]
    if computation.kernels == "stock":
        speed = benchmark.stock.get(backend, speed)
    measured_on = speed.jobs or benchmark.jobs
    rates = speed.apportioned or speed
    # Workers divide a GPU between them.
    share = 1 / max(jobs, measured_on) if on_gpu else cores / min(measured_on, usable_cores())
    training, inference = rates.training * share, rates.inference * share
    if on_gpu and computation.kernels == "auto" and backend in benchmark.alone:
        training = min(benchmark.alone[backend], rates.training / jobs)
        inference = min(benchmark.scoring_alone.get(backend, inference), rates.inference / jobs)
    return WorkerSpeed(
        training,
        inference,
        speed.start_up_seconds,
        speed.networks,
        measured=computation.threads == 1,
        augmentation=benchmark.augmentation * min(1, cores),
    )


def estimate(
    plan: Plan, store: Store, on_gpu: Callable[[str], bool], jobs: int, *, local: bool = True
) -> Cost:
    """Plays the run through: each job goes to the worker that is free first."""
    pending = plan.pending
    crowd = min(jobs, len(pending)) if local and pending else 1
    weights = sum(_parameters(job.trial.model) for job in pending) * _BYTES_PER_WEIGHT
    end_states = min(END_STATE_BYTES, _COPIES_IN_AN_END_STATE * weights)
    disk_bytes = end_states + sum(_disk_bytes(job, plan) for job in pending)
    paces = stored_paces(list(filter(_unlike_the_benchmark, pending)), store, on_gpu)
    speed_of = cache(worker_speed)
    workers, job_seconds, bases = [(0.0, "")] * jobs, {}, set()
    for job in pending:
        backend, position = job.trial.backend, plan.states[job.id].position
        computation = _as_it_will_run(job, on_gpu(backend))
        speed = speed_of(backend, on_gpu(backend), crowd, computation)
        if pace := paces.get(job.arm):
            sharing = 1 if on_gpu(backend) else crowd * job.computation.threads / usable_cores()
            job_seconds[job.id] = pace.seconds(job, *position) * max(1, sharing)
            bases.add(_STORED)
        elif speed is None or job.trial.model.kind == "user":
            why = _NEW_NETWORK if job.trial.model.kind == "user" else _NEW_GPU
            return Cost(None, disk_bytes, jobs, measured=False, basis=why, job_seconds={})
        else:
            job_seconds[job.id] = speed.seconds(job, *position)
            bases.add(_unlike_the_benchmark(job) or (_BENCH if speed.measured else _GUESS))
        free_at, loaded = workers[0]
        start_up = 0 if loaded == backend else (speed or WorkerSpeed).start_up_seconds
        heapq.heapreplace(workers, (free_at + start_up + job_seconds[job.id], backend))
    guesses = [basis for basis in (_GUESS, _NEW_CODE, _NEW_IMAGES) if basis in bases]
    basis = guesses[0] if guesses else f"from {' and '.join(sorted(bases))}"
    return Cost(max(workers)[0], disk_bytes, jobs, not guesses, basis, job_seconds)


def _as_it_will_run(job: Job, on_gpu: bool) -> Computation:
    model = job.trial.model
    if on_gpu:
        stock = bool(job.trial.user_code)
    else:
        # With a dense decoder, the compiled kernels gain nothing unless they serve the stem.
        stock = (
            model.kind == MNIST.kind and model.decoder != "convolutional" and not serves_stem(model)
        )
    return job.computation.model_copy(update={"kernels": "stock"}) if stock else job.computation


def _unlike_the_benchmark(job: Job) -> str | None:
    """Its scaling is sure only at the sizes that were measured."""
    if job.trial.user_code:
        return _NEW_CODE
    return _NEW_IMAGES if job.trial.dataset == UserImages.name else None


def _most_similar_network(model: Description) -> str:
    """The convolutional decoder, where there is one, takes most of a step."""
    slow = model.decoder == "convolutional"
    alike = [n for n, network in NETWORKS.items() if (network.decoder == "convolutional") == slow]
    return closest_network(model, alike)


@lru_cache
def _parameters(model: Description) -> int:
    return sum(parameter.size for parameter in model.parameters())


def _disk_bytes(job: Job, plan: Plan) -> int:
    trial = job.trial
    sizes = trial.data_settings.view_sizes(plan.manifest.study.data)
    scored = len(trial.evaluation_steps) * (sizes["test"] + sizes.get("validation", 0))
    size = _RECORD_BYTES + scored * _BYTES_PER_SCORED_EXAMPLE
    if job.keep.scores or job.keep.models:
        checkpoints = 1 if "validation" in sizes else most_selected(trial)
        views = len(sizes.keys() - {"validation"})
        size += checkpoints * views * sizes["test"] * trial.model.classes * _BYTES_PER_SCORE
    if job.keep.weights:
        size += most_selected(trial) * _parameters(trial.model) * _BYTES_PER_WEIGHT
    if rules := job.keep.models or (not job.keep.weights and job.keep.classifiers):
        left_out = set() if job.keep.models and not trial.seed else decoder_tensors(trial.model)
        kept = sum(p.size for p in trial.model.parameters() if p.name not in left_out)
        size += len(rules) * kept * _BYTES_PER_WEIGHT
    return round(size)
