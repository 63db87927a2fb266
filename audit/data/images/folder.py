"""A folder with `train/CLASS/*` and `test/CLASS/*`."""

import hashlib
import os
import statistics
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from audit.data.files import BadFileError
from audit.data.images import source
from audit.data.images.pictures import Squarer, is_picture, longer_edge
from audit.data.images.source import SPLITS, Pixels, listing, natural_order
from audit.data.names import storable

_LAYOUT = "a data set's folder has train/CLASS/* and test/CLASS/*"
_LEFT_BY_SYSTEMS = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
_MEASURED_PICTURES = 1_000


def folder_stamp(root: Path) -> str:
    """Differs whenever a file in either split has changed, come or gone."""
    digest, count = hashlib.sha256(repr(_names(root)).encode()), 0
    for split in _split_folders(root):
        digest.update(repr(_names(split)).encode())
        for name in _files(split):
            source.check_image_count(count := count + 1)
            status = None
            with suppress(OSError):
                found = os.stat(f"{split}/{name}")  # noqa: PTH116 (half the time, for each file)
                status = found.st_size, found.st_mtime_ns, found.st_ctime_ns
            digest.update(repr((name, status)).encode())
    return digest.hexdigest()


class PictureFolder:
    """An `ImageSource`. Classes and files are taken in the natural order of their names."""

    def __init__(self, root: Path) -> None:
        self._root = root
        folders = _split_folders(root)
        self._passed_over = [name for name in _names(root) if root / name not in folders]
        splits = [self._class_folders(folder) for folder in folders]
        source.check_classes(*splits)
        self.class_names = tuple(sorted(splits[0], key=natural_order))
        self._pictures = [
            [self._pictures_in(classes[name]) for name in self.class_names] for classes in splits
        ]
        if empty := [
            self._shown(classes[name])
            for classes, pictures in zip(splits, self._pictures, strict=True)
            for name, found in zip(self.class_names, pictures, strict=True)
            if not found
        ]:
            raise BadFileError(f"these classes are empty; they hold no pictures: {listing(empty)}")
        self.labels = [
            np.repeat(np.arange(len(split)), list(map(len, split))) for split in self._pictures
        ]
        self.side = source.side_for(self._typical_edge())
        self._squarer = Squarer(self.side)

    def blocks(self) -> Iterator[Pixels]:
        self._squarer, unreadable = Squarer(self.side), []
        for name in (name for split in self._pictures for names in split for name in names):
            try:
                yield self._squarer.read(self._root / name)[None]
            except BadFileError as error:
                unreadable.append(f"{storable(name)}: {error}")
        if unreadable:
            lines = listing(unreadable, "\n  ")
            raise BadFileError(f"mend or remove the pictures that cannot be read:\n  {lines}")

    def notes(self) -> list[str]:
        names = listing(list(map(storable, self._passed_over)))
        unused = [f"not used, being no picture in train or test: {names}"] if names else []
        return [*self._squarer.notes(), *unused]

    def _class_folders(self, split: Path) -> dict[str, Path]:
        classes: dict[str, Path] = {}
        for path in (split / name for name in _names(split)):
            if path.is_dir():
                if classes.setdefault(name := storable(path.name), path) != path:
                    raise BadFileError(
                        f"two folders in {split.name} are called {name!r}; join them"
                    )
            elif is_picture(path) or not path.exists():
                raise BadFileError(f"{self._shown(path)} is in no class's folder; {_LAYOUT}")
            else:
                self._passed_over.append(str(path.relative_to(self._root)))
        return classes

    def _pictures_in(self, folder: Path) -> list[str]:
        """From the root, and as text: a million `Path`s would outweigh their pixels."""
        pictures: list[str] = []
        place = folder.relative_to(self._root)
        for name in sorted(_files(folder), key=lambda name: natural_order(storable(name))):
            (pictures if is_picture(folder / name) else self._passed_over).append(f"{place}/{name}")
        return pictures

    def _typical_edge(self) -> int:
        """The median, over a sample that is spread evenly through the training pictures."""
        names = [name for names in self._pictures[0] for name in names]
        edges = []
        for name in names[:: 1 + len(names) // _MEASURED_PICTURES]:
            with suppress(BadFileError):  # It is named with the others, when all are read.
                edges.append(longer_edge(self._root / name))
        return statistics.median_low(edges or [source.MIN_SIDE])

    def _shown(self, path: Path) -> str:
        return storable(str(path.relative_to(self._root)))


def _split_folders(root: Path) -> list[Path]:
    folders = [name for name in _names(root) if (root / name).is_dir()]
    found = [[name for name in folders if name.lower() == split] for split in SPLITS]
    for split, names in zip(SPLITS, found, strict=True):
        if len(names) > 1:
            raise BadFileError(f"has both {' and '.join(names)}; keep one")
        if not names:
            holds = listing(list(map(storable, _names(root)))) or "nothing"
            raise BadFileError(f"has no folder {split} (it holds {holds}); {_LAYOUT}")
    return [root / names[0] for names in found]


def _names(folder: Path) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name for entry in entries if _is_the_users(entry.name))


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """At any depth and through links, relative to the folder."""
    if (real := folder.resolve()) in above:
        raise BadFileError(f"{storable(str(folder))} is a link to a folder that holds it")
    try:
        with os.scandir(folder) as entries:
            found = sorted((e.name, e.is_dir()) for e in entries if _is_the_users(e.name))
    except OSError as error:
        raise BadFileError(f"cannot list {storable(str(folder))}: {error.strerror}") from None
    for name, is_folder in found:
        if is_folder:
            yield from (f"{name}/{inner}" for inner in _files(folder / name, (*above, real)))
        else:
            yield name


def _is_the_users(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LEFT_BY_SYSTEMS
