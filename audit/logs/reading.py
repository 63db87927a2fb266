"""From paths to runs, with all that should be said about them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from audit.counts import counted, first_few
from audit.data.files import blaming
from audit.errors import InputError
from audit.logs.columns import Columns, listed, missing
from audit.logs.files import Log, find_logs
from audit.logs.runs import MOST_RUNS, Run, has_test, metric_names, runs_in
from audit.study.loading import folded_name

_MOST_NAMED = 5


def read_runs(paths: Sequence[Path], columns: Columns) -> tuple[list[Run], list[str]]:
    found = find_logs(paths)
    if not found:
        raise InputError("name at least one log")
    if not columns.test:
        tables = (log.read(columns) for _, logs in found for log in logs)
        raise InputError(
            "name the test set's column with --test; we do not guess, since many logs call it "
            f"validation. Found: {listed(name for table in tables for name in metric_names(table))}"
        )
    runs, notes = list[Run](), list[str]()
    for path, logs in found:
        runs += _runs_of(path, logs, columns, notes)
        if len(runs) > MOST_RUNS:
            raise InputError(f"the logs hold more than the limit of {MOST_RUNS:,} runs")
    _check_same_columns(runs)
    runs = _without_second_logger(runs, notes)
    return runs, notes + _remarks(runs)


def named(runs: Sequence[str]) -> str:
    return first_few(runs, _MOST_NAMED, "; ")


def _runs_of(path: Path, logs: list[Log], columns: Columns, notes: list[str]) -> list[Run]:
    runs, passed_over, others = list[Run](), list[str](), list[str]()
    with_runs: set[Path] = set()
    for log in logs:
        # Two loggers often write one run into one folder.
        if log.events and log.place in with_runs:
            notes.append(f"{log}: its table is read, and its event files are not")
            continue
        table = log.read(columns)
        with blaming(str(log)):
            if log.named or has_test(table, columns):
                runs += runs_in(table, str(log), columns)
                with_runs.add(log.place.parent if not log.events else log.place)
            else:
                passed_over.append(str(log))
                others += metric_names(table)
    if not runs:
        with blaming(path):
            raise missing("--test", str(columns.test), others)
    if passed_over:
        notes.append(f"passed over, with no column {columns.test!r}: {named(passed_over)}")
    return runs


def _check_same_columns(runs: Sequence[Run]) -> None:
    for run in runs:
        for first, own in zip(runs[0].columns, run.columns, strict=True):
            if folded_name(first) != folded_name(own):
                raise InputError(
                    f"{runs[0].name} has {first!r} where {run.name} has {own!r}; "
                    "give the column's whole name"
                )


def _without_second_logger(runs: Sequence[Run], notes: list[str]) -> list[Run]:
    """One run may be in a table and in event files, in folders of their own."""
    tables = Counter(_scores(run) for run in runs if not run.from_events)
    kept, twice = [], []
    for run in runs:
        if run.from_events and tables[_scores(run)]:
            tables[_scores(run)] -= 1
            twice.append(run.name)
        else:
            kept.append(run)
    if twice:
        notes.append(f"left out, since a table has the same scores: {named(twice)}")
    return kept


def _scores(run: Run) -> bytes:
    """In the precision of event files."""
    with np.errstate(over="ignore"):
        return run.test.astype(np.float32).tobytes()


def _remarks(runs: Sequence[Run]) -> list[str]:
    said: dict[str, list[str]] = defaultdict(list)
    copies: dict[bytes, str] = {}
    for run in runs:
        own = list(run.notes)
        if lost := int(np.isinf(run.test).sum()):
            own.append(f"the test metric is NaN or infinite at {counted(lost, 'checkpoint')}")
        if run.unit == "row":
            own.append("no column counts epochs or steps, so the rows are taken in their order")
        if len(run.test) == 1:
            own.append("the test set was scored once, so there is nothing to pick among")
        elif (first := copies.setdefault(_scores(run), run.name)) != run.name:
            own.append(f"it has the same values as {first}, and both count")
        for note in own:
            said[note].append(run.name)
    notes = [f"{named(names)}: {note}" for note, names in said.items()]
    shortest, longest = (pick(runs, key=lambda run: len(run.test)) for pick in (min, max))
    if len(shortest.test) < len(longest.test):
        notes.append(
            f"the runs are of unequal length, from {counted(len(shortest.test), 'checkpoint')} "
            f"({shortest.name}) to {len(longest.test):,} ({longest.name}). Each counts as it is, "
            "so the longer ones have more to pick among"
        )
    earliest, latest = (pick(runs, key=lambda run: run.positions[0]) for pick in (min, max))
    if earliest.unit == latest.unit != "row" and latest.positions[0] > earliest.positions[0] + 1:
        notes.append(
            f"{latest.name} begins only at {latest.unit} {latest.positions[0]:g}. If it goes on "
            "from another log, join the two; here each counts as a run"
        )
    return notes
