"""Whether earlier seeds differ from later ones, as they would if our set-up drifted."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from audit.analysis.optimism import last_epochs
from audit.analysis.results import ArmResults
from audit.stats.looks import LEAST_PAIRS
from audit.study.settings import Rule
from implementations.randomness import random_stream

PERMUTATIONS = 100_000


@dataclass(frozen=True)
class SeedStep:
    """At the split that sets the earlier seeds furthest apart from the later."""

    first_later_seed: int
    before: float
    after: float
    p_value: float
    """From a permutation test in which each order gets its own best split too."""


def seed_steps(arm: ArmResults, rule: Rule) -> dict[str, SeedStep]:
    """For the selected checkpoint's error, and two measures that no selection touches."""
    sound = arm.sound
    measures = {
        "selected": sound.errors(rule),
        "last-epochs": last_epochs(sound),
        "loss": {seed: t.record.mean_train_loss or 0.0 for seed, t in sound.trials.items()},
    }
    with ThreadPoolExecutor() as threads:  # NumPy shuffles without the GIL.
        steps = zip(measures, threads.map(largest_step, measures.values()), strict=True)
        return {name: step for name, step in steps if step}


def largest_step(by_seed: Mapping[int, float]) -> SeedStep | None:
    """None with few seeds, or equal values."""
    seeds = sorted(by_seed)
    values = np.array([by_seed[seed] for seed in seeds])
    if len(seeds) < LEAST_PAIRS or np.allclose(values, values[0]):
        return None
    gaps = _gaps(values)
    shuffled = random_stream(0, "seed order").permuted(np.tile(values, (PERMUTATIONS, 1)), axis=1)
    # Counts of errors tie often, and rounding must not break a tie.
    as_large = int((_gaps(shuffled).max(axis=1) >= gaps.max() * (1 - 1e-9)).sum())
    split = int(gaps.argmax()) + 1
    means = float(values[:split].mean()), float(values[split:].mean())
    return SeedStep(seeds[split], *means, (as_large + 1) / (PERMUTATIONS + 1))


def _gaps(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each split, a number that rises with its two-sample t statistic."""
    count = values.shape[-1]
    before = np.arange(1, count)
    sums = (values - values.mean(axis=-1, keepdims=True)).cumsum(axis=-1)[..., :-1]
    gaps: NDArray[np.float64] = np.abs(sums) / np.sqrt(before * (count - before))
    return gaps
