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
