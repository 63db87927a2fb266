"""Measures `audit report` on generated records: python -m tests.report.measure_build [TRIALS]..."""

import math
import os
import sys
import tempfile
from pathlib import Path

from tests.report.made_up import fill, study


def measure(trials, folder):
    made = study()
    trainings = len({arm.trial.id for arm in made.arms.values()})
    seeds = math.ceil(trials / trainings)
    store, out = fill(folder / "store", made, range(seeds)).root, folder / "out"
    words = [sys.executable, "-m", "audit", "report", "--store", str(store), "--out", str(out)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, words, os.environ), 0)
    if status:
        sys.exit("the report failed")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(
        f"{seeds * trainings:,} trials: {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"{peak:.0f} MB at the peak, a page of {(out / 'index.html').stat().st_size / 1e6:.2f} MB"
    )


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or (500, 5000)):
        with tempfile.TemporaryDirectory() as name:
            measure(size, Path(name))
