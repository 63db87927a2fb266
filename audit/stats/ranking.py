"""From class scores to predictions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def top_classes(scores: NDArray[np.floating[Any]], count: int) -> NDArray[np.int64]:
    """(examples, count), the highest score first. A tie goes to the lower class."""
    # Several times faster than sorting, which matters to thousands of ensembles.
    remaining, rows = scores.copy(), np.arange(len(scores))
    top = np.empty((len(scores), count), np.int64)
    for rank in range(count):
        top[:, rank] = remaining.argmax(axis=1)
        remaining[rows, top[:, rank]] = -np.inf
    return top
