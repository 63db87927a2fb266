"""Measures the backends through the real runner, between baselines from the same run."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

import numpy as np

from audit import registry
from audit.checks.bench.timing import in_one_host, side_by_side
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
from audit.store.benchmark import BackendSpeed, Benchmark, Efficiency, Rates
from audit.store.record import STOCK_KERNELS, kernels_of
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
    apportioned = None
    if rates := [speed.apportioned for speed in measured if speed.apportioned]:
        apportioned = Rates(
            training=median(r.training for r in rates), inference=median(r.inference for r in rates)
        )
    return BackendSpeed(
        training=median(speed.training for speed in measured),
        inference=median(speed.inference for speed in measured),
        apportioned=apportioned,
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
    timing = (in_one_host if placement.hosts(trial, computation) else side_by_side)(spent)
    trained, scored = trial.steps * trial.batch_size, study.data.test_size
    apportioned = None
    if share := timing.scoring_share:
        apportioned = Rates(
            training=jobs * trained / (timing.seconds * (1 - share)),
            inference=jobs * scored / (timing.seconds * share),
        )
    return BackendSpeed(
        training=timing.trainings_a_second * trained,
        inference=timing.scorings_a_second * scored,
        apportioned=apportioned,
        start_up_seconds=elapsed - timing.seconds,
        environment=spent[0].environments[0],
        jobs=jobs,
    )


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
