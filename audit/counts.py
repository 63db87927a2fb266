"""A number with its noun, as it stands in a sentence."""


def counted(amount: float, noun: str, plural: str = "") -> str:
    """`plural` is for a noun that does not just add an s."""
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"
