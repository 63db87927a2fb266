"""Table 5's shifts, over several weights files, under other readings of the paper's method.

python -m tests.capsnet.measure_shifts EXAMPLES WEIGHTS...

It takes the digits of `audit equivariance --examples`, but has its own arithmetic and runs on
TensorFlow, so the reading "ours" checks that command.
"""

import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from audit.data.mnist.source import load_digits
from audit.data.sampling import scored_sample
from implementations.tensorflow import pretrained

REACH = 5
AXES = {"x": 2, "y": 1}


def keras_model(weights):
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "model.safetensors"
        command = [sys.executable, "-m", "audit", "export", "--weights", weights, "--out", out]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return pretrained(out)


def shifted_capsules(model, images, axis, fill):
    """(image, shift, class, dimension)"""
    padding = [(REACH, REACH) if each == axis else (0, 0) for each in range(images.ndim)]
    padded, size = np.pad(images, padding, fill), images.shape[axis]
    windows = (padded.take(range(at, at + size), axis) for at in range(2 * REACH + 1))
    found = [model.predict(each, batch_size=100, verbose=0)["capsules"] for each in windows]
    return np.stack(found, 1).astype(np.float64)


def first_share(series):
    variances = np.linalg.svd(series - series.mean(1, keepdims=True), compute_uv=False) ** 2
    return 100 * np.mean(variances[:, 0] / variances.sum(1))


def readings(model, images, labels, axis):
    rows = np.arange(len(images))
    capsules = shifted_capsules(model, images, axis, "constant")
    own = capsules[rows, :, labels]
    longest = np.linalg.norm(capsules, axis=3).argmax(2)[:, :, None, None]
    return {
        "ours": own,
        "wrapped": shifted_capsules(model, images, axis, "wrap")[rows, :, labels],
        "longest capsule": np.take_along_axis(capsules, longest, 2)[:, :, 0],
        "unit length": own / np.linalg.norm(own, axis=2, keepdims=True),
        "unit variance": own / own.std(1, keepdims=True),
    }


if __name__ == "__main__":
    test = load_digits(None).test
    sample = scored_sample(np.arange(len(test.labels)), int(sys.argv[1]), "test")
    images, labels = test.images[sample, ..., None] / np.float32(256), test.labels[sample]
    shares = defaultdict(list)
    for weights in sys.argv[2:]:
        model = keras_model(weights)
        for name, axis in AXES.items():
            for reading, series in readings(model, images, labels, axis).items():
                shares[name, reading].append(first_share(series))
    for (name, reading), found in shares.items():
        print(f"{name}, {reading}: {np.mean(found):.4f} ({min(found):.2f} to {max(found):.2f})")
