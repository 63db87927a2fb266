"""Finding, checking and identifying the smallNORB files in a folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from audit.capsnet.data.smallnorb import mat, official
from audit.data import files
from audit.data.cache import cache_directory, remembered_hash
from audit.data.interface import DataIdentity
from audit.data.names import title_from
from audit.data.sampling import Indices
from audit.errors import InputError
from audit.schema import content_hash
from implementations.interface import Labels

CLASSES = 5
HELD_OUT_TOY = 9

_KINDS = {
    official.TRAIN_LABELS: mat.LABELS,
    official.TRAIN_INFO: mat.INFO,
    official.TRAIN_IMAGES: mat.IMAGES,
    official.TEST_LABELS: mat.LABELS,
    official.TEST_IMAGES: mat.IMAGES,
}


@dataclass(frozen=True)
class SplitFiles:
    images: Path
    images_sha256: str
    labels: Labels


@dataclass(frozen=True)
class SmallNorbFiles:
    train: SplitFiles
    test: SplitFiles
    held_out: Indices
    identity: DataIdentity


class Folder:
    """The place of the files, and which of them are there."""

    def __init__(self, directory: Path | None) -> None:
        self.path = directory or cache_directory() / "smallnorb"
        self._found = {
            file: paths[0]
            for file in official.HASHES
            if (paths := files.copies(self.path, [file, f"{file}.gz"]))
        }
        self.missing = [file for file in official.HASHES if file not in self._found]
        if directory and directory.exists() and not directory.is_dir():
            raise InputError(f"{directory} is not a directory")

    @property
    def paths(self) -> tuple[Path, ...]:
        """With the missing ones as a download will name them."""
        return tuple(self._found.get(file, self.path / f"{file}.gz") for file in official.HASHES)

    def identify(self) -> DataIdentity:
        if not self.missing:
            return self.read().identity
        self.check_completable()
        held_out = official.EXAMPLES // official.TOYS
        return _identity(_official_hashes(), official.EXAMPLES, held_out, official.EXAMPLES)

    def check_completable(self) -> None:
        """Downloads may complete the official data, but never be mixed with other data."""
        for file, path in self._found.items():
            if self._sha256(file) != official.HASHES[file].plain:
                names = ", ".join(self.missing)
                raise InputError(
                    f"{self.path} lacks {names} (plain or with '.gz'); nothing is downloaded, "
                    f"because {path.name} there is not the official file"
                )

    def read(self) -> SmallNorbFiles:
        """Nothing may be missing."""
        train = self._split(official.TRAIN_IMAGES, official.TRAIN_LABELS)
        test = self._split(official.TEST_IMAGES, official.TEST_LABELS)
        info = self._found[official.TRAIN_INFO]
        mat.INFO.check_count(info, len(train.labels))
        held_out = np.flatnonzero(mat.INFO.read(info)[:, 0] == HELD_OUT_TOY)
        hashes = {file: self._sha256(file) for file in official.HASHES}
        identity = _identity(hashes, len(train.labels), len(held_out), len(test.labels))
        if not identity.canonical:
            identity = identity.model_copy(update={"title": title_from(self.path)})
        return SmallNorbFiles(train, test, held_out, identity)

    def _split(self, images: str, labels: str) -> SplitFiles:
        with files.blaming(self._found[labels]):
            values = files.checked_labels(mat.LABELS.read(self._found[labels]), CLASSES)
        mat.IMAGES.check_count(self._found[images], len(values))
        return SplitFiles(self._found[images], self._sha256(images), values)

    def _sha256(self, file: str) -> str:
        return remembered_hash(self._found[file], _KINDS[file].sha256)


def _official_hashes() -> dict[str, str]:
    return {file: hashes.plain for file, hashes in official.HASHES.items()}


def _identity(hashes: dict[str, str], train: int, held_out: int, test: int) -> DataIdentity:
    return DataIdentity(
        name="smallnorb",
        sha256=content_hash(hashes),
        canonical=hashes == _official_hashes(),
        train_size=train,
        train_size_with_holdout=train - held_out if held_out else 0,
        test_size=test,
    )
