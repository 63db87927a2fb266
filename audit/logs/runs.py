"""From a table's rows to runs, each with one value of a metric at each checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from audit.counts import counted
from audit.data.files import BadFileError
from audit.logs import columns as names
from audit.logs.columns import Columns, find
from audit.logs.numbers import Values, as_numbers
from audit.logs.tables import Table

Rows = NDArray[np.intp]

MOST_RUNS = 10_000
_MOST_NAMED = 10


@dataclass(frozen=True)
class Run:
    name: str
    unit: str
    """Of its positions: "epoch", "step" or "row"."""
    positions: Values
    test: Values
    """Infinite where it was logged and is not finite."""
    validation: Values | None
    """NaN where it was not logged beside the test metric."""
    in_percent: bool
    notes: tuple[str, ...]


class _Series(NamedTuple):
    positions: Values
    values: Values
    replaced: int


def has_test(table: Table, columns: Columns) -> bool:
    assert columns.test is not None
    return find(columns.test, metric_names(table)) is not None


def metric_names(table: Table) -> list[str]:
    """Those of an exported chart without the runs' names."""
    charted = ((name, names.CHARTED.fullmatch(name)) for name in table.columns)
    return list(dict.fromkeys(found["metric"] if found else name for name, found in charted))


def runs_in(table: Table, name: str, columns: Columns) -> list[Run]:
    assert columns.test is not None
    if find(columns.test, table.cells):
        return list(_by_seed(table, name, columns))
    charts = _charts(table)
    runs = [run for own, chart in charts.items() for run in _by_seed(chart, own, columns)]
    if not runs:
        raise names.missing("--test", columns.test, metric_names(table))
    return runs


def _charts(table: Table) -> dict[str, Table]:
    """One for each run of a chart that Weights & Biases exported."""
    shared = {k: cells for k, cells in table.cells.items() if not names.CHARTED.fullmatch(k)}
    charts: dict[str, Table] = {}
    for column, cells in table.cells.items():
        if not (found := names.CHARTED.fullmatch(column)):
            continue
        if not found["bound"]:
            empty = Table([], dict(shared), table.notes, table.separator)
            chart = charts.setdefault(found["run"], empty)
            chart.columns.append(found["metric"])
            chart.cells[found["metric"]] = cells
        elif not pd.Series(cells).equals(pd.Series(table.cells.get(column[: -len("__MIN")]))):
            raise BadFileError(
                f"{column!r} differs from its run's values, so they are means over several runs "
                "or steps; export the chart without grouping or sampling"
            )
    return charts


def _by_seed(table: Table, name: str, columns: Columns) -> Iterator[Run]:
    metrics = [_column(table, flag, getattr(columns, flag)) for flag in ("test", "validation")]
    if metrics[0] == metrics[1]:
        raise BadFileError(f"--test and --validation both name {metrics[0]!r}")
    numbers = [as_numbers(table.cells[own], own, table.separator) for own in metrics if own]
    values = [each.values for each in numbers]
    logged = np.flatnonzero(~np.isnan(values).all(axis=0))
    step = _column(table, "step", columns.step)
    clocks = {
        column: as_numbers(table.cells[column], column, table.separator).values
        for column in ([step] if step else _named(table, (*names.EPOCHS, *names.STEPS)))
    }
    seed = _column(table, "seed", columns.seed)
    for label, rows in _groups(table, [seed] if seed else _named(table, names.RUNS), logged):
        own = f"{name}, {label}" if label else name
        if not len(tested := rows[~np.isnan(values[0][rows])]):
            raise BadFileError(f"{label or 'it'} has no value of {metrics[0]!r}")
        unit, clock = _clock(clocks, rows, tested, len(values[0]))
        series = [_series(table, clock, each, rows, f"{label} {unit}".strip()) for each in values]
        test, notes = series[0], list(table.notes)
        if test.replaced:
            repeats = counted(test.replaced, "checkpoint")
            notes.append(f"it was resumed, and {repeats} of the abandoned stretch are left out")
        validation: Values | None = None
        if series[1:]:
            by_position = pd.Series(series[1].values, series[1].positions)
            validation = np.asarray(by_position.reindex(test.positions), np.float64)
            if alone := len(by_position) - int((~np.isnan(validation)).sum()):
                notes.append(
                    f"{counted(alone, 'validation score')} with no test score at the same "
                    f"{unit} cannot be picked"
                )
        yield Run(
            own, unit, test.positions, test.values, validation, numbers[0].in_percent, (*notes,)
        )


