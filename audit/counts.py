"""A number with its noun, as it stands in a sentence."""


def counted(amount: float, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
