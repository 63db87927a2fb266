"""The user's cache folder. Anything in it can be made again."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from audit.atomic import replacing
from audit.data.files import PIECE, file_stamp
from audit.errors import AuditError
from audit.schema import content_hash

_CACHE_VARIABLE = "AUDIT_CACHE_DIR"
_HASH_LENGTH = 64


def cache_directory() -> Path:
    if chosen := os.environ.get(_CACHE_VARIABLE):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "capsnet-audit"


@contextmanager
def cache_lock(name: str) -> Iterator[None]:
    """One process at a time makes the thing that has this name."""
    from filelock import FileLock  # slow to import, and rarely needed

    locks = cache_directory() / "locks"
    try:
        locks.mkdir(parents=True, exist_ok=True)
        with FileLock(locks / f"{name}.lock"):
            yield
    except OSError as error:
        raise AuditError(
            f"cannot write to the cache in {cache_directory()}: {error.strerror or error}; "
            f"set {_CACHE_VARIABLE} to a writable folder with free space"
        ) from error


def check_room(size: int) -> None:
    if size > shutil.disk_usage(cache_directory()).free:
        raise AuditError(
            f"the images need {size / 1e9:.1f} GB in the cache, and {cache_directory()} has less; "
            f"set {_CACHE_VARIABLE} to a folder with more room"
        )


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remembered_hash(path: Path, compute: Callable[[Path], str] = _sha256) -> str:
    """`compute(path)`, a SHA-256, which is not repeated until the file's size or times change."""
    stamp = file_stamp(path)
    if stamp.size < PIECE:
        return compute(path)
    note = cache_directory() / "hashes" / content_hash(stamp)
    with suppress(OSError, ValueError):
        if len(known := note.read_text("ascii")) == _HASH_LENGTH and int(known, 16):
            return known
    digest = compute(path)
    # Without a writable cache this is only slower.
    with suppress(OSError), replacing(note) as file:
        file.write(digest.encode())
    return digest
