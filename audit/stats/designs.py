"""The rows of two-level designs. Stored and registered studies rest on them: never change one."""

from collections.abc import Sequence

Row = tuple[bool, ...]
"""For each factor, whether it is switched."""

MOST_FACTORS = 23

# The first rows of Plackett and Burman's cyclic designs (Biometrika 33, 1946), by their runs.
_GENERATORS = {
    4: "++-",
    8: "+++-+--",
    12: "++-+++---+-",
    16: "++++-+-++--+---",
    20: "++--++++-+-+----++-",
    24: "+++++-+-++--++--+-+----",
}


def mirrored_runs(factors: int) -> list[int]:
    """From the fewest. Four runs do not count, as they leave one degree of freedom at most."""
    return [2 * runs for runs in _GENERATORS if runs >= factors]


def possible_runs(factors: int) -> list[int]:
    """Those that leave something over for an estimate of the error."""
    return sorted({*mirrored_runs(factors), *(runs for runs in _GENERATORS if runs > factors + 1)})


def design_rows(factors: int, runs: int) -> list[Row]:
    """The first switches nothing. Where the runs allow it, the second half mirrors the first."""
    if runs not in mirrored_runs(factors):
        return _plackett_burman(factors, runs)
    half = _plackett_burman(factors, runs // 2)
    return [*half, *map(_mirror, half)]


def is_mirrored(rows: Sequence[Row]) -> bool:
    """If so, no interaction of two factors biases a main effect."""
    return sorted(rows) == sorted(map(_mirror, rows))


def _mirror(row: Row) -> Row:
    return tuple(not switched for switched in row)


def _plackett_burman(factors: int, runs: int) -> list[Row]:
    """A last column that switches nothing takes one more factor, once it is mirrored."""
    first = _GENERATORS[runs]
    signs = ["-" * len(first), *(first[-n:] + first[:-n] for n in range(len(first)))]
    return [tuple(sign == "+" for sign in f"{row}-"[:factors]) for row in signs]
