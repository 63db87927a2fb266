"""Parts of a report that a second process makes."""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from audit.report.figures import plots
from audit.report.figures.canvas import drawn
from audit.runner.workers.second_process import later, second_process
from tests.report.made_up import fill, study

UNGUARDED = """
import gc, sys, psutil
from audit import api
from audit.report import build

print("started")
build._MANY_RUNS, build.usable_cores = 1, lambda: int(sys.argv[1])
thresholds = gc.get_threshold()
api.report(sys.argv[1], stores=["store"])
assert not psutil.Process().children() and gc.get_threshold() == thresholds
"""


def wait_for_it(folder):
    """Until it has done all that was asked."""
    later((folder / "done").touch)
    deadline = time.monotonic() + 60
    while not (folder / "done").exists():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_it_does_the_work_and_draws_the_same_bytes(tmp_path):
    strip = partial(drawn, "a", plots.strip, "Title", {"first λ": [1.0, 2.0]})
    with second_process():
        picture, pid = later(strip), later(os.getpid)
        wait_for_it(tmp_path)
        assert pid() != os.getpid()
        assert picture() == strip()


def test_an_error_keeps_its_type_and_the_rest_is_still_done(tmp_path):
    with second_process():
        pid = later(os.getpid)
        wait_for_it(tmp_path)
        child = psutil.Process(pid())
        failing, rest = later(partial(Path.read_text, tmp_path / "absent")), later(os.getpid)
        child.wait(timeout=60)
        with pytest.raises(FileNotFoundError, match="absent"):
            failing()
        assert rest() == os.getpid()


def test_an_unguarded_script_runs_once_and_gets_the_same_report_from_one_core_or_two(tmp_path):
    fill(tmp_path / "store", study(), range(2))
    (tmp_path / "script.py").write_text(UNGUARDED)
    reports = []
    for cores in "12":
        command = [sys.executable, "script.py", cores]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")
        reports.append({p.name: p.read_bytes() for p in (tmp_path / cores).rglob("*.*")})
    assert reports[0] == reports[1] != {}
