"""Tiny valid data sets. Each class has a bright band of its own, so a network can learn them."""

import gzip
import struct
from pathlib import Path

import numpy as np
from PIL import Image

IDX_NAMES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}
NORB_STEMS = {
    "train": "smallnorb-5x46789x9x18x6x2x96x96-training",
    "test": "smallnorb-5x01235x9x18x6x2x96x96-testing",
}


def idx_bytes(array):
    return struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def mat_bytes(array):
    magic = 0x1E3D4C55 if array.dtype == np.uint8 else 0x1E3D4C54
    sizes = array.shape + (1,) * (3 - array.ndim)
    return struct.pack(f"<{2 + len(sizes)}i", magic, array.ndim, *sizes) + array.tobytes()


def write_idx(directory, train=60, test=30, *, seed=0, compress=False):
    """Write four MNIST-shaped files, and return their arrays under Keras's names.

    A holdout needs `train` of at least 5,010.
    """
    random = np.random.default_rng(seed)
    arrays = {}
    for split, count in (("train", train), ("test", test)):
        labels = (np.arange(count) % 10).astype(np.uint8)
        images = np.zeros((count, 28, 28), np.uint8)
        images[:, 4:24, 6:22] = random.integers(1, 60, (count, 20, 16), np.uint8)
        for row in (4, 5):
            images[np.arange(count), row + 2 * labels, 6:22] = 255
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    for key, array in arrays.items():
        _write(Path(directory) / IDX_NAMES[key], idx_bytes(array), compress)
    return arrays


def write_csv(directory, arrays, change=str, prefix="mnist_", encoding="utf-8"):
    """`change` is given each file's text."""
    directory.mkdir(exist_ok=True)
    for split in ("train", "test"):
        table = np.column_stack([arrays[f"y_{split}"], arrays[f"x_{split}"].reshape(-1, 784)])
        text = "".join(",".join(map(str, row)) + "\n" for row in table.tolist())
        (directory / f"{prefix}{split}.csv").write_bytes(change(text).encode(encoding))


def write_qmnist(directory, arrays, splits=("train", "test")):
    """A label is eight big-endian 32-bit numbers, of which the first is the class."""
    for split in splits:
        labels = np.full((len(arrays[f"y_{split}"]), 8), 2100, ">i4")
        labels[:, 0] = arrays[f"y_{split}"]
        content = struct.pack(">3I", 0xC02, *labels.shape) + labels.tobytes()
        _write(directory / f"qmnist-{split}-labels-idx2-int", content, True)
        images = idx_bytes(arrays[f"x_{split}"])
        _write(directory / f"qmnist-{split}-images-idx3-ubyte", images, True)


def write_smallnorb(directory, train=50, test=20, *, seed=0, compress=False):
    """Write the five smallNORB files that are read, and return their arrays.

    Classes change with every example and toys with every fifth, starting with toy 9, so a holdout
    needs `train` of at least 6. Cameras and splits differ in brightness.
    """
    random = np.random.default_rng(seed)
    arrays = {}
    for split, count, darkest in (("train", train, 10), ("test", test, 40)):
        labels = (np.arange(count) % 5).astype("<i4")
        images = random.integers(darkest, 100, (count, 2, 96, 96), np.uint8)
        images[:, 1] += 30
        for row in range(28, 36):
            images[np.arange(count), :, row + 8 * labels] += 120
        arrays |= {f"{split}_dat": images, f"{split}_cat": labels}
    arrays["train_info"] = np.zeros((train, 4), "<i4")
    arrays["train_info"][:, 0] = np.array([9, 4, 6, 7, 8])[np.arange(train) // 5 % 5]
    for key, array in arrays.items():
        _write(smallnorb_path(directory, key), mat_bytes(array), compress)
    return arrays


def smallnorb_path(directory, key):
    split, kind = key.split("_")
    return Path(directory) / f"{NORB_STEMS[split]}-{kind}.mat"


def _write(path, content, compress):
    path.parent.mkdir(parents=True, exist_ok=True)
    if compress:
        path, content = path.with_name(f"{path.name}.gz"), gzip.compress(content, 1, mtime=0)
    path.write_bytes(content)


def write_pictures(directory, classes=("cat", "dog"), side=24, channels=1, train=4, test=2):
    """Write so many PNG files for each class, and return their arrays under Keras's names."""
    random, arrays = np.random.default_rng(0), {}
    for split, count in (("train", train), ("test", test)):
        labels = np.arange(len(classes)).repeat(count)
        images = random.integers(2, 60, (len(labels), side, side, channels), np.uint8)
        images[np.arange(len(labels)), labels % side] = 255
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder := Path(directory, split, classes[label])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(image.squeeze()).save(folder / f"{number % count}.png")
        arrays |= {f"x_{split}": images, f"y_{split}": labels}
    return arrays
