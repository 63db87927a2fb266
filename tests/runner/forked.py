"""Runs `audit` in a process of its own, forked from one that has done the importing.

The imports take longer than most commands do on a tiny protocol.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from audit.cli import VERBS, main

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["pytest", "audit.api", "audit.report.build", *(f"audit.cli.{verb}" for verb in VERBS)]
)


def run_forked(arguments, folder, environment):
    with tempfile.TemporaryDirectory() as logs:
        streams = Path(logs, "stdout"), Path(logs, "stderr")
        process = FORKS.Process(target=_audit, args=(arguments, folder, environment, streams))
        process.start()
        try:
            process.join(timeout=300)
        finally:
            process.kill()
        printed = (stream.read_text("utf-8") for stream in streams)
        return subprocess.CompletedProcess(arguments, process.exitcode, *printed)


def _audit(arguments, folder, environment, streams):
    for number, stream in enumerate(streams, start=1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    main(arguments, prog_name="audit")
