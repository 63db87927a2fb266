"""Finds the logs that paths stand for, and refuses too many before any is read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from audit.data.files import blaming
from audit.data.names import natural_order
from audit.errors import InputError
from audit.logs.columns import Columns
from audit.logs.events import is_event_file, read_events
from audit.logs.tables import NoLogError, Table, read_table

MOST_FILES = 10_000
MOST_BYTES = 250_000_000

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
# Keras writes one run into two such folders.
_SPLIT = re.compile(r"(?i)train(ing)?|val(id|idation)?|test|eval(uation)?")


@dataclass(frozen=True)
class Log:
    """A table's file, or the folder of one run's event files."""

    place: Path
    events: tuple[Path, ...] = ()
    named: bool = True
    """Whether the user named it. One that was found in a folder may be about something else."""

    def __str__(self) -> str:
        return str(self.events[0] if self.named and len(self.events) == 1 else self.place)

    def read(self, columns: Columns) -> Table:
        with blaming(str(self)):
            if self.events:
                return read_events(self.place, self.events, columns)
            try:
                return read_table(self.place, columns)
            except NoLogError:
                if self.named:
                    raise
                return Table([], {})


def find_logs(paths: Sequence[Path]) -> list[tuple[Path, list[Log]]]:
    """Those of each path. A file that several paths lead to counts once."""
    seen: dict[Path, int] = {}
    found, size = [], 0
    for path in paths:
        files, repeated = [], False
        with blaming(path):
            for file in _files_in(path) if path.is_dir() else [path]:
                if repeated := (real := file.resolve()) in seen:
                    continue
                size += seen.setdefault(real, file.stat().st_size)
                if len(seen) > MOST_FILES or size > MOST_BYTES:
                    raise InputError(
                        f"the logs are more than the limit of {MOST_FILES:,} files or "
                        f"{MOST_BYTES // 10**6} MB; name fewer, or keep only the columns needed"
                    )
                files.append(file)
        if files:
            found.append((path, _logs(path, files)))
        elif not repeated:
            raise InputError(
                f"{path}: holds no {', '.join(_TABLES)} or TensorBoard event file; "
                "name other logs one by one, as in runs/*/log.txt"
            )
    return found


def _files_in(folder: Path) -> Iterator[Path]:
    for place, folders, names in os.walk(folder):
        # Jupyter keeps copies in hidden folders, and macOS beside each file.
        folders[:] = sorted((name for name in folders if name[0] != "."), key=natural_order)
        files = (Path(place, name) for name in sorted(names, key=natural_order) if name[0] != ".")
        yield from (file for file in files if file.suffix.lower() in _TABLES or is_event_file(file))


def _logs(path: Path, files: list[Path]) -> list[Log]:
    named, events = files == [path], list(filter(is_event_file, files))
    folders = {file.parent for file in events}
    roots = {own.parent if _SPLIT.fullmatch(own.name) else own for own in folders}
    runs: dict[Path, list[Path]] = defaultdict(list)
    for file in events:
        # PyTorch's `add_scalars` writes to folders inside the run's.
        runs[next(root for root in reversed(file.parents) if root in roots)].append(file)
    tables = [Log(file, named=named) for file in files if not is_event_file(file)]
    return tables + [Log(root, tuple(own), named) for root, own in runs.items()]
