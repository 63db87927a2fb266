"""Runs the real `audit` command in a scratch folder, with the fake backend plugged in."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from audit.store.evidence import Evidence
from audit.store.record import RECORD
from tests.runner.forked import run_forked

REPOSITORY = Path(__file__).parents[2]
# Later options win, so a test can replace any of these.
RUN = ("run", "--protocol", "tiny.toml", "--backend", "fake", "--jobs", "1")
SLOWLY = {"FAKE_STEP_SECONDS": "0.03"}

TINY = """
name = "tiny"
dataset = "mnist"

[settings.model]
conv1.maps = 4
conv2.maps = 4
conv3.maps = 4
conv4.maps = 16
decoder_widths = [16]

[arms.code]
keep = ["scores", "weights"]

[arms.holdout]
levels.holdout = "on"
keep = ["scores"]

[budgets.quick]
trials = 2
steps = 40
holdout_points = 4
data = { train_examples = 200, test_examples = 1500, validation_examples = 100 }
"""

# Four epochs of ten steps, which is a whole schedule.
FULL_LENGTH = (
    TINY.partition("[arms.code]")[0]
    + """
[settings.training]
epochs = 4

[arms.code]

[arms.holdout]
levels.holdout = "on"

[budgets.paper]
trials = 2
evaluate = "every-epoch"
data = { train_examples = 160, test_examples = 300, validation_examples = 100 }
"""
)


class Workspace:
    def __init__(self, folder):
        self.folder = folder
        plugin = folder / "site" / "fake_backend-1.0.dist-info"
        plugin.mkdir(parents=True)
        (plugin / "METADATA").write_text(
            "Metadata-Version: 2.1\nName: fake-backend\nVersion: 1.0\n"
        )
        (plugin / "entry_points.txt").write_text(
            "[capsnet_audit.backends]\nfake = tests.runner.fake_backend:open_backend\n"
        )
        self.environment = {"PYTHONPATH": f"{plugin.parent}{os.pathsep}{REPOSITORY}"}
        self.protocol(TINY)

    def protocol(self, text):
        (self.folder / "tiny.toml").write_text(text)

    def start(self, *arguments, environment=None, **options):
        """In a new interpreter, for tests of signals, streams and what happens at start-up."""
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "audit", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.environment | (environment or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )

    def audit(self, *arguments, expect=0, environment=None):
        environment = os.environ | self.environment | (environment or {})
        return _checked(run_forked(list(map(str, arguments)), self.folder, environment), expect)

    def start_run(self, *arguments, slow=False, environment=None, **options):
        environment = (environment or {}) | (SLOWLY if slow else {})
        return self.start(*RUN, *arguments, environment=environment, **options)

    def run(self, *arguments, **options):
        return self.audit(*RUN, *arguments, **options)

    def files(self, pattern, store="runs"):
        return sorted((self.folder / store).glob(pattern))

    def records(self, store="runs"):
        return [found.value for found in Evidence([self.folder / store]).all(RECORD)]

    def results(self, store="runs"):
        """All of each record that must repeat, with the hashes of its side files."""
        return {
            found.key: (found.value.model_dump(exclude={"provenance"}), found.document.attachments)
            for found in Evidence([self.folder / store]).all(RECORD)
        }

    def wait_for_checkpoint(self, store="runs"):
        wait_until(lambda: self.files("checkpoints/[!.]*.npz", store))


def git(*arguments):
    author = ("-c", "user.name=tests", "-c", "user.email=", "-c", "commit.gpgsign=false")
    subprocess.run(["git", *author, *arguments], check=True, capture_output=True)


def finish(process, expect=0):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return _checked(subprocess.CompletedProcess(process.args, process.returncode, out, err), expect)


def _checked(result, expect):
    assert result.returncode == expect, result.stdout + result.stderr
    return result


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def workers_of(pid, module="server"):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        try:
            if f"audit.runner.workers.{module}" in child.cmdline():
                found.append(child)
        except psutil.Error:
            continue
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
