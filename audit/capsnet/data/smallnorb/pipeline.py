"""smallNORB's settings, training batches and test views."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from audit.capsnet.data.smallnorb.resized import (
    CAMERAS,
    SCALE,
    SIDE,
    CameraStatistics,
    Resized,
    open_resized,
)
from audit.capsnet.data.smallnorb.source import SmallNorbFiles
from audit.data.batching import BLOCK_IMAGES, ChunkedView, crop, cut_batches, single_objects
from audit.data.interface import DataIdentity, DataSettings, View
from audit.data.sampling import Indices, TrainingSet, fixed_stream, scored_sample
from implementations.interface import Array, Batch, Labels
from implementations.randomness import random_stream
from implementations.user_code import UserCode

PATCH = 48
_CORNERS = SIDE - PATCH + 1
_SMALLEST_DEVIATION = 1e-3  # of a grey level; a blank image then becomes 0, not NaN

Images = NDArray[np.float32]


class SmallNorbSettings(DataSettings):
    holdout_needs: ClassVar[str] = "training examples both of toy 9 and of other toys"

    standardisation: Literal["per-split", "per-image", "training-split"] = "per-split"
    augmentation: Literal["code", "crop"] | UserCode = "code"
    """A user's function is applied after the random crop, in place of the relighting."""
    shuffle: Literal["once", "every-epoch"] = "once"
    test_patches: Annotated[int, Field(ge=1, le=1_000)] = 1
    """Above 1, adds the view "patches", with this many random crops of each test example."""

    def acting(self, data: DataIdentity, epochs: int) -> Self:
        settings = super().acting(data, epochs)
        return settings.model_copy(update={"shuffle": "once"}) if epochs <= 1 else settings

    def with_small_extra_views(self) -> Self:
        return self.model_copy(update={"test_patches": 1})

    def view_sizes(self, data: DataIdentity) -> dict[str, int]:
        sizes = super().view_sizes(data)
        if self.test_patches > 1:
            sizes["patches"] = sizes["test"] * self.test_patches
        return sizes


class _Split:
    """Standardised by the given statistics, or without any by each camera image's own."""

    def __init__(
        self, resized: Resized, labels: Labels, statistics: CameraStatistics | None
    ) -> None:
        self._pixels, self.labels, self._statistics = resized.pixels, labels, statistics

    def patches(self, examples: Indices, corners: Indices) -> Images:
        """(n, patches, cameras, 48, 48), from corners (n, patches, 2)."""
        pixels = self._pixels(examples)
        patches = np.stack([crop(pixels, corner, PATCH) for corner in corners.swapaxes(0, 1)], 1)
        mean, deviation = self._moments(pixels)[:, :, None, :, None, None]
        patches -= mean.astype(np.float32)
        patches /= np.maximum(deviation, SCALE * _SMALLEST_DEVIATION).astype(np.float32)
        return patches

    def view(self, examples: Indices, corners: NDArray[np.integer] | None = None) -> View:
        """Centre crops, unless `corners` (examples in the split, patches, 2) says otherwise."""
        if corners is None:
            corners = np.full((len(self.labels), 1, 2), _CORNERS // 2)

        def render(positions: Indices) -> tuple[Array, Labels]:
            chosen = examples[positions]
            images = np.empty((len(chosen), corners.shape[1], PATCH, PATCH, CAMERAS), np.float32)
            # A block at a time, or the copies along the way would set a worker's peak size.
            for start in range(0, len(chosen), BLOCK_IMAGES):
                block = chosen[start : start + BLOCK_IMAGES]
                patches = self.patches(block, corners[block].astype(np.int64))
                images[start : start + BLOCK_IMAGES] = _channels_last(patches)
            return images, self.labels[chosen, None]

        return ChunkedView(len(examples), render, patches=corners.shape[1])

    def _moments(self, pixels: NDArray[np.uint16]) -> NDArray[np.float64]:
        """Means and standard deviations (2, n or 1, cameras), in the units of `pixels`."""
        if self._statistics is None:
            return np.array([pixels.mean(axis=(2, 3)), pixels.std(axis=(2, 3))])
        return np.array([[self._statistics.mean], [self._statistics.deviation]], np.float64) * SCALE


class SmallNorbPipeline:
    def __init__(self, source: SmallNorbFiles, settings: SmallNorbSettings) -> None:
        self._settings = settings
        self._training_set = TrainingSet(source.identity, settings, source.held_out)
        train, test = open_resized(source.train), open_resized(source.test)
        train_statistics, test_statistics = {
            "per-split": (train.statistics, test.statistics),
            "training-split": (train.statistics, train.statistics),
            "per-image": (None, None),
        }[settings.standardisation]
        self._train = _Split(train, source.train.labels, train_statistics)
        self.views = _test_views(_Split(test, source.test.labels, test_statistics), settings)
        if settings.holdout:
            held = scored_sample(source.held_out, settings.validation_examples, "validation")
            self.views["validation"] = self._train.view(held)

    def training_view(self) -> View:
        return self._train.view(self._training_set.examples)

    def batches(self, seed: int, epoch: int, batch_size: int, first: int = 0) -> Iterator[Batch]:
        size = len(self._train.labels)
        corners = random_stream(seed, "crop", epoch).integers(_CORNERS, size=(size, 1, 2))
        offsets = random_stream(seed, "brightness", epoch).uniform(-2, 2, size)
        factors = random_stream(seed, "contrast", epoch).uniform(0.5, 1.5, size)

        def render(examples: Indices) -> Batch:
            images = self._train.patches(examples, corners[examples])[:, 0]
            if self._settings.augmentation == "code":
                _relight(images, offsets[examples], factors[examples])
            return single_objects(_channels_last(images), self._train.labels[examples])

        shuffled_in = epoch if self._settings.shuffle == "every-epoch" else 0
        return cut_batches(self._training_set.order(seed, shuffled_in), render, batch_size, first)


def _test_views(test: _Split, settings: SmallNorbSettings) -> dict[str, View]:
    size = len(test.labels)
    tested = scored_sample(np.arange(size), settings.test_examples, "test")
    views = {"test": test.view(tested)}
    if settings.test_patches > 1:
        # Patch by patch, so that more patches add to the same first ones.
        shape = (settings.test_patches, size, 2)
        corners = fixed_stream("patches").integers(_CORNERS, size=shape, dtype=np.uint8)
        views["patches"] = test.view(tested, corners.swapaxes(0, 1))
    return views


def _relight(images: Images, offsets: NDArray[np.float64], factors: NDArray[np.float64]) -> None:
    """In place: add the brightness offset, and scale the contrast about each camera's mean."""
    means = images.mean(axis=(2, 3), keepdims=True)
    images -= means
    images *= factors.astype(np.float32)[:, None, None, None]
    images += means + offsets.astype(np.float32)[:, None, None, None]


def _channels_last(images: Images) -> Images:
    return np.stack([images[..., 0, :, :], images[..., 1, :, :]], axis=-1)
