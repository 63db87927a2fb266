"""Reads several stores as one. Where they hold the same thing, the first one named wins."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Self

from audit.counts import first_few
from audit.store.activity import HEARTBEAT, Heartbeat, is_running
from audit.store.agreement import disagreement
from audit.store.archives import Arrays
from audit.store.checkpoint import FoundCheckpoint, checkpoint_paths, furthest_checkpoint
from audit.store.documents import DamagedError, Document, Kind, NewerFormatError, T
from audit.store.manifest import MANIFEST, Manifest, merge_manifests
from audit.store.record import RECORD, Record
from audit.store.store import Store

UNLISTED_REMEDY = (
    "Copy manifests/ from the store that they came from, or repeat the run that made "
    "them, which trains nothing that is stored"
)
_MOST_NAMED = 20


def unlisted_line(trials: Sequence[str]) -> str:
    names = first_few(trials, _MOST_NAMED)
    return f"in no readable manifest, so not counted: the records of {names}. {UNLISTED_REMEDY}"


@dataclass(frozen=True)
class Found(Generic[T]):
    store: Store
    kind: Kind[T]
    key: str
    document: Document[T]

    @property
    def value(self) -> T:
        return self.document.value


@dataclass(frozen=True)
class Repeat:
    """Two trainings of one trial, in two stores."""

    stands: Found[Record]
    other: Found[Record]

    @property
    def disagreement(self) -> str | None:
        """How the other differs by more than rounding explains, if it does."""
        return disagreement(self.stands.value, self.other.value)

    def __str__(self) -> str:
        stands, other = (found.store.path(RECORD, found.key) for found in (self.stands, self.other))
        differing = ", ".join(self.stands.value.differences(self.other.value))
        why = f": {self.disagreement}" if self.disagreement else ""
        return f"{other} has other {differing} than {stands}, which stands{why}"


class Evidence:
    """Never writes, and holds no records in memory. Unreadable files are passed over and noted."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self.stores = [Store(root) for root in roots]
        self.damaged: set[str] = set()
        """A message for each file met so far that is damaged, or from a newer release. It begins
        with the file's path."""

    def manifests(self) -> list[Manifest]:
        """One for each study."""
        return merge_manifests(found.value for found in self.all(MANIFEST))

    def of_study(self, study_id: str) -> Self:
        """With the stores that ran it first, so that a user's study has the user's trials."""

        def ran_it(store: Store) -> bool:
            return any(key.startswith(study_id) for key in store.keys(MANIFEST))

        view = copy(self)
        view.stores = sorted(self.stores, key=ran_it, reverse=True)
        return view

    def record(self, trial_id: str) -> Found[Record] | None:
        return next(self._copies(RECORD, trial_id), None)

    def checkpoint(self, trial_id: str) -> FoundCheckpoint | None:
        """The furthest in any store."""
        paths = [path for store in self.stores for path in checkpoint_paths(store, trial_id)]
        return furthest_checkpoint(paths, lambda _, error: self.damaged.add(str(error)))

    def unfinished(self, trial_id: str) -> Record | None:
        """The record so far of a trial that has a checkpoint."""
        found = self.checkpoint(trial_id)
        return found.checkpoint.record if found else None

    def heartbeat(self, trial_id: str) -> Heartbeat | None:
        """None unless a run has the trial now."""
        copies = self._copies(HEARTBEAT, trial_id)
        return next((found.value for found in copies if is_running(found.store, trial_id)), None)

    def all(self, kind: Kind[T]) -> Iterator[Found[T]]:
        """Store by store, and in each by key."""
        seen = set()
        for store in self.stores:
            for key in store.keys(kind):
                if key not in seen and (found := self._read(store, kind, key)):
                    seen.add(key)
                    yield found

    def attachment(
        self, found: Found[T], name: str, only: Collection[str] | None = None
    ) -> Arrays | None:
        """With `only`, no other array is unpacked."""
        if (sha256 := found.document.attachments.get(name)) is None:
            return None
        try:
            return found.store.attachment(found.kind, found.key, name, sha256, only)
        except DamagedError as error:
            self.damaged.add(str(error))
            return None

    def repeats(self) -> list[Repeat]:
        """A copy of a record repeats nothing."""
        copies = Counter(key for store in self.stores for key in store.keys(RECORD))
        repeats = []
        for key in sorted(key for key, count in copies.items() if count > 1):
            trainings: list[Found[Record]] = []
            for found in self._copies(RECORD, key):
                if all(found.value != earlier.value for earlier in trainings):
                    trainings.append(found)
            repeats += [Repeat(trainings[0], other) for other in trainings[1:]]
        return repeats

    def conflicts(self) -> list[Repeat]:
        return [repeat for repeat in self.repeats() if repeat.disagreement]

    def unlisted(self) -> list[str]:
        """The trials that have a record, and are in no readable manifest."""
        listed = {trial for found in self.all(MANIFEST) for trial in found.value.trial_ids}
        return sorted({key for store in self.stores for key in store.keys(RECORD)} - listed)

    def _copies(self, kind: Kind[T], key: str) -> Iterator[Found[T]]:
        return (found for store in self.stores if (found := self._read(store, kind, key)))

    def _read(self, store: Store, kind: Kind[T], key: str) -> Found[T] | None:
        try:
            document = store.read(kind, key)
        except (DamagedError, NewerFormatError) as error:
            self.damaged.add(str(error))
            return None
        return Found(store, kind, key, document) if document else None
