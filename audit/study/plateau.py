"""The plateau rule that the authors' code defines and never uses."""

from collections.abc import Sequence

FACTOR = 0.9
PATIENCE = 4
LEAST_GAIN = 1e-4
LEAST_RATE = 1e-5

# The first epoch sets the mark, PATIENCE more miss it, and the next is the first at a lower rate.
FIRST_ACTIVE_EPOCH = PATIENCE + 2


def plateau_rate(rate: float, accuracies: Sequence[float]) -> float:
    """The scheduled `rate`, lowered for each plateau in the past epochs' validation accuracy."""
    best, waited, factor = -1.0, 0, 1.0
    for accuracy in accuracies:
        if accuracy > best + LEAST_GAIN:
            best, waited = accuracy, 0
        elif (waited := waited + 1) == PATIENCE:
            factor, waited = factor * FACTOR, 0
    return max(rate * factor, min(rate, LEAST_RATE))
