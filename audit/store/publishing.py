"""Copies finished trials into the published store, while runs go on writing to theirs."""

from dataclasses import dataclass, field
from pathlib import Path

from audit.store.documents import DamagedError, NewerFormatError
from audit.store.evidence import Evidence, Found, Repeat
from audit.store.manifest import MANIFEST
from audit.store.record import RECORD, Record
from audit.store.side_files import check_side_files, is_dispensable
from audit.store.store import Store

# What the project allows its evidence. Past it nothing is dropped, but the user is told.
PUBLISHED_BYTES = 100_000_000


@dataclass
class Publication:
    records: int = 0
    files: list[Path] = field(default_factory=list)
    """Those that were written."""
    conflicts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why other files were left out."""


def publish(store: Path, published: Path) -> Publication:
    """Changes nothing in `store`, and overwrites no published record. Repeating it is safe."""
    source, target, publication = Evidence([store]), Store(published), Publication()
    # In this order, since a run writes a trial's manifest before its record.
    keys = source.stores[0].keys(RECORD)
    manifests = list(source.all(MANIFEST))
    listed = {trial for found in manifests for trial in found.value.trial_ids}
    for found in filter(None, map(source.record, keys)):
        if found.key not in listed:
            publication.problems.append(f"{found.store.path(RECORD, found.key)}: in no manifest")
            continue
        try:
            _publish_record(found, target, publication)
        except (DamagedError, NewerFormatError) as error:
            publication.problems.append(str(error))
    present, known = set(target.keys(RECORD)), target.keys(MANIFEST)
    for manifest in manifests:
        if manifest.key not in known and manifest.value.trial_ids & present:
            path = manifest.store.path(MANIFEST, manifest.key)
            publication.files.append(manifest.store.copy_to(target, path))
    publication.problems += sorted(source.damaged)
    return publication


def published_bytes(published: Path) -> int:
    """Of the files that are committed."""
    local = ("checkpoints", "heartbeats", "locks", "replaced")
    return sum(
        path.stat().st_size
        for path in published.glob("*/[!.]*.*")
        if path.parent.name not in local and not is_dispensable(path.name.partition(".")[2])
    )


def _publish_record(found: Found[Record], target: Store, publication: Publication) -> None:
    store, key = found.store, found.key
    if earlier := target.read(RECORD, key):
        if earlier.value.differences(found.value):
            publication.conflicts.append(str(Repeat(Found(target, RECORD, key, earlier), found)))
        return
    checked = check_side_files(store, RECORD, key, found.document)
    needed = {name: problem for name, problem in checked.items() if not is_dispensable(name)}
    if problem := next(filter(None, needed.values()), None):
        raise DamagedError(problem)
    # The record goes last: it is what makes the others count.
    paths = [
        *(store.attachment_path(RECORD, key, name) for name in needed),
        store.path(RECORD, key),
    ]
    publication.files += [store.copy_to(target, path) for path in paths]
    publication.records += 1
