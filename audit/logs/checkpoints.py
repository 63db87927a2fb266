"""Puts one run's scores in the order of training, with one to a checkpoint."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from audit.counts import counted
from audit.data.files import BadFileError
from audit.logs.columns import EPOCHS, last_part
from audit.logs.numbers import Values
from audit.logs.tables import Table

Rows = NDArray[np.intp]

_MOST_NAMED = 10


class Series(NamedTuple):
    positions: Values
    values: Values
    notes: list[str]


def clock_of(
    clocks: Mapping[str, Values], rows: Rows, tested: Rows, size: int
) -> tuple[str, Values]:
    """Epochs, unless one is scored again at a later step. Else steps, or the rows' order."""
    whole = [(last_part(name), own) for name, own in clocks.items() if np.isfinite(own[rows]).all()]
    if not whole:
        return "row", np.arange(1.0, size + 1)
    name, clock = whole[0]
    if name in EPOCHS and (finer := next((own for own in whole if own[0] not in EPOCHS), None)):
        epochs, steps = np.diff(clock[tested]), np.diff(finer[1][tested])
        if (steps[epochs == 0] > 0).any():
            counts_anew = (epochs > 0).any() and (steps[epochs > 0] <= 0).all()
            within = finer[1] / (finer[1][rows].max() + 1)
            name, clock = (name, clock + within) if counts_anew else finer
    return name.strip("_").removesuffix("s").replace("_", " "), clock


def left_empty(clock: Values, rows: Rows, tested: Rows) -> Rows:
    """The rows with which training went on, after every row until then had a score."""
    if len(tested) < 2 or rows[len(tested) - 1] != tested[-1]:
        return rows[:0]
    later = rows[len(tested) :]
    return np.compress(clock[later] > clock[tested].max(), later)


def series_of(table: Table, clock: Values, values: Values, rows: Rows, counter: str) -> Series:
    """Where a run goes back, what it did later replaces what it had done from there on."""
    rows, notes = rows[~np.isnan(values[rows])], []
    again = (np.diff(clock[rows]) == 0) & (values[rows][1:] == values[rows][:-1])
    rows = np.delete(rows, np.flatnonzero(again) + 1)
    if (
        len(rows) > 2
        and clock[rows[-1]] == clock[rows[-2]]
        and values[rows[-1]] in values[rows[:-2]]
    ):
        rows = rows[:-1]
        notes.append("it ends by scoring an earlier checkpoint again, and that score is left out")
    if _only_reordered(clock[rows]):
        rows = rows[np.argsort(clock[rows])]
    positions = clock[rows]
    if len(starts := np.flatnonzero((positions[1:] <= positions[:1]) & (np.diff(positions) <= 0))):
        raise BadFileError(_several_runs(table, np.split(rows, starts + 1), counter))
    lowest_later = np.minimum.accumulate(np.append(positions, np.inf)[::-1])[::-1][1:]
    kept = rows[positions < lowest_later]
    if replaced := len(rows) - len(kept):
        repeats = counted(replaced, "checkpoint")
        notes.append(f"it was resumed, and {repeats} of the abandoned stretch are left out")
    return Series(clock[kept], values[kept], notes)


def _only_reordered(positions: Values) -> bool:
    """As by sorting on another column. A resumed run goes back seldom, and repeats its epochs."""
    gaps, falls = np.diff(np.sort(positions)), np.count_nonzero(np.diff(positions) < 0)
    if not falls or not gaps.all():
        return False
    texts = [f"{position:.15g}" for position in positions]
    if (gaps == 1).all() or texts == sorted(texts):
        return True
    return bool(falls > 1 and ((gaps == gaps[0]).all() or falls > len(positions) / 5))


def _several_runs(table: Table, parts: list[Rows], counter: str) -> str:
    problem = f"the count of {counter} starts {len(parts):,} times, so it holds several runs"
    if not table.sources:
        return (
            f"{problem} or splits, or a run that was resumed and counted from the start. Name the "
            "column that tells runs apart with --seed, or keep the test scores of one run"
        )
    longest = sorted(parts, key=len, reverse=True)[:_MOST_NAMED]
    each = "".join(f"\n  {counted(len(p), 'checkpoint')}: {table.sources[p[0]]}" for p in longest)
    return f"{problem}, which may be false starts. Name the files of those that you want:{each}"
