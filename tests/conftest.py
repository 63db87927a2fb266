import os
import shutil
import socket

import pytest

from tests.report.browser import browser, tab  # noqa: F401
from tests.runner.harness import Workspace

# One framework to a process: these two folders run only when they are named.
collect_ignore = ["pytorch", "tensorflow"]

# Beside other tests, an OpenMP thread that spins takes the core from the one that it waits for.
os.environ["OMP_WAIT_POLICY"] = "passive"
# ONNX Runtime would report to its makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def isolated_from_the_user(tmp_path_factory, pytestconfig):
    """No test reads or writes the user's cache, or reaches a data host."""
    cache = tmp_path_factory.mktemp("cache")
    # Builds are named by their source and compiler, so all processes and runs can share them.
    (kernels := pytestconfig.rootpath / ".pytest_cache/kernels").mkdir(parents=True, exist_ok=True)
    (cache / "kernels").symlink_to(kernels)
    with pytest.MonkeyPatch.context() as patch, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        patch.setenv("AUDIT_CACHE_DIR", str(cache))
        patch.setenv("AUDIT_SMALLNORB_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, for this test alone."""
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The tiny protocol, run once on the fake backend with nothing in its way."""
    workspace = Workspace(tmp_path_factory.mktemp("undisturbed"))
    workspace.run()
    assert len(workspace.results()) == 4
    return workspace


@pytest.fixture
def stored(work, undisturbed):
    shutil.copytree(undisturbed.folder / "runs", work.folder / "runs")
    return work
