"""Figures that a second process draws."""

import subprocess
import sys
from contextlib import closing

import psutil
import pytest

from audit.report.figures import plots
from audit.report.figures.canvas import Plot, drawn
from audit.report.figures.gallery import Gallery
from audit.report.figures.second_process import SecondProcess
from audit.runner.workers.process import WorkerError, WorkerLostError
from tests.report.made_up import fill, study

STRIP = Plot(plots.strip, ("Title", {"first λ": [1.0, 2.0]}), {})
UNGUARDED = """
import gc, sys, psutil
from audit import api
from audit.report import build

print("started")
build._MANY_STUDIES, build.usable_cores = 1, lambda: int(sys.argv[1])
thresholds = gc.get_threshold()
api.report(sys.argv[1], stores=["store"])
assert not psutil.Process().children() and gc.get_threshold() == thresholds
"""


@pytest.fixture(scope="module")
def second():
    with closing(SecondProcess()) as process:
        yield process


def test_its_files_are_those_drawn_here(second):
    assert second.submit("a", STRIP).result() == drawn("a", STRIP)


def test_its_error_is_raised_here_with_the_place(second):
    gallery = Gallery()
    gallery.second_process = second
    gallery._add("empty", "", plots.strip, "Title", {})
    second.submit("after", STRIP).result()
    with pytest.raises(WorkerError, match=r"(?s)ValueError.*in strip"):
        gallery.pictures()


def test_its_death_is_an_error_that_names_it():
    earlier = set(psutil.Process().children())
    with closing(SecondProcess()) as process:
        (child,) = set(psutil.Process().children()) - earlier
        child.kill()
        with pytest.raises(WorkerLostError, match="draws figures was killed"):
            process.submit("a", STRIP).result()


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
