"""Least squares on the factors of a two-level design, and what such a design can detect."""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np

from audit.stats.designs import Row
from audit.stats.estimators import ALPHA, Fitted, detectable_shift, snapped


def main_effects(rows: Sequence[Row], outcomes: Sequence[float]) -> list[Fitted] | None:
    """For each factor, what switching it adds. None if the rows cannot tell the factors apart,
    or leave nothing for the error."""
    model = np.array([(1, *row) for row in rows], np.float64)
    if not rows or (freedom := len(rows) - model.shape[1]) < 1:
        return None
    coefficients, squares, rank, _ = np.linalg.lstsq(model, np.array(outcomes))
    if rank < model.shape[1]:
        return None
    deviation = snapped(math.sqrt(squares[0] / freedom))
    scales = np.sqrt(np.diag(np.linalg.inv(model.T @ model)))
    return [
        Fitted(len(rows), snapped(float(mean)), deviation * float(scale), deviation, freedom)
        for mean, scale in zip(coefficients[1:], scales[1:], strict=True)
    ]


def detectable_in_design(factors: int, trials: int) -> float:
    """The smallest detectable effect, in deviations of one trial."""
    return detectable_shift(trials - factors - 1, ALPHA / factors) * 2 / math.sqrt(trials)


def pairs_to_detect(effect: float, factors: int) -> int:
    """The seeds that each arm needs one at a time, if pairing gains nothing. In deviations."""
    return next(
        pairs
        for pairs in count(2)
        if detectable_shift(pairs - 1, ALPHA / factors) * math.sqrt(2 / pairs) <= effect
    )
