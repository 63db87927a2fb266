"""Estimates for what the benchmark did not run: a user's images, and other crowds on a GPU."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from audit.checks.bench import measuring
from audit.checks.bench.estimate import estimate, worker_speed
from audit.checks.bench.saved import save_benchmark
from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.runner.trial.task import Computation
from audit.runner.trial.workload import inference_work, step_work
from audit.runner.workers.devices import Placement
from audit.store.benchmark import BackendSpeed, Benchmark
from audit.store.record import Provenance
from audit.store.store import Store
from implementations.models import MNIST

STEPS = 100
FREE = 1e15
"""Images a second, for work that a test leaves out."""


def benchmark(training=FREE, scoring=FREE, augmentation=FREE):
    """The stock kernels train at half the rate. On a GPU, they had 4 workers to the others' 16."""
    speed = BackendSpeed(training=training, inference=scoring, start_up_seconds=0, environment={})
    stock = speed.model_copy(update={"training": training / 2})
    measured = Benchmark(
        jobs=1,
        rounds=1,
        backends={"torch": speed},
        stock={"torch": stock},
        plain_loop=None,
        matmul_gflops={},
        augmentation=augmentation,
        written="",
    )
    save_benchmark(measured, "cpu")
    on_gpu = {"jobs": 16, "alone": {"torch": training / 4}}
    on_gpu["stock"] = {"torch": stock.model_copy(update={"jobs": 4})}
    save_benchmark(measured.model_copy(update=on_gpu), "cuda")


def on_images(folder, shape, classes, arm="code"):
    images = np.random.default_rng(0).integers(0, 256, (4 * classes, *shape), "u1")
    np.savez(folder / "own.npz", x_train=images, y_train=np.arange(len(images)) % classes)
    where = {"dataset": str(folder / "own.npz"), "store": str(folder)}
    return RunOptions("mnist-discrepancies", arms=(arm,), trials=1, steps=STEPS, **where)


def guessed(options):
    """The seconds, then the steps and scored images in MNIST's, by their operations."""
    plan = make_plan(options)
    [job] = plan.jobs
    work = job.workload
    return (
        estimate(plan, Store(Path(options.store)), lambda _: False, 1).seconds,
        work.steps * work.work_per_step / step_work(MNIST, 16),
        work.scored_images * work.work_per_image / inference_work(MNIST),
    )


def test_images_like_mnists_take_the_benchmarks_time(tmp_path):
    benchmark(training=1600, scoring=10, augmentation=1)
    seconds, _, images = guessed(on_images(tmp_path, (28, 28), 10))
    assert seconds == pytest.approx(STEPS / 100 + images / 10)


def test_many_classes_take_longer_than_their_operations(tmp_path):
    options = on_images(tmp_path, (28, 28), 1000)
    benchmark(training=16)
    seconds, steps, _ = guessed(options)
    assert seconds > 2 * steps

    benchmark(scoring=1)
    seconds, _, images = guessed(options)
    assert seconds > 1.5 * images


@pytest.mark.parametrize(("arm", "further"), [("code", 11), ("augmentation=none", 0)])
def test_large_images_take_longer_to_augment(tmp_path, arm, further):
    """They have 12 times MNIST's pixels, and the benchmark's steps include one."""
    benchmark(augmentation=1600)
    seconds, *_ = guessed(on_images(tmp_path, (56, 56, 3), 10, arm))
    assert seconds == pytest.approx(further * STEPS / 100, abs=1e-6)


@pytest.mark.parametrize(("side", "gain"), [(12, 1), (13, 2)])
def test_images_too_small_for_the_compiled_stem_take_the_stock_kernels_time(tmp_path, side, gain):
    benchmark(training=16)
    options = on_images(tmp_path, (side, side), 10)
    stock, fastest = (guessed(replace(options, kernels=each))[0] for each in ("stock", "auto"))
    assert stock == pytest.approx(gain * fastest)


@pytest.mark.parametrize(
    ("kernels", "jobs", "each"),
    [("auto", 1, 400), ("auto", 8, 200), ("auto", 32, 50), ("stock", 1, 200), ("stock", 8, 100)],
)
def test_workers_divide_a_gpu_and_none_is_faster_than_one_alone(kernels, jobs, each):
    benchmark(training=1600)
    assert worker_speed("torch", True, jobs, Computation(kernels=kernels)).training == each


