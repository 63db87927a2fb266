"""Runs the probing commands in this process, on one real worker for each backend."""

import atexit
import json
from contextlib import nullcontext
from functools import cache
from unittest import mock

import pytest
from click.testing import CliRunner

from audit.cli import main
from audit.runner.workers.remote_backend import RemoteBackend
from implementations.registry import is_installed


@cache
def worker(name="torch"):
    """Shared, because loading a framework costs more than any test here."""
    if not is_installed(name):
        pytest.skip(f"{name} is not installed")
    backend = RemoteBackend(name)
    atexit.register(backend.close)
    return backend


def command(*arguments):
    def shared(name, device):
        return nullcontext(worker(name or "torch"))

    with (
        mock.patch("audit.capsnet.probes.probe.RemoteBackend", shared),
        mock.patch("audit.capsnet.prediction.predict.RemoteBackend", shared),
    ):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def audit(verb, weights, store, *options):
    return command(verb, "--weights", weights, "--store", store, *options)


def audit_json(*arguments):
    result = audit(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(*arguments):
    result = audit(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr
