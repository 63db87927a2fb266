"""A folder of stored values. Every write is whole or absent."""

import hashlib
import re
import time
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from audit.atomic import DRAFT_SUFFIX, WriteError, write_atomically
from audit.errors import AuditError
from audit.store.archives import Arrays, unpack_arrays
from audit.store.documents import DamagedError, Document, Kind, T, seal, unseal

_ATTACHMENT_NAME = re.compile(r"[a-z0-9-]+")
_ABANDONED_AFTER_SECONDS = 3600


class Store:
    """`KINDs/KEY.json`, with side files `KINDs/KEY.NAME.npz`. Reading creates nothing."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._remembered: dict[tuple[Path, bytes], Document[Any]] = {}

    def path(self, kind: Kind[T], key: str) -> Path:
        return self.root / kind.folder / f"{key}.json"

    def attachment_path(self, kind: Kind[T], key: str, name: str) -> Path:
        if not _ATTACHMENT_NAME.fullmatch(name):
            raise DamagedError(f"{self.path(kind, key)}: {name!r} cannot name a side file")
        return self.root / kind.folder / f"{key}.{name}.npz"

    def keys(self, kind: Kind[T]) -> list[str]:
        return sorted(path.stem for path in (self.root / kind.folder).glob("[!.]*.json"))

    def write(
        self,
        kind: Kind[T],
        key: str,
        value: T,
        attachments: Mapping[str, bytes] | None = None,
        optional: Collection[str] = (),
    ) -> None:
        """The document follows the side files that it needs, and precedes the `optional` ones."""
        attachments = attachments or {}
        hashes = {
            name: hashlib.sha256(content).hexdigest() for name, content in attachments.items()
        }
        for name in attachments.keys() - optional:
            write_atomically(self.attachment_path(kind, key, name), attachments[name])
        write_atomically(self.path(kind, key), seal(kind, value, hashes))
        for name in optional:
            write_atomically(self.attachment_path(kind, key, name), attachments[name])

    def copy_to(self, other: "Store", path: Path) -> Path:
        """One of this store's files, to the same place in another."""
        target = other.root / path.relative_to(self.root)
        if (content := _read_if_present(path)) is None:
            raise DamagedError(f"{path}: missing")
        write_atomically(target, content)
        return target

    def read(self, kind: Kind[T], key: str) -> Document[T] | None:
        """Raises `DamagedError` for a file that is there and unsound."""
        path = self.path(kind, key)
        if (content := _read_if_present(path)) is None:
            return None
        if kind.remembered and (known := self._remembered.get((path, content))):
            return known
        document = unseal(kind, content, path)
        if kind.misfit and (problem := kind.misfit(document.value, key)):
            raise DamagedError(f"{path}: {problem}")
        if kind.remembered:
            self._remembered[path, content] = document
        return document

    def attachment_bytes(self, kind: Kind[T], key: str, name: str, sha256: str) -> bytes:
        path = self.attachment_path(kind, key, name)
        if (content := _read_if_present(path)) is None:
            raise DamagedError(f"{path}: missing")
        if hashlib.sha256(content).hexdigest() != sha256:
            raise DamagedError(f"{path}: does not match the checksum in its {kind.name}")
        return content

    def attachment(
        self, kind: Kind[T], key: str, name: str, sha256: str, only: Collection[str] | None = None
    ) -> Arrays:
        content = self.attachment_bytes(kind, key, name, sha256)
        return unpack_arrays(content, self.attachment_path(kind, key, name), only)

    def set_aside(self, path: Path) -> Path:
        """Move a damaged file out of the way, and say where to. Nothing is deleted."""
        target = self.root / "damaged" / f"{path.parent.name}-{uuid.uuid4().hex[:8]}-{path.name}"
        try:
            target.parent.mkdir(exist_ok=True)
            return path.rename(target)
        except OSError as error:
            raise WriteError(f"cannot move {path} aside: {error.strerror}") from None

    def remove_abandoned_writes(self) -> None:
        """Delete the temporary files of writers that were killed."""
        for path in self.root.glob(f"*/.*{DRAFT_SUFFIX}"):
            try:
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()
            except FileNotFoundError:
                continue


def _read_if_present(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise AuditError(f"cannot read {path}: {error.strerror}") from None