def hosted_benchmark(monkeypatch, crowd):
    """`crowd` has each trial's seconds of delay, training and scoring.

    Start-up is 5 s. A trial alone trains for 10 s, and then scores for 1.
    """
    clock = [0]

    def train_unstored(work, _executor):
        trials = crowd if work[1:] else [(0, 10, 1)]
        clock[0] += 5 + max(map(sum, trials))
        spent = [
            Provenance(
                written=f"2027-01-01T00:00:{5 + delay + training + scoring}Z",
                training_seconds=training,
                evaluation_seconds=scoring,
                environments=[{"kernels": "CUDA graph"}],
            )
            for delay, training, scoring in trials[: len(work)]
        ]
        return [(SimpleNamespace(provenance=each), None) for each in spent]

    stubs = {
        "train_unstored": train_unstored,
        "time": SimpleNamespace(perf_counter=lambda: clock[0]),
        "place": lambda *_: Placement("cuda", ("0",), shared=True),
        "usable_cores": lambda: 16,
        "is_installed": lambda _: False,
        "LocalExecutor": lambda *_: None,
        "_efficiencies": lambda *_: {},
        "_augmentation_rate": lambda: FREE,
    }
    for name, stub in stubs.items():
        monkeypatch.setattr(measuring, name, stub)
    return measuring.measure(["torch"], "cuda", len(crowd), 1, STEPS)


TOGETHER, IN_TURN = [(0, 20, 8)] * 16, [(n, 20, 1) for n in range(16)]


@pytest.mark.parametrize(
    ("crowd", "training", "scoring"),
    [
        pytest.param(TOGETHER, 20, 8, id="together"),
        pytest.param(IN_TURN, 35, 16, id="in turn"),
        pytest.param([(10, 20, 2), (0, 20, 4)], 30, 6, id="with a pause"),
        pytest.param([(0, 20, 4), (3, 20, 2)], 23, 5, id="overlapping"),
        pytest.param([(0, 20, 9), (1, 20, 2), (5, 20, 1)], 25, 9, id="within another"),
        pytest.param([(2, 18, 0.25), (0, 20.5, 0.25)], 20.5, 0.5, id="within one second"),
    ],
)
def test_a_hosts_rates_are_its_work_over_the_time_it_took(monkeypatch, crowd, training, scoring):
    speed = hosted_benchmark(monkeypatch, crowd).backends["torch"]
    assert speed.training == pytest.approx(len(crowd) * STEPS * 16 / training)
    assert speed.inference == pytest.approx(len(crowd) * 10_000 / scoring)
    assert speed.start_up_seconds == 5


@pytest.mark.parametrize(
    ("crowd", "jobs", "seconds"),
    [
        (TOGETHER, 16, 33),
        (TOGETHER, 1, 16),
        (IN_TURN, 16, 41),
        (IN_TURN, 1, 16),
        pytest.param([(0, 20, n + 1) for n in range(16)], 16, 41, id="queueing to score"),
        pytest.param([(0, 20, 8)] * 15 + [(23, 10, 1)], 16, 39, id="a straggler"),
        pytest.param([(0, 10, 1), (20, 10, 1)], 2, 36, id="idle between them"),
    ],
)
def test_a_gpus_benchmark_plans_its_own_runs_in_their_time(monkeypatch, crowd, jobs, seconds):
    save_benchmark(hosted_benchmark(monkeypatch, crowd), "cuda")
    speed = worker_speed("torch", True, jobs, Computation())
    planned = speed.start_up_seconds + STEPS * 16 / speed.training + 10_000 / speed.inference
    assert planned == pytest.approx(seconds)


@pytest.mark.parametrize("lone_trial", [True, False])
def test_each_moment_in_a_host_is_divided_among_its_trials(monkeypatch, lone_trial):
    """One of two scores for 4 s, and later the other for 2 s by itself."""
    measured = hosted_benchmark(monkeypatch, [(10, 20, 2), (0, 20, 4)])
    save_benchmark(measured if lone_trial else measured.model_copy(update={"alone": {}}), "cuda")
    speed = worker_speed("torch", True, 2, Computation())
    assert 10_000 / speed.inference == pytest.approx(4 / 2 + 2)
    assert STEPS * 16 / speed.training == pytest.approx(32 - 4)


def test_a_trial_has_no_part_of_the_time_before_it_starts(monkeypatch):
    """The first scores for 2 s by itself and 2 s beside the second, which then scores for 2."""
    save_benchmark(hosted_benchmark(monkeypatch, [(0, 20, 4), (22, 10, 2)]), "cuda")
    speed = worker_speed("torch", True, 2, Computation())
    assert 10_000 / speed.inference == pytest.approx(2 + 2 / 2 + 2)


def test_trials_in_processes_of_their_own_are_planned_at_the_printed_rates(monkeypatch):
    save_benchmark(measured := hosted_benchmark(monkeypatch, IN_TURN), "cuda")
    speed = worker_speed("torch", True, 16, Computation(kernels="stock"))
    assert speed.training * 16 == pytest.approx(measured.stock["torch"].training)
    assert speed.inference * 16 == pytest.approx(measured.stock["torch"].inference)


def test_without_a_lone_trials_scoring_each_worker_has_its_share():
    benchmark(scoring=1600)
    assert worker_speed("torch", True, 1, Computation()).inference == 100
