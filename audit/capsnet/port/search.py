"""The order in which candidates are tried, and when one gives the port's numbers."""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from implementations.interface import Array

T = TypeVar("T")

# Of a tensor's largest value. Each stage starts from the port's own input, so rounding does not
# add up from one to the next.
TOLERANCE = 1e-4
_SEARCHED_VALUES = 20_000_000


def close(ours: Array, theirs: Array) -> bool:
    if ours.shape != theirs.shape or not ours.size:
        return False
    largest = np.abs(theirs).max()
    return bool(0 < largest < np.inf and np.abs(ours - theirs).max() <= TOLERANCE * largest)


def among(ours: Array, values: Iterable[Array]) -> bool:
    """Whether one of the values holds the same numbers, in whatever layout."""
    ordered = np.sort(ours, axis=None)
    return any(close(ordered, np.sort(v, axis=None)) for v in values if v.size == ours.size)


def same_numbers(ours: Array, pieces: Iterable[Array]) -> bool:
    """Whether the pieces hold these numbers and no others, however often each."""
    a, b = np.unique(ours), np.unique(np.concatenate([piece.ravel() for piece in pieces]))

    def nearest(values: Array, ordered: Array) -> Array:
        found: Array = ordered[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)]
        return found

    return close(a, nearest(a, b)) and close(b, nearest(b, a))


def by_departures(*options: Iterable[Any]) -> list[tuple[Any, ...]]:
    """Every combination, those that keep the most first options first."""
    lists = [list(dict.fromkeys(option)) for option in options]
    firsts = [values[0] for values in lists]
    return sorted(itertools.product(*lists), key=lambda c: sum(map(operator.ne, c, firsts)))


def affordable(candidates: Sequence[T], size: int) -> Sequence[T]:
    """All of them at the authors' sizes; for a much larger network, the likeliest."""
    return candidates[: max(_SEARCHED_VALUES // size, 1)]
