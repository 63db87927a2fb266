"""Measures the memory of `audit run --dataset`: python -m tests.data.measure_memory [SIZE...]"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from audit.data.mnist.source import load_digits

BASELINE, DISTINCT, STEPS = 6_000, 2_400, 100


def write_set(folder, size, kind):
    """MNIST's first digits over and over; a sixth, and at most 10,000, are the test set."""
    digits, picks = load_digits(None).train, np.arange(size) % (DISTINCT // 2)
    tested = min(size // 6, 10_000)
    # Other digits, as a test image would leave the training set.
    splits = {"train": picks[tested:], "test": picks[:tested] + DISTINCT // 2}
    if kind == "npz":
        arrays = {f"x_{name}": digits.images[own] for name, own in splits.items()}
        arrays |= {f"y_{name}": digits.labels[own] for name, own in splits.items()}
        np.savez(folder / "set.npz", **arrays)
        return folder / "set.npz"
    for pick in range(DISTINCT):
        Image.fromarray(digits.images[pick]).save(folder / f"{pick}.png")
    for name, own in splits.items():
        for label in range(10):
            (folder / "set" / name / str(label)).mkdir(parents=True)
        for n, pick in enumerate(own):
            os.link(f"{folder}/{pick}.png", f"{folder}/set/{name}/{digits.labels[pick]}/{n}.png")
    return folder / "set"


def peaks(folder, place):
    """The driver's and the worker's peak resident bytes, and the worker's share of the pixels."""
    command = ["run", "--protocol", "mnist-ablations", "--budget", "standard", "--arm", "code"]
    command += ["--trials", 1, "--steps", STEPS, "--dataset", place, "--store", folder / "runs"]
    # Writing a checkpoint is part of a worker's own memory, so even the shortest run does.
    command += ["--checkpoint-every", "3s"]
    environment = os.environ | {"AUDIT_CACHE_DIR": str(folder / "cache")}
    driver = psutil.Popen(
        [sys.executable, "-m", "audit", *map(str, command)], env=environment, stdout=subprocess.PIPE
    )
    most = [0, 0, 0]
    while driver.poll() is None:
        with suppress(psutil.Error, OSError, IndexError):
            for n, process in enumerate([driver, *driver.children()[:1]]):
                status = Path(f"/proc/{process.pid}/status").read_text()
                most[n] = max(most[n], 1024 * int(status.split("VmHWM:")[1].split()[0]))
            mapped = (m.rss for m in process.memory_maps() if m.path.endswith(".pixels"))
            most[2] = max([most[2], *mapped])
        time.sleep(0.5)
    assert driver.returncode == 0
    return most


def main(*sizes):
    for kind, size in itertools.product(("npz", "folder"), (BASELINE, *sizes)):
        with tempfile.TemporaryDirectory() as name:
            driver, worker, mapped = peaks(Path(name), write_set(Path(name), size, kind))
        pixels = size * 28 * 28
        # A longer trial would go on to touch the other pixels too.
        worker += max(0, pixels - mapped)
        if size == BASELINE:
            own = driver, worker - pixels
        print(
            f"{kind}, {size:,} images, {pixels / 1e6:.0f} MB of pixels: driver {driver / 1e6:.0f} "
            f"MB, worker {worker / 1e6:.0f} MB; beyond their own, {(driver - own[0]) / pixels:.2f} "
            f"and {(worker - own[1]) / pixels:.2f} times the pixels",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:] or (60_000, 600_000)))
