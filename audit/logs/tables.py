"""Logs as tables: CSV in any of its dialects, and JSON lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from audit.data.files import BadFileError
from audit.data.wrong_files import wrong_file
from audit.logs.columns import Columns

Cells = NDArray[Any]

NOT_LOGGED = ("", "NA", "N/A", "n/a", "#N/A", "null", "None", "-")
_SEPARATORS = "\t;,"
_HEAD_BYTES, _LINES_TO_FIND_HEADINGS, _LONGEST_LINE = 512, 50, 4_000_000
_NUMBER = re.compile(r"(?i)\s*[-+−]?([\d.,]*\d(e[-+]?\d+)?|nan|inf)\s*%?\s*")


@dataclass
class Table:
    columns: list[str]
    cells: dict[str, Cells]
    """Of the wanted columns. NaN where nothing was logged; a NaN that was logged is infinity."""
    notes: list[str] = field(default_factory=list)
    separator: str = ""
    sources: list[str] = field(default_factory=list)
    """Each row's file, where there may be several."""


class NoLogError(BadFileError):
    """The file has no scores of any kind."""


class _Headings(NamedTuple):
    separator: str
    names: list[str]
    lines: int
    """Up to the first of values."""


def read_table(path: Path, columns: Columns) -> Table:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        start = head.decode(encoding := json.detect_encoding(head), "ignore").lstrip()
        if not start or re.search(r"\A<|\0", start) or head.startswith((b"PK\3", b"\x1f\x8b")):
            raise NoLogError(wrong_file(path, "a log in CSV or JSON lines"))
        file.seek(0)
        text = io.TextIOWrapper(file, encoding, errors="replace")
        return (_json_lines if start[0] == "{" else _delimited)(text, columns)


def _delimited(text: io.TextIOWrapper, columns: Columns) -> Table:
    """pandas reads the values. It would take its headings and separator from a title."""
    lines = islice(iter(lambda: text.readline(_LONGEST_LINE), ""), _LINES_TO_FIND_HEADINGS)
    separator, names, above = _headings(list(lines))
    wanted = {place: name for place, name in enumerate(names) if name and columns.wants(name)}
    for name, times in Counter(wanted.values()).items():
        if times > 1:
            raise BadFileError(f"has {times} columns called {name!r}; keep one")
    table = Table([name for name in names if name], {}, separator=separator)
    if not wanted:
        return table
    text.seek(0)
    body = "".join(islice(text, above, None)).rstrip("\x1a")
    whole, _, last = body.rpartition("\n")
    if last and whole and _is_cut_short(body, separator, len(_without_empty_end(names))):
        body = whole
        table.notes.append("its last line is cut short, and left out")
    _check_widths(body, separator, names)
    try:
        read = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=separator,
            header=None,
            names=range(len(names)),
            index_col=False,
            usecols=list(wanted),
            keep_default_na=False,
            na_values=list(NOT_LOGGED),
            skipinitialspace=True,
            low_memory=False,
        )
    except ValueError as error:
        raise BadFileError(f"is not a table that can be read: {error}") from None
    cells = {name: read[place].to_numpy() for place, name in wanted.items()}
    # Logs that were joined end to end repeat their headings.
    name, first = next(iter(cells.items()))
    repeated = first == name if first.dtype == object else np.zeros(len(first), bool)
    table.cells = {name: own[~repeated] for name, own in cells.items()}
    return table


def _headings(lines: list[str]) -> _Headings:
    """The last line of words before the first of numbers, split as that one is."""
    filled = [(n, line) for n, line in enumerate(lines) if line.strip(f'{_SEPARATORS} "\n')]
    for (number, above), (_, line) in pairwise(filled):
        for separator in [each for each in _SEPARATORS if each in above] or ";":
            names, cells = _cells(above, separator), _cells(line, separator)
            fits = len(_without_empty_end(cells)) <= len(names)
            if (
                fits
                and any(map(_NUMBER.fullmatch, cells))
                and not any(map(_NUMBER.fullmatch, names))
            ):
                return _Headings(separator, [name.strip() for name in names], number + 1)
    raise NoLogError(
        "has no line of column names with numbers under it near its top. A log is CSV, "
        f"a JSON object to each line, or an event file; this begins {''.join(lines)[:40]!r}"
    )


def _is_cut_short(body: str, separator: str, width: int) -> bool:
    """Of a last line with no end: whether it lacks cells, or most of its last one's digits."""
    *above, last = (_cells(line, separator) for line in body.rsplit("\n", 10)[1:])
    usual = [len(row[width - 1]) for row in above if "".join(row[width - 1 :])]
    if len(last) < width:
        return True
    cell = last[width - 1]
    return (
        bool(re.fullmatch(r"-?\d+(\.|\.\d+e-?)", cell)) or 0 < len(cell) < min(usual, default=0) / 2
    )


def _check_widths(body: str, separator: str, names: list[str]) -> None:
    """A value with a separator in it, or a column that joined later, would shift the others."""
    if '"' in body:
        rows = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
        wide = next((separator.join(row) for row in rows if any(row[len(names) :])), None)
    else:
        cell = f"[^{separator}\\n]*+{separator}"
        found = re.search(f"(?m)^(?:{cell}){{{len(names)}}}[{separator} ]*+[^\\n].*", body)
        wide = found and found[0]
    if wide:
        raise BadFileError(f"a line has more values than the {len(names)} columns: {wide[:80]!r}")


def _cells(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise BadFileError(f"is not a table that can be read: {error}") from None


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max((n + 1 for n, cell in enumerate(cells) if cell.strip()), default=0)]


def _json_lines(text: io.TextIOWrapper, columns: Columns) -> Table:
    table, rows = Table([], {}), 0
    found: dict[str, tuple[list[int], list[object]] | None] = {}
    for number, line in enumerate(_entries(text), start=1):
        if not line.strip(" \t\n\x1a"):
            continue
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            entry = None
        if not isinstance(entry, dict):
            if line.endswith("\n") or not rows:
                raise BadFileError(f"line {number:,} is not a JSON object; give one to a line")
            table.notes.append("its last line is cut short, and left out")
            break
        for name, value in _flat(entry) if dict in map(type, entry.values()) else entry.items():
            if name not in found:
                found[name] = ([], []) if columns.wants(name) else None
            if (own := found[name]) and value is not None:
                own[0].append(rows)
                own[1].append(value if value == value else np.inf)
        rows += 1
    table.columns = list(found)
    for name, own in found.items():
        if own:
            values = pd.Series(own[1], own[0]).reindex(range(rows))
            table.cells[name] = values.to_numpy()
    return table


def _entries(text: io.TextIOWrapper) -> Iterable[str]:
    """The lines, or the history in Hugging Face's `trainer_state.json`."""
    if (first := text.readline()).strip() != "{":
        return chain([first], text)
    try:
        return [
            f"{json.dumps(entry)}\n" for entry in json.loads(first + text.read())["log_history"]
        ]
    except (ValueError, RecursionError, KeyError, TypeError):
        raise NoLogError("is neither a JSON object to a line, nor one with a log_history") from None


def _flat(entry: Mapping[str, Any], folder: str = "") -> Iterator[tuple[str, object]]:
    for name, value in entry.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{folder}{name}/")
        else:
            yield f"{folder}{name}", value
