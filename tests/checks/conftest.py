import os
import shutil
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import pytest

from audit.checks.crosscheck.workers import Worker
from implementations.registry import ENTRY_POINT_GROUP, is_installed


@pytest.fixture(scope="session")
def worker():
    """Gives each backend's one worker, started when it is first asked for."""
    with ExitStack() as stack:

        @cache
        def start(name):
            if not is_installed(name):
                pytest.skip(f"{name} is not installed")
            return stack.enter_context(closing(Worker(name, "cpu")))

        yield start


@pytest.fixture(scope="session")
def plugin_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copy(Path(__file__).with_name("faulty_backend.py"), folder)
    info = folder / "faulty_backend-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty-backend\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        f"[{ENTRY_POINT_GROUP}]\n"
        "faulty = faulty_backend:open_backend\n"
        "unimportable = no_such_module:open_backend\n"
    )
    return folder


@pytest.fixture
def plant(plugin_folder, monkeypatch):
    """Installs the plug-in "faulty". Call it with the fault that later networks are to have."""
    if not is_installed("torch"):
        pytest.skip("torch is not installed")
    monkeypatch.syspath_prepend(plugin_folder)
    monkeypatch.setenv("PYTHONPATH", str(plugin_folder), prepend=os.pathsep)
    monkeypatch.setenv("PLANTED_FAULT_FILE", str(plugin_folder / "fault"))
    return (plugin_folder / "fault").write_text