def _column(table: Table, flag: str, asked: str | None) -> str | None:
    if asked and not (found := find(asked, table.cells)):
        raise names.missing(f"--{flag}", asked, metric_names(table))
    return asked and found


def _named(table: Table, usual: Sequence[str]) -> list[str]:
    found = [column for column in table.cells if names.last_part(column) in usual]
    return sorted(found, key=lambda column: usual.index(names.last_part(column)))


def _groups(table: Table, keys: list[str], logged: Rows) -> Iterator[tuple[str, Rows]]:
    """Each run's label, and its rows."""
    if not (keys := [key for key in keys if not pd.isna(table.cells[key][logged]).all()]):
        yield "", logged
        return
    labels = pd.DataFrame({key: _labels(table.cells[key][logged], key) for key in keys})
    if len(groups := labels.groupby(keys, sort=False).indices) > MOST_RUNS:
        raise BadFileError(f"holds more than the limit of {MOST_RUNS:,} runs")
    for key, rows in sorted(groups.items(), key=lambda group: group[1][0]):
        parts = zip(keys, key if isinstance(key, tuple) else [key], strict=True)
        yield ", ".join(f"{column} {label}" for column, label in parts), logged[rows]


def _labels(cells: NDArray[np.generic], column: str) -> "pd.Categorical[str]":
    places, distinct = pd.factorize(cells)
    if (places < 0).any():
        raise BadFileError(f"{column!r} is empty in some rows that have a score; fill it in")
    # An empty row makes a column of whole numbers one of floats.
    texts = np.array([str(cell).strip().removesuffix(".0") for cell in distinct], object)
    return pd.Categorical(texts)[places]


def _clock(clocks: dict[str, Values], rows: Rows, tested: Rows, size: int) -> tuple[str, Values]:
    """Epochs, unless most of them are scored several times. Else steps, or the rows' order."""
    whole = [(name, own) for name, own in clocks.items() if np.isfinite(own[rows]).all()]
    for name, own in whole:
        if name == whole[-1][0] or np.count_nonzero(np.diff(own[tested])) >= 0.6 * (
            len(tested) - 1
        ):
            return names.last_part(name).strip("_").removesuffix("s").replace("_", " "), own
    return "row", np.arange(1.0, size + 1)


def _series(table: Table, clock: Values, values: Values, rows: Rows, unit: str) -> _Series:
    """Where a run goes back, what it did later replaces what it had done from there on."""
    rows = rows[~np.isnan(values[rows])]
    again = (np.diff(clock[rows]) == 0) & (values[rows][1:] == values[rows][:-1])
    rows = np.delete(rows, np.flatnonzero(again) + 1)
    positions = clock[rows]
    if len(np.unique(positions)) == len(positions):
        rows = rows[np.argsort(positions)]
        return _Series(clock[rows], values[rows], 0)
    if len(starts := np.flatnonzero(positions == positions.min())) > 1:
        raise BadFileError(_several_runs(table, np.split(rows, starts[1:]), unit, positions.min()))
    lowest_later = np.minimum.accumulate(np.append(positions[1:], np.inf)[::-1])[::-1]
    kept = rows[positions < lowest_later]
    return _Series(clock[kept], values[kept], len(rows) - len(kept))


def _several_runs(table: Table, parts: list[Rows], unit: str, first: float) -> str:
    problem = f"{unit} {first:g} comes {len(parts):,} times, so it holds several runs"
    if not table.sources:
        return (
            f"{problem}, or one that was resumed and counted from the start. "
            "Split it, or name the column that tells them apart with --seed"
        )
    longest = sorted(parts, key=len, reverse=True)[:_MOST_NAMED]
    each = "".join(f"\n  {counted(len(p), 'checkpoint')}: {table.sources[p[0]]}" for p in longest)
    return f"{problem}, which may be false starts. Name the files of those that you want:{each}"
