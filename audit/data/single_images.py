"""The authors' MNIST pipeline, for any square images that show one object each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from audit import registry
from audit.data.batching import BLOCK_IMAGES, CHUNK_IMAGES, ChunkedView, cut_batches, single_objects
from audit.data.interface import DataIdentity, DataSettings, View
from audit.data.sampling import Indices, TrainingSet, scored_sample
from implementations.interface import Array, Batch, Labels
from implementations.user_code import UserCode

_MNIST_PIXELS = 28 * 28


@dataclass(frozen=True)
class Split:
    images: NDArray[np.uint8]
    """(examples, side, side), and for colour a last axis of channels."""
    labels: Labels

    def __post_init__(self) -> None:
        # Every pipeline in the process shares them.
        self.images.flags.writeable = self.labels.flags.writeable = False


@dataclass(frozen=True)
class LabelledImages:
    train: Split
    test: Split
    held_out: Indices
    """The training images that a holdout sets aside; none if there are too few."""
    identity: DataIdentity


class SingleImageSettings(DataSettings):
    augmentation: Literal["code", "byerly", "none"] | UserCode = "code"
    """A user's function takes the place of ours, and is applied by `AugmentedPipeline`."""
    pixel_scale: PositiveInt = 256


class SingleImagePipeline:
    def __init__(self, data: LabelledImages, settings: SingleImageSettings) -> None:
        self._train = data.train
        self._settings = settings
        # Larger images are rendered fewer at a time, so that memory stays what it is for MNIST.
        self._weight = max(1, data.train.images[0].size // _MNIST_PIXELS)
        self._training_set = TrainingSet(data.identity, settings, data.held_out)
        tested = scored_sample(np.arange(len(data.test.labels)), settings.test_examples, "test")
        self.views = {"test": self._view(data.test, tested)}
        if settings.holdout:
            held = scored_sample(data.held_out, settings.validation_examples, "validation")
            self.views["validation"] = self._view(data.train, held)

    def training_view(self) -> View:
        return self._view(self._train, self._training_set.examples)

    def batches(self, seed: int, epoch: int, batch_size: int, first: int = 0) -> Iterator[Batch]:
        variant = self._settings.augmentation
        augment = None
        if isinstance(variant, str) and variant != "none":
            augment = registry.augmentation()(variant, seed, epoch, len(self._train.labels))

        def render(examples: Indices) -> Batch:
            images = self._scaled(self._train, examples)
            if augment:
                images = augment(images, examples)
            return single_objects(images, self._train.labels[examples])

        order = self._training_set.order(seed, epoch)
        return cut_batches(order, render, batch_size, first, BLOCK_IMAGES // self._weight)

    def _view(self, split: Split, examples: Indices) -> View:
        def render(positions: Indices) -> tuple[Array, Labels]:
            chosen = examples[positions]
            return self._scaled(split, chosen)[:, None], split.labels[chosen, None]

        return ChunkedView(len(examples), render, chunk_images=CHUNK_IMAGES // self._weight)

    def _scaled(self, split: Split, examples: Indices) -> NDArray[np.float32]:
        pixels = split.images[examples].reshape(len(examples), *split.images.shape[1:3], -1)
        return pixels.astype(np.float32) / np.float32(self._settings.pixel_scale)
