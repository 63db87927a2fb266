"""Runs `own_process/` in one subprocess, as importing TensorFlow costs more than most tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from implementations.registry import is_installed

pytestmark = pytest.mark.skipif(not is_installed("tensorflow"), reason="needs TensorFlow")


def run_python(*arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env=environment | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


# One test, since xdist would hand separate ones to workers that each start their own subprocess.
def test_the_tests_that_import_tensorflow_pass_without_log_noise(tmp_path):
    options = ("--capture=no", "-p", "no:cacheprovider", f"--basetemp={tmp_path}")
    result = run_python("-m", "pytest", *options, "tests/tensorflow/own_process")
    assert result.stderr == ""


def test_importing_the_package_loads_no_framework():
    script = "import sys, implementations.tensorflow; print(*sys.modules)"
    assert not {"tensorflow", "keras"} & set(run_python("-c", script).stdout.split())
