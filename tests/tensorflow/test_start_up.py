"""What a new process sees, which this one no longer can."""

import os
import subprocess
import sys
from pathlib import Path


def run_python(script):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[2],
        env=environment | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_training_and_scoring_log_nothing():
    result = run_python(
        "from tests.tensorflow.small import build, random_batch, train\n"
        "train(network := build())\n"
        "for size in range(1, 9): network.predict(random_batch(size=size).images)"
    )
    assert result.stderr == ""


def test_importing_the_package_loads_no_framework():
    script = "import sys, implementations.tensorflow; print(*sys.modules)"
    assert not {"tensorflow", "keras"} & set(run_python(script).stdout.split())


def test_scipy_is_not_loaded_until_keras_or_a_user_needs_it():
    result = run_python(
        "import sys, numpy, implementations.tensorflow as ours\n"
        "ours.open_backend()\n"
        "print('scipy' in sys.modules)\n"
        "from tensorflow.keras.preprocessing.image import random_rotation\n"
        "print(random_rotation(numpy.ones((1, 4, 4)), 30).sum(), 'scipy' in sys.modules)"
    )
    assert result.stdout.split() == ["False", "16.0", "True"]
