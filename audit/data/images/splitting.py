"""Which images are trained on and which are tested, so that none is both."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from audit.data.files import BadFileError
from audit.data.images.source import listing
from audit.data.sampling import Indices
from implementations.interface import Labels

_TESTED_ONE_IN = 5


def divide(
    digests: NDArray[np.bytes_], splits: Sequence[Labels], names: Sequence[str]
) -> tuple[Indices, Indices]:
    """Training and test positions, by the pixels' `digests`. One split gives up a test set."""
    distinct, contents = np.unique(digests, return_inverse=True)
    if len(distinct) == 1:
        raise BadFileError("all its images decode to the same pixels; check how they were saved")
    labels = np.concatenate(splits)
    if len(splits) == 1:
        test = _stratified_test(contents, labels, names)
    else:
        test = np.arange(len(splits[0]), len(labels))
    train = np.flatnonzero(~np.isin(contents, contents[test]))
    if emptied := [repr(names[label]) for label in np.setdiff1d(labels, labels[train])]:
        raise BadFileError(
            f"every training image of these classes is also a test image: {listing(emptied)}"
        )
    return train, test


def _stratified_test(contents: Indices, labels: Labels, names: Sequence[str]) -> Indices:
    """Those with the lowest digests, so that neither names nor order decide."""
    chosen, too_few = [], []
    for label, name in enumerate(names):
        own = np.flatnonzero(labels == label)
        ranked = own[np.unique(contents[own], return_index=True)[1]]
        chosen.append(ranked[: max(1, len(ranked) // _TESTED_ONE_IN)])
        if len(ranked) < 2:
            too_few.append(repr(name))
    if too_few:
        raise BadFileError(
            "has no test split, and to make one each class needs two different images; "
            f"these have one: {listing(too_few)}"
        )
    return np.sort(np.concatenate(chosen))
