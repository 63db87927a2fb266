"""Estimates for what the benchmark did not run: a user's images, and other crowds on a GPU."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from audit.checks.bench.estimate import estimate, worker_speed
from audit.checks.bench.measuring import in_one_host
from audit.checks.bench.saved import save_benchmark
from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.runner.trial.task import Computation
from audit.runner.trial.workload import inference_work, step_work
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


@pytest.mark.parametrize(("jobs", "each"), [(1, 1600), (8, 200), (32, 50)])
def test_a_hosted_trial_alone_scores_at_the_rate_of_the_whole_gpu(jobs, each):
    benchmark(scoring=1600)
    assert worker_speed("torch", True, jobs, Computation()).inference == each


@pytest.mark.parametrize(("apart", "span"), [(0, 10), (5, 15), (10, 20)])
def test_hosted_trials_add_to_the_benchmark_only_as_far_as_they_overlap(apart, span):
    spent = [
        Provenance(
            training_seconds=10,
            evaluation_seconds=scoring,
            written=f"2027-01-01T00:00:{start + 10 + scoring}+00:00",
        )
        for start, scoring in ((0, 4), (apart, 2))
    ]
    assert in_one_host(spent) == pytest.approx((2 / span, 1 / 2, span + 2))
