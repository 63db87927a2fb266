"""Feeds batches to a network: one at a time, or many where a step is too short to wait for."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from implementations.interface import Batch, ManyStepsNetwork, Network

# A few tenths of a second on a crowded GPU, so that a trial still stops at once when asked.
_IMAGES_AT_ONCE = 1024


def train_on(network: Network, batches: Iterable[Batch], rate: float) -> Iterator[list[float]]:
    """Yields the losses of the steps taken since it last did."""
    if not isinstance(network, ManyStepsNetwork):
        yield from ([network.train_step(batch, rate)] for batch in batches)
        return
    stacks = _stacked(batches)
    # The next images are augmented while the GPU trains on these.
    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(next, stacks, None)
        while stack := coming.result():
            coming = ahead.submit(next, stacks, None)
            yield network.train_steps(stack, rate)


def _stacked(batches: Iterable[Batch]) -> Iterator[Batch]:
    for size, alike in itertools.groupby(batches, lambda batch: len(batch.images)):
        while some := list(itertools.islice(alike, max(1, _IMAGES_AT_ONCE // size))):
            yield Batch(
                np.stack([batch.images for batch in some]),
                np.stack([batch.labels for batch in some]),
                np.stack([batch.targets for batch in some]),
            )
