"""What people call the splits of a data set, as folders and as arrays."""

import re
from collections.abc import Sequence
from typing import Final

from audit.data.files import BadFileError
from audit.data.images.source import listing
from audit.data.names import storable

TRAIN: Final = "train"
TEST: Final = "test"
VALIDATION: Final = "validation"
SPELLINGS = {TRAIN: "train(ing)?", TEST: "test(ing)?", VALIDATION: "val(id(ation)?)?|dev|eval"}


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
        raise BadFileError(
            f"any of {listing(list(map(storable, names)))} could be {usual}; keep one"
        )
    return names[0] if names else None
