"""The estimator behind the paper's Table 5: how nearly a series of capsules lies on a line."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from audit.capsnet.stored import Equivariance, VarianceShares
from implementations.interface import Array

# Capsules are at most 1 long and computed in float32. Less variance than this is rounding.
_LEAST_VARIANCE = 1e-12


def cumulative_shares(series: Array) -> NDArray[np.float64]:
    """From (n, steps, dimension): the share of variance in the first 1, 2, … components.

    A series that does not move has no shares, and is left out.
    """
    centred = series - series.mean(axis=1, keepdims=True, dtype=np.float64)
    covariances = centred.swapaxes(1, 2) @ centred / series.shape[1]
    totals = np.linalg.eigvalsh(covariances)[:, ::-1].clip(min=0).cumsum(axis=1)
    moving = totals[totals[:, -1] > _LEAST_VARIANCE]
    shares: NDArray[np.float64] = moving / moving[:, -1:]
    return shares


def summarise_shares(shares: NDArray[np.float64]) -> VarianceShares:
    """The mean over the rows of `cumulative_shares`, of which there must be at least one."""
    curve = shares.mean(axis=0)
    return VarianceShares(
        series=len(shares),
        first=curve[0],
        deviation=shares[:, 0].std(ddof=1) if len(shares) > 1 else None,
        cumulative=tuple(curve),
    )


def by_training(probes: Sequence[Equivariance]) -> list[list[Equivariance]]:
    """Together, those that differ only in the seed of their weights, and so in its best step."""
    groups: dict[object, list[Equivariance]] = {}
    for probe in sorted(
        probes, key=lambda p: p.subject.weights.trial.seed if p.subject.weights.trial else 0
    ):
        subject, trial = probe.subject, probe.subject.weights.trial
        source = trial.with_seed(0).id if trial else subject.weights.sha256
        method = (probe.interpolation, probe.border, subject.examples, *subject.switched.items())
        groups.setdefault((source, subject.data, method), []).append(probe)
    return list(groups.values())
