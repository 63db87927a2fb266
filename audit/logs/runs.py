"""From a table's rows to runs, each with one value of a metric at each checkpoint."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from audit.counts import counted
from audit.data.files import BadFileError
from audit.logs import columns as names
from audit.logs.checkpoints import Rows, clock_of, left_empty, series_of
from audit.logs.columns import Columns, find
from audit.logs.numbers import Values, as_numbers
from audit.logs.tables import Table

MOST_RUNS = 10_000


@dataclass(frozen=True)
class Run:
    name: str
    columns: tuple[str, ...]
    """The metrics' whole names."""
    from_events: bool
    unit: str
    """Of its positions: "epoch", "step" or "row"."""
    positions: Values
    test: Values
    """Infinite where it was logged and is not finite."""
    validation: Values | None
    """NaN where it was not logged beside the test metric."""
    in_percent: bool
    notes: tuple[str, ...]


def finite_tests(runs: Iterable[Run]) -> list[tuple[Run, Values]]:
    """Each run that has any finite test score, with those scores."""
    return [(run, own) for run in runs if len(own := run.test[np.isfinite(run.test)])]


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
    runs = [run for own, chart in charts.items() for run in _by_seed(chart, own, columns, True)]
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


def _by_seed(table: Table, name: str, columns: Columns, charted: bool = False) -> Iterator[Run]:
    metrics = [_column(table, flag, getattr(columns, flag)) for flag in ("test", "validation")]
    if metrics[0] == metrics[1]:
        raise BadFileError(f"--test and --validation both name {metrics[0]!r}")
    read = tuple(filter(None, metrics))
    numbers = [as_numbers(table.cells[own], own, table.separator) for own in read]
    values = [each.values for each in numbers]
    logged = np.asarray(~np.isnan(values).all(axis=0))
    step, seed = _column(table, "step", columns.step), _column(table, "seed", columns.seed)
    clocks = {
        column: as_numbers(table.cells[column], column, table.separator).values
        for column in ([step] if step else names.among(table.cells, (*names.EPOCHS, *names.STEPS)))
    }
    keys = [seed] if seed else names.among(table.cells, names.RUNS)
    keys = [key for key in keys if not pd.isna(table.cells[key][logged]).all()]
    present = logged
    # A chart's rows go on for as long as its longest run.
    if clocks and not charted:
        labelled = np.all([pd.notna(table.cells[key]) for key in keys], axis=0)
        present = logged | labelled & np.isfinite(list(clocks.values())).any(axis=0)
    for label, all_rows in _groups(table, keys, np.flatnonzero(present)):
        rows, notes = all_rows[logged[all_rows]], list(table.notes)
        if not len(tested := rows[~np.isnan(values[0][rows])]):
            raise BadFileError(f"{label or 'it'} has no value of {metrics[0]!r}")
        unit, clock = clock_of(clocks, rows, tested, len(logged))
        if len(lost := left_empty(clock, all_rows, tested)):
            values[0][lost], rows = np.inf, np.union1d(rows, lost)
            notes.append("its last scores are empty, as NaN is often written, and count as NaN")
        counter = f"{unit}s of {label}" if label else f"{unit}s"
        series = [series_of(table, clock, each, rows, counter) for each in values]
        test, validation = series[0], None
        if series[1:]:
            by_position = pd.Series(series[1].values, series[1].positions)
            validation = np.asarray(by_position.reindex(test.positions), np.float64)
            if alone := len(by_position) - int((~np.isnan(validation)).sum()):
                notes.append(
                    f"{counted(alone, 'validation score')} with no test score at the same "
                    f"{unit} cannot be picked"
                )
        yield Run(
            f"{name}, {label}" if label else name,
            read,
            bool(table.sources),
            unit,
            test.positions,
            test.values,
            validation,
            numbers[0].in_percent,
            (*test.notes, *notes),
        )


def _column(table: Table, flag: str, asked: str | None) -> str | None:
    if asked and not (found := find(asked, table.cells)):
        raise names.missing(f"--{flag}", asked, metric_names(table))
    return asked and found


def _groups(table: Table, keys: list[str], logged: Rows) -> Iterator[tuple[str, Rows]]:
    """Each run's label, and its rows."""
    if not keys:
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
