"""The files that a user's code reads, as a trial holds them."""

import base64
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from implementations.user_code.errors import UserCodeError
from implementations.user_code.files.named import NamedPaths, located
from implementations.user_code.source import read_source

# Every record and every arm of a manifest holds a copy.
MAX_COPIED_BYTES = 1_000_000

INDEX = ".index"
"""A TensorFlow checkpoint is read by a prefix: that of this file, and of its shards."""
MACHINE = ("/dev/", "/proc/", "/sys/")


@dataclass(frozen=True)
class KeptFile:
    path: str
    """As the code gives it."""
    sha256: str | None
    """None for a file that the code only tests. It may be a secret, so it is never opened."""
    content: str | None = field(default=None, repr=False, compare=False)
    """In Base64."""
    location: str | None = field(default=None, compare=False)
    """Where a file that is too large to copy was found."""
    size: int | None = None
    """Of a file that is only tested, if the code asks for it."""

    @property
    def identity(self) -> tuple[str, str | int | None]:
        return self.path, self.sha256 or self.size

    def put(self, place: Path) -> None:
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        if self.sha256 is None:
            with place.open("wb") as stand_in:
                stand_in.truncate(self.size or 0)
            return
        if self.content is not None:
            place.write_bytes(base64.b64decode(self.content))
            return
        original = Path(self.location or "")
        if not original.is_file() or _sha256(original) != self.sha256:
            raise UserCodeError(
                f"the trial needs {original} as it was when it was planned (SHA-256 "
                f"{self.sha256[:12]}), and here it is absent or changed. A trial carries only "
                f"{MAX_COPIED_BYTES:,} bytes of files, so put it at that path on this machine"
            )
        place.symlink_to(original)


def keep_files(named: NamedPaths, folder: Path) -> tuple[KeptFile, ...]:
    """Those that exist. Of those that are read, the smallest are copied while there is room."""
    read = _existing([*named.read, *_checkpoint_parts(named.read, folder)], folder)
    kept, room = [], MAX_COPIED_BYTES
    for size, path in sorted((file.stat().st_size, path) for path, file in read.items()):
        if (room := room - size) < 0:
            kept.append(KeptFile(path, _sha256(read[path]), location=str(read[path])))
        else:
            content = read_source(read[path])
            digest = hashlib.sha256(content).hexdigest()
            kept.append(KeptFile(path, digest, base64.b64encode(content).decode()))
    tested = (
        KeptFile(path, None, size=file.stat().st_size if path in named.measured else None)
        for path, file in sorted(_existing(named.probed, folder).items())
    )
    return (*sorted(kept, key=lambda file: file.path), *tested)


def _checkpoint_parts(paths: Iterable[str], folder: Path) -> Iterator[str]:
    for path in paths:
        if os.path.isfile((place := located(path, folder)) + INDEX):  # noqa: PTH113
            shards = glob.glob(f"{glob.escape(place)}.data-*-of-*")  # noqa: PTH207
            yield from (path + part.removeprefix(place) for part in (INDEX, *shards))


def _existing(paths: Iterable[str], folder: Path) -> dict[str, Path]:
    places = {path: located(path, folder) for path in paths}
    return {
        path: Path(place)
        for path, place in places.items()
        if os.path.isfile(place) and not place.startswith(MACHINE)  # noqa: PTH113
    }


def _sha256(file: Path) -> str:
    status = file.stat()
    return _digest(file, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@cache
def _digest(file: Path, _version: tuple[int, ...]) -> str:
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError as error:
        raise UserCodeError(f"cannot read {file}: {error.strerror}") from error
