"""Sets of seeds, as they are printed."""

from collections.abc import Collection, Iterable
from itertools import groupby


def stretches(seeds: Iterable[int]) -> list[tuple[int, ...]]:
    """Of consecutive seeds, from the lowest."""
    groups = groupby(enumerate(sorted(seeds)), lambda pair: pair[1] - pair[0])
    return [tuple(seed for _, seed in pairs) for _, pairs in groups]


def seed_ranges(seeds: Iterable[int]) -> str:
    return ", ".join(f"{run[0]}–{run[-1]}" if run[1:] else str(run[0]) for run in stretches(seeds))


def named_seeds(seeds: Collection[int]) -> str:
    return f"{'seed' if len(seeds) == 1 else 'seeds'} {seed_ranges(seeds)}"
