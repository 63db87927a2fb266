"""Saves a record without losing one that is already there."""

import contextlib
import uuid
from collections.abc import Mapping
from pathlib import Path

from audit.store.documents import DamagedError
from audit.store.record import RECORD, Record
from audit.store.side_files import is_dispensable
from audit.store.store import Store


def save_record(
    store: Store, record: Record, side_files: Mapping[str, bytes], *, replace: bool
) -> Path | None:
    """If a sound record is there, the one that loses gets a store of its own, which is returned."""
    key, optional = record.trial.id, [name for name in side_files if is_dispensable(name)]
    earlier = None
    with contextlib.suppress(DamagedError):
        earlier = store.read(RECORD, key)
    if earlier is None:
        store.write(RECORD, key, record, side_files, optional)
        return None
    aside = Store(store.root / "replaced" / f"{key}-{uuid.uuid4().hex[:8]}")
    if not replace:
        aside.write(RECORD, key, record, side_files, optional)
        return aside.root
    paths = {name: store.attachment_path(RECORD, key, name) for name in earlier.attachments}
    for path in (store.path(RECORD, key), *filter(Path.exists, paths.values())):
        store.copy_to(aside, path)
    store.write(RECORD, key, record, side_files, optional)
    for name in paths.keys() - side_files.keys():
        paths[name].unlink(missing_ok=True)
    return aside.root
