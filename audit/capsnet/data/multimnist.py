"""MultiMNIST: two overlaid digits an image, generated from MNIST as they are needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveInt

from audit.counts import counted
from audit.data.batching import ChunkedView, crop, cut_batches
from audit.data.interface import DataIdentity, Dataset, Pipeline, View
from audit.data.mnist.formats import CLASSES, SIDE
from audit.data.mnist.source import DigitSettings, digit_paths, identify_digits, load_digits
from audit.data.names import Names
from audit.data.sampling import Indices, fixed_stream, scored_sample
from audit.data.single_images import LabelledImages, Split
from audit.errors import InputError
from implementations.interface import Array, Batch, Labels
from implementations.randomness import random_stream
from implementations.user_code import UserCode

Uniform = NDArray[np.float64]

CANVAS = 36
PIXEL_SCALE = np.float32(255)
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
    augmentation: Literal["none"] | UserCode = Field("none", exclude_if=lambda v: v == "none")
    """Applied to the overlaid image. The authors' code has none but the shifts."""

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


def _view(split: Split, pairs: "ScoredPairs", shift: int) -> View:
    def render(positions: Indices) -> tuple[Array, Labels]:
        batch = draw_pairs(split, pairs.take(positions), shift)
        return batch.images[:, None], batch.labels

    return ChunkedView(len(pairs), render)


@dataclass(frozen=True)
class Pairs:
    digits: Indices
    """(pairs, 2): places in a split."""
    moves: Uniform
    """(pairs, 2, 2): each digit's row and column draw, so that one draw serves any shift."""

    def take(self, positions: Indices) -> "Pairs":
        return Pairs(self.digits[positions], self.moves[positions])


def draw_pairs(split: Split, pairs: Pairs, shift: int) -> Batch:
    """Each digit moved by up to `shift` pixels each way, and each pair overlaid."""
    border = (CANVAS - SIDE) // 2 + shift
    digits = np.pad(split.images[pairs.digits.ravel()], ((0, 0), (border,) * 2, (border,) * 2))
    corners = _pick(pairs.moves.reshape(-1, 2), 2 * shift + 1)
    targets = crop(digits, corners, CANVAS).reshape(-1, 2, CANVAS, CANVAS, 1)
    targets /= PIXEL_SCALE
    images = np.minimum(targets[:, 0] + targets[:, 1], 1)
    return Batch(images, split.labels[pairs.digits], targets)


class Pool:
    """Digits to pair, sorted by class, so that one draw finds a partner of another class."""

    def __init__(self, labels: Labels, members: Indices) -> None:
        self.labels = labels
        self.members = members[np.argsort(labels[members], kind="stable")]
        self._counts = np.bincount(labels[members], minlength=CLASSES)
        self._starts = np.cumsum(self._counts) - self._counts

    def require_partners(self, partners: int, split: str) -> None:
        if partners > (fewest := len(self.members) - self._counts.max()):
            raise InputError(
                f"MultiMNIST needs {counted(partners, 'partner')} of other classes "
                f"for each {split} digit, but in this data some have only {fewest:,}"
            )

    def count_others(self, digits: Indices) -> Indices:
        """How many members are of another class than each of the digits."""
        return len(self.members) - self._counts[self.labels[digits]]

    def other(self, digits: Indices, ranks: Indices) -> Indices:
        """For each digit, the member of that rank among those of other classes."""
        labels = self.labels[digits]
        places: Indices = ranks + (ranks >= self._starts[labels]) * self._counts[labels]
        return self.members[places]


def training_pairs(pool: Pool, count: int, distinct_classes: bool, seed: int, epoch: int) -> Pairs:
    """Random pairs of different digits.

    Pairs are drawn from the whole file, and a digit that the settings forbid is then replaced,
    so that every other pair is the same in all arms.
    """

    def uniform(name: str, *shape: int) -> Uniform:
        return random_stream(seed, name, epoch).random((count, *shape))

    places = np.full(len(pool.labels), -1)
    places[pool.members] = np.arange(size := len(pool.members))
    chosen = places[_pick(uniform("order", 2), len(places))]
    if (held_out := chosen < 0).any():
        chosen[held_out] = _pick(uniform("held-out digit", 2)[held_out], size)
    twice = chosen[:, 0] == chosen[:, 1]
    chosen[twice, 1] += 1 + _pick(uniform("same digit")[twice], size - 1)
    digits = pool.members[chosen % size]
    if distinct_classes:
        clash = pool.labels[digits[:, 0]] == pool.labels[digits[:, 1]]
        kept = digits[clash, 0]
        ranks = _pick(uniform("same class")[clash], pool.count_others(kept))
        digits[clash, 1] = pool.other(kept, ranks)
    return Pairs(digits, uniform("shift", 2, 2))


class ScoredPairs:
    """Each of `digits`, at one shift, with each of its distinct partners of other classes.

    A digit's partners depend on that digit alone, and its first is the same for any number.
    """

    def __init__(self, pool: Pool, digits: Indices, partners: int, name: str) -> None:
        pool.require_partners(partners, name)
        self._pool, self._digits, self._partners, self._name = pool, digits, partners, name
        size = len(pool.labels)
        self._others = pool.count_others(digits)
        self._first_ranks = _pick(fixed_stream(name, "partner").random(size)[digits], self._others)
        self._first_moves = fixed_stream(name, "shift").random((size, 2, 2))[digits]

    def __len__(self) -> int:
        return len(self._digits) * self._partners

    def take(self, positions: Indices) -> Pairs:
        owners, turns = np.divmod(positions, self._partners)
        ranks, moves = self._first_ranks[owners], self._first_moves[owners]
        for owner in np.unique(owners[turns > 0]):
            later = (owners == owner) & (turns > 0)
            later_ranks, later_moves = self._later_partners(owner)
            ranks[later] = later_ranks[turns[later] - 1]
            moves[later, 1] = later_moves[turns[later] - 1]
        digits = self._digits[owners]
        return Pairs(np.stack([digits, self._pool.other(digits, ranks)], axis=1), moves)

    def _later_partners(self, owner: int) -> tuple[Indices, Uniform]:
        stream = fixed_stream(self._name, "later partners", int(self._digits[owner]))
        ranks = stream.choice(self._others[owner] - 1, self._partners - 1, replace=False)
        return ranks + (ranks >= self._first_ranks[owner]), stream.random((len(ranks), 2))


def _pick(uniform: Uniform, choices: int | Indices) -> Indices:
    """Whole numbers from 0 to `choices` − 1."""
    return (uniform * choices).astype(np.int64)
