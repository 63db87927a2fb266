"""MultiMNIST: two overlaid digits an image, generated from MNIST as they are needed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt

from audit.capsnet.data.multimnist_pairs import Pool, ScoredPairs, draw_pairs, training_pairs
from audit.data.interface import DataIdentity, Dataset, Pipeline, View
from audit.data.mnist.source import DigitSettings, digit_paths, identify_digits, load_digits
from audit.data.names import Names
from audit.data.sampling import Indices, scored_sample
from audit.data.single_images import LabelledImages, Split
from audit.data.streams import ChunkedView, cut_batches
from implementations.interface import Array, Batch, Labels

PAIRS_PER_DIGIT = 10
PAPER_PARTNERS = 1_000
# The code's range and the paper's. Shift changes the test set too, so every arm is scored on both.
_SHIFT_VIEWS = {"shift-6": 6, "shift-4": 4}


class MultiMnistSettings(DigitSettings):
    pairs: Literal["any", "different-classes"] = "any"
    shift: Annotated[int, Field(ge=0, le=16)] = 6
    """Any further, and the middle of a digit could leave the canvas."""
    partners: PositiveInt = 1
    """Pairs for each test digit in the views "shift-6" and "shift-4"."""

    def held_out(self, data: DataIdentity) -> int:
        return super().held_out(data) // PAIRS_PER_DIGIT

    def training_view_size(self, data: DataIdentity) -> int:
        return min(self.epoch_size(data), self._unlimited_epoch_size(data) // PAIRS_PER_DIGIT)

    def whole_test(self, data: DataIdentity) -> bool:
        return super().whole_test(data) and self.partners >= PAPER_PARTNERS

    def with_small_extra_views(self) -> Self:
        return self.model_copy(update={"partners": 1})

    def view_sizes(self, data: DataIdentity) -> dict[str, int]:
        sizes = super().view_sizes(data)
        for name, shift in _SHIFT_VIEWS.items():
            sizes[name] = 0 if self.repeats_test(shift) else sizes["test"] * self.partners
        return sizes

    def repeats_test(self, shift: int) -> bool:
        """Whether the extra view at this shift is the view "test" again."""
        return self.partners == 1 and shift == self.shift


class MultiMnist(Dataset[MultiMnistSettings]):
    name = "multimnist"
    official = Names("MultiMNIST", tuple("0123456789"))
    settings_type = MultiMnistSettings

    def identify(self, directory: Path | None) -> DataIdentity:
        source = identify_digits(directory)
        return source.model_copy(
            update={
                "name": self.name,
                "title": self.title if source.canonical else f"pairs from {source.title}",
                "train_size": source.train_size * PAIRS_PER_DIGIT,
                "train_size_with_holdout": source.train_size_with_holdout * PAIRS_PER_DIGIT,
            }
        )

    def files(self, directory: Path | None) -> tuple[Path, ...]:
        return digit_paths(directory)

    def pipeline(self, directory: Path | None, settings: MultiMnistSettings) -> Pipeline:
        epoch_size = settings.epoch_size(self.identify(directory))
        return _MultiMnistPipeline(load_digits(directory), settings, epoch_size)


class _MultiMnistPipeline:
    def __init__(
        self, digits: LabelledImages, settings: MultiMnistSettings, epoch_size: int
    ) -> None:
        self._train, self._settings, self._epoch_size = digits.train, settings, epoch_size
        members = np.arange(len(digits.train.labels))
        self.views = _test_views(digits.test, settings)
        if settings.holdout:
            members = np.delete(members, digits.held_out)
            self.views["validation"] = _validation_view(digits, settings)
        self._members, self._pool = members, Pool(digits.train.labels, members)
        self._pool.require_partners(1, "training")

    def training_view(self) -> View:
        """Training pairs are drawn anew each epoch, so this is one fixed pair for each digit."""
        digits = scored_sample(self._members, self._epoch_size, "training")
        pairs = ScoredPairs(self._pool, digits, 1, "training")
        return _view(self._train, pairs, self._settings.shift)

    def batches(self, seed: int, epoch: int, batch_size: int, first: int = 0) -> Iterator[Batch]:
        distinct_classes = self._settings.pairs == "different-classes"
        pairs = training_pairs(self._pool, self._epoch_size, distinct_classes, seed, epoch)

        def render(positions: Indices) -> Batch:
            return draw_pairs(self._train, pairs.take(positions), self._settings.shift)

        return cut_batches(np.arange(self._epoch_size), render, batch_size, first)


def _test_views(test: Split, settings: MultiMnistSettings) -> dict[str, View]:
    everything = np.arange(len(test.labels))
    pool = Pool(test.labels, everything)
    tested = scored_sample(everything, settings.test_examples, "test")
    views = {"test": _view(test, ScoredPairs(pool, tested, 1, "test"), settings.shift)}
    pairs = ScoredPairs(pool, tested, settings.partners, "test")
    for name, shift in _SHIFT_VIEWS.items():
        views[name] = views["test"] if settings.repeats_test(shift) else _view(test, pairs, shift)
    return views


def _validation_view(digits: LabelledImages, settings: MultiMnistSettings) -> View:
    held = scored_sample(digits.held_out, settings.validation_examples, "validation")
    pairs = ScoredPairs(Pool(digits.train.labels, digits.held_out), held, 1, "validation")
    return _view(digits.train, pairs, settings.shift)


def _view(split: Split, pairs: ScoredPairs, shift: int) -> View:
    def render(positions: Indices) -> tuple[Array, Labels]:
        batch = draw_pairs(split, pairs.take(positions), shift)
        return batch.images[:, None], batch.labels

    return ChunkedView(len(pairs), render)
