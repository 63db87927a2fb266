"""Reads several stores as one. Where they hold the same thing, the first one named wins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from audit.store.archives import Arrays, unpack
from audit.store.checkpoint import CHECKPOINT, checkpoint_path
from audit.store.documents import DamagedError, Document, Kind, T
from audit.store.manifest import MANIFEST, Manifest, merge_manifests
from audit.store.record import RECORD, Record
from audit.store.store import Store


@dataclass(frozen=True)
class Found(Generic[T]):
    store: Store
    kind: Kind[T]
    key: str
    document: Document[T]

    @property
    def value(self) -> T:
        return self.document.value


def read_record(store: Store, trial_id: str) -> Document[Record] | None:
    """As `Store.read`, and the record must be of the trial whose name it bears."""
    document = store.read(RECORD, trial_id)
    if document and document.value.trial.id != trial_id:
        path = store.path(RECORD, trial_id)
        raise DamagedError(f"{path}: holds another trial than its name says")
    return document


class Evidence:
    """Never writes, and holds no records in memory. Damaged files are passed over and noted."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.stores = [Store(root) for root in roots]
        self.damaged: set[str] = set()
        """A message for each damaged file met so far. It begins with the file's path."""

    def manifests(self) -> list[Manifest]:
        """One for each study."""
        return merge_manifests(found.value for found in self.all(MANIFEST))

    def record(self, trial_id: str) -> Found[Record] | None:
        for store in self.stores:
            try:
                if document := read_record(store, trial_id):
                    return Found(store, RECORD, trial_id, document)
            except DamagedError as error:
                self.damaged.add(str(error))
        return None

    def unfinished(self, trial_id: str) -> Record | None:
        """The record so far of a trial that has a checkpoint."""
        for store in self.stores:
            path = checkpoint_path(store, trial_id)
            try:
                return unpack(CHECKPOINT, path, path, with_arrays=False)[0].record
            except FileNotFoundError:
                continue
            except DamagedError as error:
                self.damaged.add(str(error))
        return None

    def all(self, kind: Kind[T]) -> Iterator[Found[T]]:
        """Store by store, and in each by key."""
        seen = set()
        for store in self.stores:
            for key in store.keys(kind):
                try:
                    if key not in seen and (document := store.read(kind, key)):
                        seen.add(key)
                        yield Found(store, kind, key, document)
                except DamagedError as error:
                    self.damaged.add(str(error))

    def attachment(self, found: Found[T], name: str) -> Arrays | None:
        if (sha256 := found.document.attachments.get(name)) is None:
            return None
        try:
            return found.store.attachment(found.kind, found.key, name, sha256)
        except DamagedError as error:
            self.damaged.add(str(error))
            return None
