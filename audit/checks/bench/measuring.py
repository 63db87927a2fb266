"""Measures the backends through the real runner, between baselines from the same run."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from audit import registry
from audit.data.mnist.dataset import MnistSettings
from audit.data.registry import DATASETS
from audit.runner.scheduling.capacity import most_workers
from audit.runner.scheduling.executors import LocalExecutor
from audit.runner.scheduling.jobs import Job
from audit.runner.scheduling.run import train_unstored
from audit.runner.trial.provenance import timestamp
from audit.runner.trial.task import Computation
from audit.runner.trial.workload import inference_work, step_work
from audit.runner.workers.devices import Placement, place
from audit.runner.workers.hardware import usable_cores
from audit.runner.workers.process import call_in_child
from audit.runner.workers.remote_backend import RemoteBackend
from audit.store.benchmark import BackendSpeed, Benchmark, Efficiency
from audit.store.record import STOCK_KERNELS, Provenance, kernels_of
from audit.study.loading import load_protocol
from audit.study.resolution import Stop, resolve_study
from audit.study.settings import Training
from implementations.interface import Batch, Device, Kernels
from implementations.models import NETWORKS, Description
from implementations.randomness import random_stream
from implementations.registry import is_installed

DEFAULT_STEPS = 500
# Hosted trials start one after another, and short ones would hardly overlap.
HOSTED_STEPS = 3_750

# For each of the other networks.
_SECONDS = 1.0
_PREDICTED = 256


def measure(
    backends: Sequence[str], device: Device, jobs: int | None, rounds: int, steps: int | None
) -> Benchmark:
    """Rounds interleave the measurements, so that a change in load falls on all of them."""
    fastest: dict[str, list[BackendSpeed]] = defaultdict(list)
    stock: dict[str, list[BackendSpeed]] = defaultdict(list)
    alone: dict[str, list[BackendSpeed]] = defaultdict(list)
    baselines, augmentation = [], []
    placements = {backend: place(backend, device) for backend in backends}
    workers_of = {name: jobs or most_workers(p, hosted=p.shared) for name, p in placements.items()}
    for _ in range(rounds):
        for backend, placement in placements.items():
            run = partial(_through_the_runner, backend, placement)
            workers = workers_of[backend]
            threads = min(workers, usable_cores())
            length = steps or (HOSTED_STEPS if placement.shared else DEFAULT_STEPS)
            fastest[backend].append(speed := run(length, workers, Computation()))
            if kernels_of(speed.environment) != STOCK_KERNELS:
                fewer = jobs or most_workers(placement)
                stock[backend].append(
                    run(steps or DEFAULT_STEPS, fewer, Computation(kernels="stock"))
                )
                if threads > 1:
                    computation = Computation(threads=1 if placement.gpus else threads)
                    alone[backend].append(run(length, 1, computation))
        if is_installed("torch"):
            baselines.append(_baselines())
        augmentation.append(_augmentation_rate())
    matmuls = [baseline["matmul_gflops"] for baseline in baselines]
    return Benchmark(
        jobs=workers_of[backends[0]],
        rounds=rounds,
        backends={b: _typical(runs, b, placements[b], "auto") for b, runs in fastest.items()},
        stock={b: _typical(runs, b, placements[b], "stock") for b, runs in stock.items()},
        alone={name: median(run.training for run in runs) for name, runs in alone.items()},
        scoring_alone={name: median(run.inference for run in runs) for name, runs in alone.items()},
        plain_loop=median(y["plain_loop"] for y in baselines) if baselines else None,
        matmul_gflops={name: median(m[name] for m in matmuls) for name in next(iter(matmuls), ())},
        augmentation=median(augmentation),
        written=timestamp(),
    )


def _typical(
    measured: Sequence[BackendSpeed], backend: str, placement: Placement, kernels: Kernels
) -> BackendSpeed:
    return BackendSpeed(
        training=median(speed.training for speed in measured),
        inference=median(speed.inference for speed in measured),
        start_up_seconds=median(speed.start_up_seconds for speed in measured),
        environment=measured[0].environment,
        jobs=measured[0].jobs,
        networks=_efficiencies(backend, placement, kernels),
    )


def _through_the_runner(
    backend: str, placement: Placement, steps: int, jobs: int, computation: Computation
) -> BackendSpeed:
    """One `code` trial for each worker, all at once, each scored on the whole test set."""
    study = resolve_study(load_protocol(registry.FIRST_PROTOCOL), "standard", Stop(steps), backend)
    trial = study.arms["code"].trial
    work = [Job.of(f"{backend} seed {n}", trial.with_seed(n), study.data) for n in range(jobs)]
    work = [replace(job, computation=computation) for job in work]
    started = time.perf_counter()
    records = train_unstored(work, LocalExecutor(jobs, placement))
    elapsed = time.perf_counter() - started
    spent = [record.provenance for record, _ in records]
    timing = (_in_one_host if placement.hosts(trial, computation) else _side_by_side)(spent)
    return BackendSpeed(
        training=timing.trainings_a_second * trial.steps * trial.batch_size,
        inference=timing.scorings_a_second * study.data.test_size,
        start_up_seconds=elapsed - timing.seconds,
        environment=spent[0].environments[0],
        jobs=jobs,
    )


class Timing(NamedTuple):
    trainings_a_second: float
    scorings_a_second: float
    seconds: float
    """From the first training's start to the last scoring's end. The rest is start-up."""


def _side_by_side(spent: Sequence[Provenance]) -> Timing:
    return Timing(
        sum(1 / p.training_seconds for p in spent),
        sum(1 / p.evaluation_seconds for p in spent),
        max(p.training_seconds + p.evaluation_seconds for p in spent),
    )


def _in_one_host(spent: Sequence[Provenance]) -> Timing:
    """Hosted trials start apart and speed up as others end, so a sum of their rates overstates.

    Training is timed from the first start to the last end, and scoring over the time in which
    any trial scored.
    """
    ends = [datetime.fromisoformat(p.written).timestamp() for p in spent]
    trained = [end - p.evaluation_seconds for end, p in zip(ends, spent, strict=True)]
    start = min(end - p.training_seconds for end, p in zip(trained, spent, strict=True))
    scoring, counted_to = 0.0, start
    for began, end in sorted(zip(trained, ends, strict=True)):
        scoring += max(0, end - max(began, counted_to))
        counted_to = max(counted_to, end)
    return Timing(len(spent) / (max(trained) - start), len(spent) / scoring, max(ends) - start)


def _efficiencies(
    backend_name: str, placement: Placement, kernels: Kernels
) -> dict[str, Efficiency]:
    """Each network's work in a second, as a share of MNIST's. Random images need no download."""
    rates = {}
    with RemoteBackend(backend_name, placement) as backend:
        for name, model in NETWORKS.items():
            try:
                rates[name] = _work_rates(backend, model, kernels)
            except NotImplementedError:
                continue
    training, inference = rates["mnist"]
    return {
        name: Efficiency(training=own[0] / training, inference=own[1] / inference)
        for name, own in rates.items()
    }


def _work_rates(
    backend: RemoteBackend, model: Description, kernels: Kernels
) -> tuple[float, float]:
    size, stream = Training().batch_size, random_stream(0, "bench")
    images = stream.random((_PREDICTED, *model.image_shape), np.float32)
    labels = stream.integers(model.classes, size=(size, model.objects))
    batch = Batch(images[:size], labels, np.repeat(images[:size, None], model.objects, axis=1))
    weights = model.initial_weights(0)
    network = (
        backend.build_fastest(model, weights).network
        if kernels == "auto"
        else backend.build(model, weights)
    )
    step = _typical_seconds(partial(network.train_step, batch, Training().learning_rate))
    prediction = _typical_seconds(partial(network.predict, images))
    return step_work(model, size) / step, _PREDICTED * inference_work(model) / prediction


def _typical_seconds(work: Callable[[], object]) -> float:
    """The median, because the first call compiles."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def _baselines() -> Any:
    # The baselines are meant to use every core.
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    function = "implementations.pytorch.baselines:measure"
    return call_in_child("the baselines", function, {"threads": usable_cores()}, environment)


def _augmentation_rate() -> float:
    pipeline = DATASETS["mnist"].pipeline(None, MnistSettings())
    # Processor time, since here NumPy may use several threads.
    started = time.process_time()
    images = sum(len(batch.images) for batch in itertools.islice(pipeline.batches(0, 0, 16), 2000))
    return images / (time.process_time() - started)
