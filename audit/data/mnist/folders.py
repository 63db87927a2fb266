"""Finding the files of MNIST-shaped data in a folder, laid out as downloads and tools leave it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from audit.data import files
from audit.data.names import storable, title_from
from audit.errors import InputError

BUNDLED = files.BUNDLED / "mnist"
IDX_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
QMNIST_TEST_IMAGES = "qmnist-test-images-idx3-ubyte"

Paths = tuple[Path, ...]
"""One .npz; two CSV files; or four IDX files in the order of `IDX_NAMES`."""

# For each file of a set, the names that it may have.
_Names = tuple[tuple[str, ...], ...]
_IDX: _Names = tuple((name,) for name in IDX_NAMES)
_QMNIST: _Names = (
    ("qmnist-train-images-idx3-ubyte",),
    ("qmnist-train-labels-idx2-int", "qmnist-train-labels-idx1-ubyte"),
    (QMNIST_TEST_IMAGES,),
    ("qmnist-test-labels-idx2-int", "qmnist-test-labels-idx1-ubyte"),
)
_NPZ: _Names = (("mnist.npz",),)
_CSV_NAME = re.compile(r"(.*)(?:train|test)\.csv(?:\.gz)?")
_UNFINISHED = (".part", ".crdownload", ".download")
_TORCHVISION = ("MNIST/raw", "FashionMNIST/raw", "QMNIST/raw")


@dataclass(frozen=True)
class _FileSet:
    folder: Path
    names: _Names
    found: tuple[list[Path], ...]
    """For each file, its copies."""

    @property
    def missing(self) -> list[str]:
        return [names[0] for names, paths in zip(self.names, self.found, strict=True) if not paths]

    def versions(self) -> Iterator[Paths]:
        """As few whole sets as use every copy."""
        for n in range(max(map(len, self.found))):
            yield tuple(paths[min(n, len(paths) - 1)] for paths in self.found)


def locate(place: Path) -> list[Paths]:
    """Every set of files in a folder, or the set that a file belongs to. None may lack a file."""
    with files.blaming(place):
        if place.is_file():
            return [_set_of(place)]
        sets = [found for folder in _folders(place) for found in _file_sets(folder)]
        # Many tables are called train.csv, so that name counts only when nothing else does.
        sets = [found for found in sets if not _has_a_common_name(found)] or sets
        if not sets:
            problem = "holds no MNIST data" if place.is_dir() else "is not a directory"
            raise InputError(
                f"{place} {problem}: looked for {', '.join(IDX_NAMES)} (also with '.gz'), "
                "QMNIST's files, mnist.npz, and mnist_train.csv with mnist_test.csv, "
                f"there and in raw, {', '.join(_TORCHVISION)}"
            )
    return [paths for found in sets for paths in _complete(found).versions()]


def plain_name(path: Path) -> str:
    """The same for every spelling."""
    return path.name.lower().removesuffix(".gz").replace(".idx", "-idx")


def own_title(paths: Paths) -> str:
    """From the files' names where they say more than "MNIST", and otherwise from their folder."""
    if QMNIST_TEST_IMAGES in map(plain_name, paths):
        return "QMNIST"
    file = paths[-1]
    stem = re.sub(r"(?i)([-_. ]*test\.csv(\.gz)?|\.npz)$", "", file.name)
    if len(paths) < len(IDX_NAMES) and stem.lower() not in ("", "mnist", "data"):
        return storable(stem)
    return title_from(_folder_of(file))


def _folder_of(file: Path) -> Path:
    nested = plain_name(file.parent) == plain_name(file)
    return file.parent.parent if nested else file.parent


def _folders(place: Path) -> list[Path]:
    # torchvision keeps its data sets side by side, and the one that is called MNIST is meant.
    named = _TORCHVISION[:1] if (place / _TORCHVISION[0]).is_dir() else _TORCHVISION[1:]
    return [place / folder for folder in ("", *named, "raw") if (place / folder).is_dir()]


def _file_sets(folder: Path) -> Iterator[_FileSet]:
    """Those of which the folder holds any file, or an unfinished download."""
    entries = files.entries(folder)
    prefixes = sorted({match[1] for name in entries if (match := _CSV_NAME.fullmatch(name))})
    tables = [((f"{prefix}train.csv",), (f"{prefix}test.csv",)) for prefix in prefixes]
    for names in (_IDX, _QMNIST, _NPZ, *tables):
        spellings = [_spellings(choices) for choices in names]
        found = tuple(files.copies(folder, spelt) for spelt in spellings)
        unfinished = (name + end for spelt in spellings for name in spelt for end in _UNFINISHED)
        if not any(found) and entries.keys().isdisjoint(unfinished):
            continue
        if names is _QMNIST and all(found[2:]) and not any(found[:2]):
            # Its authors offer the test files alone, for networks that were trained on MNIST.
            found = (*([path] for path in locate(BUNDLED)[0][:2]), *found[2:])
        yield _FileSet(folder, names, found)


def _spellings(names: tuple[str, ...]) -> list[str]:
    stems = dict.fromkeys(stem for name in names for stem in (name, name.replace("-idx", ".idx")))
    return [stem + end for stem in stems for end in ("", ".gz")]


def _has_a_common_name(found: _FileSet) -> bool:
    name = found.names[0][0]
    return name.endswith(".csv") and "mnist" not in name


def _complete(found: _FileSet) -> _FileSet:
    if found.missing:
        raise InputError(
            f"{found.folder} holds only part of a data set: it lacks {', '.join(found.missing)}. "
            "Finish the download, or give --data-dir a folder or a file of the data that you mean"
        )
    return found


def _set_of(file: Path) -> Paths:
    """A file that belongs to no set is taken for an .npz, whatever it is called."""
    for found in _file_sets(_folder_of(file)):
        if any(file in paths for paths in found.found):
            return tuple(file if file in paths else paths[0] for paths in _complete(found).found)
    return (file,)
