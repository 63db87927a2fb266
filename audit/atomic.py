"""The one way that files are written: each appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from audit.errors import AuditError

DRAFT_SUFFIX = ".partial"


class WriteError(AuditError):
    """The disk is full, or the folder cannot be written."""


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A writer that is killed leaves a draft, `.NAME.RANDOM.partial`, beside the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{DRAFT_SUFFIX}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Of that file and its namesakes with other suffixes. Call it only under their lock."""
    for draft in path.parent.glob(f".{path.stem}.*{DRAFT_SUFFIX}"):
        draft.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    try:
        with replacing(path) as file:
            file.write(content)
    except OSError as error:
        raise WriteError(f"cannot write {path}: {error.strerror}") from None
