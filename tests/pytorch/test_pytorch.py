"""Runs the `check_*.py` files in a pytest of their own, so that this one never imports torch."""

import subprocess
import sys
from pathlib import Path

import pytest

from implementations.registry import is_installed

HERE = Path(__file__).parent


@pytest.mark.skipif(not is_installed("torch"), reason="PyTorch is not installed")
def test_checks_pass(monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    checks = sorted(HERE.glob("check_*.py"))
    assert checks
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *checks]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
