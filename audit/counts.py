"""A number with its noun, and a long list cut short, as they stand in a sentence."""

from collections.abc import Sequence


def counted(amount: float, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def first_few(names: Sequence[str], most: int, separator: str = ", ") -> str:
    more = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return separator.join([*names[:most], *more])
