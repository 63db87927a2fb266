"""MNIST: one digit an image."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from audit.data.digit_augmentation import Draws, Images, augment
from audit.data.digit_files import Split
from audit.data.digits import (
    Digits,
    DigitSettings,
    digit_paths,
    identify_digits,
    load_digits,
    qmnist_parts,
)
from audit.data.interface import DataIdentity, Dataset, Pipeline, View
from audit.data.sampling import Indices, TrainingSet, scored_sample
from audit.data.streams import ChunkedView, cut_batches, single_objects
from implementations.interface import Array, Batch, Labels


class MnistSettings(DigitSettings):
    augmentation: Literal["code", "byerly", "none"] = "code"
    pixel_scale: PositiveInt = 256


class Mnist(Dataset[MnistSettings]):
    name = "mnist"
    settings_type = MnistSettings

    def identify(self, directory: Path | None) -> DataIdentity:
        return identify_digits(directory)

    def files(self, directory: Path | None) -> tuple[Path, ...]:
        return digit_paths(directory)

    def test_parts(self, directory: Path | None, settings: MnistSettings) -> dict[str, Indices]:
        everything = np.arange(self.identify(directory).test_size)
        tested = scored_sample(everything, settings.test_examples, "test")
        parts = qmnist_parts(directory).items()
        return {title: np.flatnonzero(np.isin(tested, part)) for title, part in parts}

    def pipeline(self, directory: Path | None, settings: MnistSettings) -> Pipeline:
        return _MnistPipeline(load_digits(directory), settings)


class _MnistPipeline:
    def __init__(self, digits: Digits, settings: MnistSettings) -> None:
        self._train = digits.train
        self._settings = settings
        self._training_set = TrainingSet(digits.identity, settings, digits.held_out)
        tested = scored_sample(np.arange(len(digits.test.labels)), settings.test_examples, "test")
        self.views = {"test": self._view(digits.test, tested)}
        if settings.holdout:
            held = scored_sample(digits.held_out, settings.validation_examples, "validation")
            self.views["validation"] = self._view(digits.train, held)

    def training_view(self) -> View:
        return self._view(self._train, self._training_set.examples)

    def batches(self, seed: int, epoch: int, batch_size: int, first: int = 0) -> Iterator[Batch]:
        variant = self._settings.augmentation
        draws = Draws.for_epoch(seed, epoch, len(self._train.labels))

        def render(examples: Indices) -> Batch:
            images = self._scaled(self._train, examples)
            if variant != "none":
                images = augment(images, draws.take(examples), variant)
            return single_objects(images[..., None], self._train.labels[examples])

        return cut_batches(self._training_set.order(seed, epoch), render, batch_size, first)

    def _view(self, split: Split, examples: Indices) -> View:
        def render(positions: Indices) -> tuple[Array, Labels]:
            chosen = examples[positions]
            return self._scaled(split, chosen)[:, None, :, :, None], split.labels[chosen, None]

        return ChunkedView(len(examples), render)

    def _scaled(self, split: Split, examples: Indices) -> Images:
        return split.images[examples].astype(np.float32) / np.float32(self._settings.pixel_scale)
