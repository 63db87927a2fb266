"""What picking the best of several is worth, on plain values of which the lowest is best."""

from collections.abc import Sequence

import numpy as np

LAST_EPOCHS = 10


def expected_best(values: Sequence[float], among: int) -> float:
    """The mean of the lowest, over every way to draw so many without replacement."""
    ranked, count = np.sort(values), len(values)
    # The chance that none of the lowest 1, 2, … is drawn.
    left = count - np.arange(count)
    missed = np.cumprod(np.clip((left - among) / left, 0, None))
    return float(ranked @ -np.diff(missed, prepend=1))


def rising_counts(most: int) -> list[int]:
    """1, 2, 5, 10 and so on, and then `most`."""
    counts = (digit * 10**power for power in range(len(str(most))) for digit in (1, 2, 5))
    return [*(count for count in counts if count < most), most]
