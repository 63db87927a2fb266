"""Copies finished trials into the published store, while runs go on writing to theirs."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from audit.atomic import write_atomically
from audit.store.admission import Admission
from audit.store.archives import pack, unpack
from audit.store.documents import DamagedError, NewerFormatError, seal
from audit.store.evidence import Evidence, Found, Repeat
from audit.store.manifest import MANIFEST
from audit.store.record import RECORD, Record
from audit.store.side_files import WEIGHTS, decoder_tensors, is_dispensable, weights_step
from audit.store.store import Store
from audit.study.order import Order

# What the project allows its evidence. Past it nothing is dropped, but the user is told.
PUBLISHED_BYTES = 100_000_000
_LOCAL_FOLDERS = (
    "checkpoints",
    "damaged",
    "end-states",
    "failures",
    "heartbeats",
    "locks",
    "replaced",
)


@dataclass
class Publication:
    records: int = 0
    files: list[Path] = field(default_factory=list)
    """Those that were written."""
    conflicts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why other files were left out."""


def publish(store: Path, published: Path, order: Order | None = None) -> Publication:
    """Changes nothing in `store`, and overwrites no published record. Repeating it is safe.

    An `order` admits the studies that it names, beside the shipped ones.
    """
    source, target, publication = Evidence([store]), Store(published), Publication()
    # In this order, since a run writes a trial's manifest before its record.
    keys = source.stores[0].keys(RECORD)
    admission = Admission((each.study for each in Evidence([published]).manifests()), order)
    manifests = [(found, admission.admit(found.value.study)) for found in source.all(MANIFEST)]
    causes = {t: why for m, why in manifests if isinstance(why, str) for t in m.value.trial_ids}
    admitted = {
        t for m, study in manifests if not isinstance(study, str) for t in m.value.trial_ids
    }
    for found in filter(None, map(source.record, keys)):
        path = found.store.path(RECORD, found.key)
        try:
            if found.key not in admitted and found.key not in causes:
                publication.problems.append(f"{path}: in no manifest")
            elif earlier := target.read(RECORD, found.key):
                repeat = Repeat(Found(target, RECORD, found.key, earlier), found)
                publication.conflicts += [str(repeat)] if repeat.disagreement else []
            elif found.key in admitted:
                publication.files += _publish_record(found, target)
                publication.records += 1
            else:
                publication.problems.append(f"{path}: {causes[found.key]}")
        except (DamagedError, NewerFormatError) as error:
            publication.problems.append(str(error))
    present, known = set(target.keys(RECORD)), target.keys(MANIFEST)
    for manifest, study in manifests:
        if manifest.key in known or not manifest.value.trial_ids & present:
            continue
        if isinstance(study, str):
            publication.problems.append(f"{manifest.store.path(MANIFEST, manifest.key)}: {study}")
        else:
            target.write(MANIFEST, manifest.key, manifest.value.model_copy(update={"study": study}))
            publication.files.append(target.path(MANIFEST, manifest.key))
    publication.problems += sorted(source.damaged)
    return publication


def published_files(published: Path) -> set[Path]:
    """Those that belong in a commit."""
    return {
        path
        for path in published.glob("*/[!.]*.*")
        if path.parent.name not in _LOCAL_FOLDERS
        and not is_dispensable(path.name.partition(".")[2])
    }


def published_bytes(published: Path) -> int:
    return sum(path.stat().st_size for path in published_files(published))


def classifier_alone(found: Found[Record], name: str) -> bytes | None:
    """That side file as the evidence takes it, if it is a model that has its decoder."""
    if is_dispensable(name) or weights_step(name) is None:
        return None
    content = found.store.attachment_bytes(
        RECORD, found.key, name, found.document.attachments[name]
    )
    saved, arrays = unpack(WEIGHTS, content, found.store.attachment_path(RECORD, found.key, name))
    decoder = decoder_tensors(found.value.trial.model)
    kept = {tensor: array for tensor, array in arrays.items() if tensor not in decoder}
    return pack(WEIGHTS, saved, kept, compress=True) if len(kept) < len(arrays) else None


def _publish_record(found: Found[Record], target: Store) -> list[Path]:
    store, key, hashes = found.store, found.key, dict(found.document.attachments)
    files = {
        name: classifier_alone(found, name) or store.attachment_bytes(RECORD, key, name, sha256)
        for name, sha256 in hashes.items()
        if not is_dispensable(name)
    }
    for name, content in files.items():
        write_atomically(target.attachment_path(RECORD, key, name), content)
        hashes[name] = hashlib.sha256(content).hexdigest()
    # The record goes last: it is what makes the others count.
    if hashes == found.document.attachments:
        store.copy_to(target, store.path(RECORD, key))
    else:
        write_atomically(target.path(RECORD, key), seal(RECORD, found.value, hashes))
    return [
        *(target.attachment_path(RECORD, key, name) for name in files),
        target.path(RECORD, key),
    ]
