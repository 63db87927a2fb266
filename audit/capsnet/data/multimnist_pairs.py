"""Choosing MultiMNIST's pairs of digits, and drawing them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from audit.counts import counted
from audit.data.mnist.formats import CLASSES, SIDE
from audit.data.sampling import Indices, fixed_stream
from audit.data.single_images import Split
from audit.data.streams import crop
from audit.errors import InputError
from implementations.interface import Batch, Labels
from implementations.randomness import random_stream

CANVAS = 36
_PIXEL_SCALE = np.float32(255)

Uniform = NDArray[np.float64]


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
    targets /= _PIXEL_SCALE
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
