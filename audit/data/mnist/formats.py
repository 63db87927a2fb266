"""Parsing the files of MNIST-shaped data: IDX files, Keras's .npz, or CSV."""

import struct
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from audit.data import files, npz
from audit.data.files import BadFileError, StoredArray
from audit.data.single_images import Split
from audit.data.wrong_files import wrong_file

SIDE = 28
CLASSES = 10
MAX_EXAMPLES = 500_000

_IDX_MAGIC = b"\x00\x00\x08"  # unsigned bytes; the number of dimensions follows
_IDX_TYPES = {_IDX_MAGIC: "u1", b"\x00\x00\x0c": ">i4"}
_QMNIST_LABEL_COLUMNS = 8  # the class, then where in NIST's collection the digit comes from


_Opener = Callable[[], AbstractContextManager[StoredArray]]


def read_splits(paths: tuple[Path, ...]) -> tuple[Split, Split]:
    """The training and test splits from the files that `locate` found."""
    if len(paths) == 2:
        return _read_csv(paths[0]), _read_csv(paths[1])
    openers: list[_Opener]
    if len(paths) == 1:
        npz.array_names(paths[0])
        openers = [partial(npz.open_array, paths[0], name) for name in npz.SPLIT_ARRAYS]
    else:
        openers = [partial(_open_idx, path) for path in paths]
    return _read_split(*openers[:2]), _read_split(*openers[2:])


def idx_header(shape: tuple[int, ...]) -> bytes:
    return _IDX_MAGIC + struct.pack(f">B{len(shape)}I", len(shape), *shape)


def _read_csv(path: Path) -> Split:
    # Only now, because pandas would cost every worker time and memory.
    from audit.data.mnist.tables import read_table

    pixels, labels = read_table(path, SIDE * SIDE, CLASSES, MAX_EXAMPLES)
    return Split(pixels.reshape(-1, SIDE, SIDE), labels.astype(np.int64))


def _read_split(open_images: _Opener, open_labels: _Opener) -> Split:
    with open_labels() as stored:
        if stored.dtype.kind not in "iu":
            raise BadFileError(f"has the type {stored.dtype}; labels must be whole numbers")
        qmnist = stored.dtype == ">i4" and stored.shape[1:] == (_QMNIST_LABEL_COLUMNS,)
        files.check_shape(stored.shape, stored.shape[1:] if qmnist else (), MAX_EXAMPLES)
        labels = files.checked_labels(stored.read()[:, 0] if qmnist else stored.read(), CLASSES)
    with open_images() as stored:
        if stored.dtype != np.uint8:
            raise BadFileError(f"has the type {stored.dtype}; pixels must be uint8")
        files.check_shape(stored.shape, (SIDE, SIDE), MAX_EXAMPLES)
        files.check_count(stored.shape[0], len(labels))
        images = stored.read()
    return Split(images, labels)


@contextmanager
def _open_idx(path: Path) -> Iterator[StoredArray]:
    with files.open_content(path) as stream:
        magic = stream.read(4)
        if len(magic) < 4 or magic[:3] not in _IDX_TYPES or magic[3] > 4:
            raise BadFileError(wrong_file(path, "an IDX file of whole numbers"))
        shape = tuple(files.read_array(stream, ">u4", (magic[3],)).tolist())
        yield StoredArray(stream, np.dtype(_IDX_TYPES[magic[:3]]), shape)
