"""The package as other people get it: the wheel, and the Python API."""

import os
import subprocess
import sys
import zipfile

import pytest

from audit import api
from tests.runner.harness import REPOSITORY, finish

pytestmark = pytest.mark.slow


def test_the_wheel_runs_from_a_folder_with_its_own_protocols_package(work):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", work.folder]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    site = work.folder / "site"
    zipfile.ZipFile(next(work.folder.glob("*.whl"))).extractall(site)
    (work.folder / "protocols").mkdir()
    work.environment["PYTHONPATH"] = str(site)
    where = [sys.executable, "-c", "import audit, protocols; print(audit, protocols)"]
    found = subprocess.check_output(where, cwd=work.folder, env=os.environ | work.environment)
    assert found.decode().count(str(site)) == 2

    short = ("--arm", "code", "--steps", 2, "--trials", 1)
    finish(work.start("run", "--protocol", "mnist-ablations", *short))
    finish(work.start("report", "--out", "out"))
    assert "mnist-ablations" in (work.folder / "out" / "index.html").read_text()


def test_the_api_runs_a_protocol_and_loads_a_data_frame(work, monkeypatch):
    monkeypatch.chdir(work.folder)
    monkeypatch.syspath_prepend(work.folder / "site")
    monkeypatch.setenv("PYTHONPATH", work.environment["PYTHONPATH"])
    summary = api.run("tiny.toml", backend="fake", arms=["holdout"], quiet=True)
    assert (summary.finished, summary.failed) == (2, 0)
    table = api.load_results("runs")
    assert sorted(zip(table.seed, table.selection, strict=True)) == [
        (seed, rule) for seed in (0, 1) for rule in ("best-test", "best-validation", "last")
    ]
    api.report("out")
    assert (work.folder / "out" / "results.json").exists()
    with pytest.raises(api.InputError, match="no store at"):
        api.load_results("nowhere")
