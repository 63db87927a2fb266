"""Seeded splits and draws. Each depends on its sizes alone, so a report can be rebuilt."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from implementations.randomness import random_stream

SPLITS = 100
DRAWS = 200

Indices = NDArray[np.int64]


@lru_cache(maxsize=4)
def halves(examples: int) -> NDArray[np.bool_]:
    """(examples, SPLITS): whether an example is in the first half of each split."""
    first = np.tile(np.arange(examples) < examples // 2, (SPLITS, 1))
    return np.ascontiguousarray(random_stream(0, "halves").permuted(first, axis=1).T)


def split_half_errors(wrong: Sequence[Sequence[int]], examples: int) -> float:
    """Choose a candidate on half of the examples and count its errors on the others, both ways.

    `wrong` holds each candidate's errors as positions. The earliest candidate wins ties.
    The result is a count for the whole set, averaged over the splits.
    """
    membership = halves(examples)
    first = np.stack([membership[np.array(errors, np.int64)].sum(axis=0) for errors in wrong])
    second = np.array([len(errors) for errors in wrong])[:, None] - first
    splits = np.arange(SPLITS)
    scored = second[first.argmin(axis=0), splits] + first[second.argmin(axis=0), splits]
    return float(scored.mean())


def subsets(population: int, size: int) -> Iterator[Indices]:
    stream = random_stream(0, "subsets")
    return (stream.permutation(population)[:size] for _ in range(DRAWS))


def bootstrap_samples(population: int) -> Iterator[Indices]:
    stream = random_stream(0, "bootstrap")
    return (stream.integers(population, size=population) for _ in range(DRAWS))
