"""The guess for a user's images, against what their operations alone would take."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from audit.checks.bench.estimate import estimate
from audit.checks.bench.saved import save_benchmark
from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.runner.trial.workload import inference_work, step_work
from audit.store.benchmark import BackendSpeed, Benchmark
from audit.store.store import Store
from implementations.models import MNIST

STEPS = 100
FREE = 1e15
"""Images a second, for work that a test leaves out."""


def benchmark(training=FREE, scoring=FREE, augmentation=FREE):
    """The stock kernels train at half the rate."""
    speed = BackendSpeed(training=training, inference=scoring, start_up_seconds=0, environment={})
    measured = Benchmark(
        jobs=1,
        rounds=1,
        backends={"torch": speed},
        stock={"torch": speed.model_copy(update={"training": training / 2})},
        plain_loop=None,
        matmul_gflops={},
        augmentation=augmentation,
        written="",
    )
    save_benchmark(measured, "cpu")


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
