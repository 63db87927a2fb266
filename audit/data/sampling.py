"""Which examples are used, and in what order."""

import numpy as np
from numpy.typing import NDArray

from audit.data.interface import DataIdentity, DataSettings
from implementations.randomness import random_stream

Indices = NDArray[np.int64]

HELD_OUT_PER_CLASS = 500


def fixed_stream(*name: str | int) -> np.random.Generator:
    """Draws that belong to the data set, and are the same for every seed and arm."""
    return random_stream(0, "fixed", *name)


def scored_sample(examples: Indices, limit: int | None, name: str) -> Indices:
    """At most `limit` of the examples, in their order. A larger sample contains a smaller one."""
    return examples[np.sort(fixed_stream(name).permutation(len(examples))[:limit])]


def choose_holdout(labels: Indices, counts: Indices) -> Indices:
    """So many examples of each class, in their order."""
    shuffled = fixed_stream("holdout").permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    classes = np.split(by_class, np.cumsum(np.bincount(labels))[:-1])
    return np.sort(np.concatenate([own[:n] for own, n in zip(classes, counts, strict=True)]))


class TrainingSet:
    """The examples that remain after the holdout and the limit.

    Every draw covers the whole file, and unused examples are dropped afterwards, so that arms
    with and without a holdout see the others in the same order.
    """

    def __init__(self, data: DataIdentity, settings: DataSettings, held_out: Indices) -> None:
        self._used = np.ones(data.train_size, bool)
        self._used[held_out] = not settings.holdout
        ranked = self._shuffled(fixed_stream("train"))
        self._used[ranked[settings.epoch_size(data) :]] = False

    @property
    def examples(self) -> Indices:
        return np.flatnonzero(self._used)

    def order(self, seed: int, epoch: int) -> Indices:
        return self._shuffled(random_stream(seed, "order", epoch))

    def _shuffled(self, stream: np.random.Generator) -> Indices:
        everything = stream.permutation(len(self._used))
        return everything[self._used[everything]]
