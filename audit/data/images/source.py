"""What a folder and an .npz have in common: the names of their splits, and the limits on both."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Final, Protocol

import numpy as np
from numpy.typing import NDArray

from audit.counts import first_few
from audit.data.files import BadFileError
from audit.data.names import natural_order, storable
from audit.data.preparation import PixelScale, TestSource
from implementations.interface import Labels

TRAIN: Final = "train"
TEST: Final = "test"
VALIDATION: Final = "validation"
SPELLINGS = {TRAIN: "train(ing)?", TEST: "test(ing)?", VALIDATION: "val(id(ation)?)?|dev|eval"}

MIN_SIDE, MAX_SIDE = 8, 128
MIN_CLASSES, MAX_CLASSES = 2, 1_000
MAX_IMAGES = 1_000_000
MAX_PIXEL_BYTES = 16_000_000_000
"""Of both splits, once they are scaled."""
MAX_PICTURE_PIXELS = 150_000_000
_LISTED = 10

Pixels = NDArray[np.uint8]


class ImageSource(Protocol):
    """Checked as far as that needs no pixels."""

    class_names: tuple[str, ...]
    labels: list[Labels]
    """For each split. There is one if `test_source` is "made"."""
    test_source: TestSource
    side: int
    scale: PixelScale

    def blocks(self) -> Iterator[Pixels]:
        """Every split, in order, as (n, side, side, 1 or 3). It can be begun again."""

    def rescale(self) -> bool:
        """After a whole pass, settles `scale`. True if that pass was on another."""

    def notes(self) -> list[str]:
        """What was changed or passed over in the last whole pass."""


def side_for(typical: int) -> int:
    """The side that all images are given, from the longer edge of a typical one."""
    if typical < MIN_SIDE:
        raise BadFileError(
            f"its images are {typical} pixels on their longer edge, and a network needs at "
            f"least {MIN_SIDE}; scale them up"
        )
    return min(typical, MAX_SIDE)


def check_image_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise BadFileError(f"has more than the limit of {MAX_IMAGES:,} images")


def check_classes(splits: Sequence[Collection[str]]) -> None:
    train, test = splits[0], splits[-1]
    count = len({*train, *test})
    if count > MAX_CLASSES:
        raise BadFileError(f"has {count:,} classes, and the limit is {MAX_CLASSES:,}")
    alone = [
        f"only in {split}: {listing([repr(name) for name in sorted(names, key=natural_order)])}"
        for split, names in zip(
            (TRAIN, TEST), ({*train} - {*test}, {*test} - {*train}), strict=True
        )
        if names
    ]
    if alone:
        raise BadFileError(f"every class needs images in both splits; {'; '.join(alone)}")
    if count < MIN_CLASSES:
        has = f"only the class {next(iter(train))!r}" if count else "no classes"
        raise BadFileError(f"has {has}; at least {MIN_CLASSES} are needed")


def listing(items: Sequence[str], separator: str = ", ") -> str:
    return first_few([*map(storable, items[:_LISTED]), *items[_LISTED:]], _LISTED, separator)


def split_named(name: str) -> str | None:
    """Of a folder such as `Training`, `seg_test` or `valset`."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    named = [
        split
        for split, spelling in SPELLINGS.items()
        if any(re.fullmatch(f"({spelling})(set|data)?", word) for word in words)
    ]
    return named[0] if len(named) == 1 else None


def only_one(names: Sequence[str], usual: str) -> str | None:
    """Among names for one thing, the usual one wins."""
    names = [name for name in names if name.lower() == usual] or names
    if len(names) > 1:
        raise BadFileError(f"any of {listing(names)} could be {usual}; keep one")
    return names[0] if names else None
