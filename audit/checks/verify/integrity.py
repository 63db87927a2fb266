"""Checks every stored file against its checksum, its name and its own content."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from audit import registry
from audit.store.checkpoint import checkpoint_paths, read_checkpoint
from audit.store.crosscheck import CROSSCHECK
from audit.store.documents import DamagedError, Kind, NewerFormatError
from audit.store.manifest import MANIFEST
from audit.store.record import FAILURE, RECORD
from audit.store.side_files import check_side_files
from audit.store.store import Store

_KINDS: tuple[Kind[Any], ...] = (RECORD, MANIFEST, FAILURE, CROSSCHECK, *registry.stored_kinds())


@dataclass
class Integrity:
    files: int = 0
    problems: list[str] = field(default_factory=list)


def check_integrity(stores: list[Store]) -> Integrity:
    """Each store by itself, so that a sound copy in one cannot hide damage in another."""
    integrity = Integrity()
    for store in stores:
        for problem in _check_files(store):
            integrity.files += 1
            if problem:
                integrity.problems.append(problem)
    return integrity


def _check_files(store: Store) -> Iterator[str | None]:
    """One item for each file: what is wrong with it, if anything."""
    for kind in _KINDS:
        for key in store.keys(kind):
            try:
                document = store.read(kind, key)
            except (DamagedError, NewerFormatError) as error:
                yield str(error)
                continue
            if document:
                yield None
                yield from check_side_files(store, kind, key, document).values()
    for path in checkpoint_paths(store):
        try:
            if read_checkpoint(path, whole=True):
                yield None
        except (DamagedError, NewerFormatError) as error:
            yield str(error)
