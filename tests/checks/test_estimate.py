"""The guess for a user's images, against what their operations alone would take."""

import numpy as np
import pytest

from audit.checks.bench.estimate import WorkerSpeed
from audit.runner.scheduling.planning import RunOptions, make_plan
from audit.runner.trial.workload import step_work
from implementations.models import MNIST

STEPS = 100
SPEED = WorkerSpeed(training=1600, augmentation=16_000)


def step_seconds(folder, shape, classes, arm="augmentation=none"):
    """The guess for one step, and that by operations alone."""
    images = np.random.default_rng(0).integers(0, 256, (4 * classes, *shape), "u1")
    np.savez(folder / "own.npz", x_train=images, y_train=np.arange(len(images)) % classes)
    where = {"dataset": str(folder / "own.npz"), "store": str(folder)}
    options = RunOptions("mnist-discrepancies", arms=(arm,), trials=1, steps=STEPS, **where)
    [job] = make_plan(options).jobs
    guess = SPEED.seconds(job, STEPS - 1, job.workload.scored_images)
    return guess, 0.01 * job.workload.work_per_step / step_work(MNIST, 16)


def test_images_like_mnists_take_the_benchmarks_time(tmp_path):
    assert step_seconds(tmp_path, (28, 28), 10, "code") == pytest.approx((0.01, 0.01))


def test_many_classes_take_longer_than_their_operations(tmp_path):
    guess, by_operations = step_seconds(tmp_path, (28, 28), 1000)
    assert guess > 2 * by_operations


def test_large_images_take_longer_to_augment(tmp_path):
    plain, _ = step_seconds(tmp_path, (56, 56, 3), 10)
    augmented, _ = step_seconds(tmp_path, (56, 56, 3), 10, "code")
    assert augmented - plain == pytest.approx(0.011)  # 12 times the pixels, of which 1 is counted.
