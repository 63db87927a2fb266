"""Finds the images and labels among the arrays of an .npz."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from audit.data.files import BadFileError
from audit.data.images.source import listing
from audit.data.images.split_names import SPELLINGS, TEST, TRAIN, VALIDATION, only_one
from audit.data.names import storable

_KINDS = {"x": "x|images?|imgs?|data|inputs?", "y": "y|labels?|targets?"}


class SplitArrays(NamedTuple):
    split: str
    images: str
    labels: str


def find_arrays(held: Sequence[str]) -> list[SplitArrays]:
    """For training, and for testing if there are any."""

    def pair(split: str, spelling: str) -> SplitArrays | None:
        found = {kind: _array(held, kind, split, spelling) for kind in _KINDS}
        if found["x"] and found["y"]:
            return SplitArrays(split, found["x"], found["y"])
        if any(found.values()):
            raise _lacks([f"{kind}_{split}" for kind in _KINDS if not found[kind]], held)
        return None

    if not (train := pair(TRAIN, SPELLINGS[TRAIN]) or pair(TRAIN, "")):
        raise _lacks([f"{kind}_{TRAIN}" for kind in _KINDS], held)
    test = pair(TEST, SPELLINGS[TEST]) or pair(VALIDATION, SPELLINGS[VALIDATION])
    return [train, test] if test else [train]


def _array(held: Sequence[str], kind: str, split: str, spelling: str) -> str | None:
    """Such as `X_train`, `trainX` or `train_images`."""
    if (usual := f"{kind}_{split}") in held:
        return usual
    pattern = f"({_KINDS[kind]})({spelling})|({spelling})({_KINDS[kind]})"
    return only_one(
        [n for n in held if re.fullmatch(pattern, re.sub("[ _-]", "", n.lower()))], usual
    )


def _lacks(missing: Sequence[str], held: Sequence[str]) -> BadFileError:
    return BadFileError(
        f"lacks {', '.join(missing)}; it holds {listing(list(map(storable, held)))}"
    )
