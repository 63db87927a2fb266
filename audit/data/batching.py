"""Cutting examples into training batches and scoring chunks, rendered only when asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from audit.data.sampling import Indices
from implementations.interface import Array, Batch, Labels

CHUNK_IMAGES = 1_000
# Enough to hide the cost of NumPy's calls, and few enough to stay in the processor's cache.
BLOCK_IMAGES = 128


@dataclass(frozen=True)
class ChunkedView:
    """A `View` over a function that renders the examples at given positions."""

    examples: int
    render: Callable[[Indices], tuple[Array, Labels]]
    patches: int = 1
    chunk_images: int = CHUNK_IMAGES

    @property
    def chunks(self) -> int:
        return len(self._starts)

    def chunk(self, index: int) -> tuple[Array, Labels]:
        start = self._starts[index]
        return self.render(np.arange(start, min(start + self._starts.step, self.examples)))

    @property
    def _starts(self) -> range:
        return range(0, self.examples, max(1, self.chunk_images // self.patches))


def cut_batches(
    order: Indices,
    render: Callable[[Indices], Batch],
    batch_size: int,
    first: int,
    block_images: int = BLOCK_IMAGES,
) -> Iterator[Batch]:
    """Batches of the examples in `order`, from batch number `first` on."""
    block_size = max(1, block_images // batch_size) * batch_size
    begin = first * batch_size
    # Blocks start at the same places whatever `first` is, so resuming cannot change a bit.
    for start in range(begin - begin % block_size, len(order), block_size):
        block = render(order[start : start + block_size])
        for offset in range(max(0, begin - start), len(block.labels), batch_size):
            part = slice(offset, offset + batch_size)
            yield Batch(block.images[part], block.labels[part], block.targets[part])


def single_objects(images: Array, labels: Labels) -> Batch:
    """A batch whose images each show one object, and so are their own decoder targets."""
    return Batch(images, labels[:, None], images[:, None])


def crop(images: NDArray[np.generic], corners: Indices, side: int) -> NDArray[np.float32]:
    """Squares (n, ..., side, side) from images (n, ..., height, width), at (row, column) each."""
    windows = sliding_window_view(images, (side, side), axis=(-2, -1))
    squares = windows[np.arange(len(images)), ..., corners[:, 0], corners[:, 1], :, :]
    return squares.astype(np.float32, order="C", copy=False)
