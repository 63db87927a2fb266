"""MNIST's digits, or others in its formats: their source, their hash and their holdout."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from audit.data.files import file_stamp
from audit.data.interface import DataIdentity, DataSettings
from audit.data.mnist import formats
from audit.data.mnist.folders import (
    BUNDLED,
    IDX_NAMES,
    QMNIST_TEST_IMAGES,
    Paths,
    locate,
    own_title,
    plain_name,
)
from audit.data.mnist.formats import CLASSES
from audit.data.names import Names
from audit.data.sampling import HELD_OUT_PER_CLASS, Indices, choose_holdout
from audit.data.single_images import LabelledImages
from audit.errors import InputError
from audit.schema import content_hash
from implementations.interface import Labels

# Of the uncompressed files, in the order of IDX_NAMES.
_OFFICIAL_HASHES = (
    "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
)
# Of its training and its test labels, from github.com/zalandoresearch/fashion-mnist.
_FASHION_LABELS = (
    "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
)
_FASHION = Names(
    "Fashion-MNIST",
    (
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ),
)
_QMNIST_PARTS = {
    "QMNIST's reconstruction of MNIST's test digits": range(10_000),
    "QMNIST's further test digits, which MNIST lacks": range(10_000, 60_000),
}


class DigitSettings(DataSettings):
    holdout_needs: ClassVar[str] = (
        f"more than {HELD_OUT_PER_CLASS} training images in each of the {CLASSES} classes"
    )


def identify_digits(directory: Path | None) -> DataIdentity:
    """The bundled files are not unzipped for this: `load_digits` holds them to the same hash."""
    if directory is None:
        return _identity(_OFFICIAL_HASHES, 60_000, CLASSES * HELD_OUT_PER_CLASS, 10_000)
    return load_digits(directory).identity


def load_digits(directory: Path | None) -> LabelledImages:
    sets = tuple(locate(directory or BUNDLED))
    digits = _load_agreeing(sets, tuple(file_stamp(path) for paths in sets for path in paths))
    if directory is None and not digits.identity.canonical:
        raise InputError(f"the MNIST files in {BUNDLED} have been altered; reinstall the package")
    return digits


def digit_paths(directory: Path | None) -> Paths:
    return locate(directory or BUNDLED)[0]


def qmnist_parts(directory: Path | None) -> dict[str, range]:
    """The two parts of QMNIST's test set, if the file in use has its name and size."""
    named = QMNIST_TEST_IMAGES in map(plain_name, digit_paths(directory))
    whole = identify_digits(directory).test_size == sum(map(len, _QMNIST_PARTS.values()))
    return _QMNIST_PARTS if named and whole else {}


@lru_cache(maxsize=2)
def _load_agreeing(sets: tuple[Paths, ...], _stamps: object) -> LabelledImages:
    """The first set. The others may be copies of it, but not other data."""
    digits = _load(sets[0])
    for other in sets[1:]:
        if _load(other).identity != digits.identity:
            one, another = (
                ", ".join(str(path) for path in these if path not in those)
                for these, those in ((sets[0], other), (other, sets[0]))
            )
            raise InputError(
                f"the data is ambiguous: ({one}) and ({another}) differ. "
                "Give --data-dir one of these files, to choose its data"
            )
    return digits


def _load(paths: Paths) -> LabelledImages:
    train, test = formats.read_splits(paths)
    arrays: list[NDArray[Any]] = [train.images, train.labels, test.images, test.labels]
    hashes = tuple(map(_idx_hash, arrays))
    held_out = _choose_holdout(train.labels)
    identity = _identity(hashes, len(train.labels), len(held_out), len(test.labels))
    if not identity.canonical:
        numbered = Names(own_title(paths), identity.class_names)
        title, classes = _FASHION if hashes[1::2] == _FASHION_LABELS else numbered
        identity = identity.model_copy(update={"title": title, "class_names": classes})
    return LabelledImages(train, test, held_out, identity)


def _idx_hash(array: NDArray[Any]) -> str:
    """The hash that this array has as an uncompressed IDX file."""
    digest = hashlib.sha256(formats.idx_header(array.shape))
    digest.update(array.astype(np.uint8, copy=False).data)
    return digest.hexdigest()


def _choose_holdout(labels: Labels) -> Indices:
    if np.bincount(labels, minlength=CLASSES).min() <= HELD_OUT_PER_CLASS:
        return np.empty(0, np.int64)
    return choose_holdout(labels, np.full(CLASSES, HELD_OUT_PER_CLASS))


def _identity(hashes: tuple[str, ...], train: int, held_out: int, test: int) -> DataIdentity:
    return DataIdentity(
        name="mnist",
        sha256=content_hash(dict(zip(IDX_NAMES, hashes, strict=True))),
        canonical=hashes == _OFFICIAL_HASHES,
        train_size=train,
        train_size_with_holdout=train - held_out if held_out else 0,
        test_size=test,
    )
