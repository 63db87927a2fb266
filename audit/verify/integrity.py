"""Checks every stored file against its checksum, its name and its own content."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from audit.store.archives import unpack
from audit.store.checkpoint import CHECKPOINT
from audit.store.crosscheck import CROSSCHECK
from audit.store.documents import DamagedError, Document, Kind
from audit.store.evidence import read_record
from audit.store.manifest import MANIFEST, Manifest
from audit.store.probes import EQUIVARIANCE, INSPECTION, WEIGHTS_SCORE
from audit.store.record import FAILURE, RECORD
from audit.store.side_files import is_dispensable
from audit.store.store import Store

_KINDS: tuple[Kind[Any], ...] = (
    RECORD,
    MANIFEST,
    FAILURE,
    CROSSCHECK,
    WEIGHTS_SCORE,
    EQUIVARIANCE,
    INSPECTION,
)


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
                document = read_record(store, key) if kind is RECORD else store.read(kind, key)
            except DamagedError as error:
                yield str(error)
                continue
            if document:
                yield from _check_document(store, kind, key, document)
    for path in sorted((store.root / CHECKPOINT.folder).glob("[!.]*.npz")):
        try:
            unpack(CHECKPOINT, path, path)
        except FileNotFoundError:
            continue  # A run has just finished that trial.
        except DamagedError as error:
            yield str(error)
        else:
            yield None


def _check_document(
    store: Store, kind: Kind[Any], key: str, document: Document[Any]
) -> Iterator[str | None]:
    misplaced = kind is MANIFEST and not _names_its_own_trials(document.value, key)
    yield f"{store.path(kind, key)}: its study or trials were changed" if misplaced else None
    for name, sha256 in document.attachments.items():
        if (
            kind is RECORD
            and is_dispensable(name)
            and not store.attachment_path(kind, key, name).exists()
        ):
            continue
        try:
            store.attachment_bytes(kind, key, name, sha256)
        except DamagedError as error:
            yield str(error)
        else:
            yield None


def _names_its_own_trials(manifest: Manifest, key: str) -> bool:
    arms = manifest.study.arms
    return key.startswith(manifest.study.id) and all(
        name in arms and arms[name].trial.with_seed(seed).id == trial
        for name, trials in manifest.trials.items()
        for seed, trial in trials.items()
    )
