"""A folder of pictures, with a subfolder for each class of each split."""

import hashlib
import os
import statistics
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from audit.counts import counted
from audit.data.files import BadFileError
from audit.data.images import scale, source
from audit.data.images.layout import EXPECTED, check_no_companions, find_layout
from audit.data.images.pictures import BYTES, FLOATS, INTEGERS, Squarer, is_picture, longer_edge
from audit.data.images.scale import BYTE, COLUMNS, WORD
from audit.data.images.source import TEST, TRAIN, Pixels, listing
from audit.data.images.tree import files_under, names_in
from audit.data.names import natural_order, storable
from audit.data.preparation import PixelScale

_MEASURED_PICTURES = 1_000


def folder_stamp(root: Path) -> str:
    """Differs whenever a file in either split has changed, come or gone."""
    layout = find_layout(root.resolve())
    digest, count = hashlib.sha256(repr(layout).encode()), 0
    for split in layout.splits:
        digest.update(repr(names_in(split)).encode())
        for name in files_under(split):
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
        self._root = root.resolve()
        layout = find_layout(self._root)
        self.test_source = layout.test_source
        self._passed_over = [str(path.relative_to(self._root)) for path in layout.beside]
        self._in_subfolders = 0
        splits = [self._class_folders(folder) for folder in layout.splits]
        source.check_classes(splits)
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
        # Only decoding shows the scale. This guess saves most sets a second pass.
        self.scale = PixelScale(white=WORD)
        self._squarer = Squarer(self.side, self.scale)
        count = sum(map(len, self.labels))
        self._measures, self._kinds = np.zeros((count, COLUMNS)), np.zeros(count, int)

    def blocks(self) -> Iterator[Pixels]:
        self._squarer, unreadable = Squarer(self.side, self.scale), []
        for n, name in enumerate(n for split in self._pictures for names in split for n in names):
            try:
                read = self._squarer.read_and_measure(self._root / name)
                pixels, self._measures[n], self._kinds[n] = read
                yield pixels[None]
            except BadFileError as error:
                unreadable.append(f"{name}: {error}")
        if unreadable:
            lines = listing(unreadable, "\n  ")
            raise BadFileError(f"mend or remove the pictures that cannot be read:\n  {lines}")

    def rescale(self) -> bool:
        ranges, kinds = scale.ranges_of(self._measures), self._kinds
        scale.check_varied(ranges)
        if INTEGERS in kinds and FLOATS in kinds:
            raise BadFileError(
                "some pictures hold floats and others 16- or 32-bit integers, which share no "
                "scale; save them alike"
            )
        deep, trained = kinds != BYTES, np.arange(len(kinds)) < len(self.labels[0])
        for own in (deep, ~deep):
            scale.check_alike({TRAIN: ranges[own & trained], TEST: ranges[own & ~trained]})
        black, white = scale.black_and_white(ranges[deep], [WORD]) if deep.any() else (0, None)
        byte_white = BYTE if deep.all() else scale.black_and_white(ranges[~deep], [BYTE])[1]
        for own, top in ((deep, white), (~deep, byte_white)):
            if top is not None and 2 * own.sum() >= len(own):
                scale.check_not_outshone(ranges[own], top, np.concatenate(self.labels)[own])
        guess, self.scale = self.scale, PixelScale(black=black, white=white, byte_white=byte_white)
        return self.scale not in (guess, PixelScale())

    def notes(self) -> list[str]:
        names = listing(self._passed_over)
        unused = [f"not used, being no picture in train or test: {names}"] if names else []
        below = f"{counted(self._in_subfolders, 'picture')} came from subfolders of a class"
        return [*self._squarer.notes(), *unused, *[below] * bool(self._in_subfolders)]

    def _class_folders(self, split: Path) -> dict[str, Path]:
        classes: dict[str, Path] = {}
        for path in (split / name for name in names_in(split)):
            if path.is_dir():
                if classes.setdefault(name := storable(path.name), path) != path:
                    raise BadFileError(
                        f"two folders in {split.name} are called {name!r}; join them"
                    )
            elif is_picture(path) or not path.exists():
                raise BadFileError(f"{self._shown(path)} is in no class's folder; {EXPECTED}")
            else:
                self._passed_over.append(str(path.relative_to(self._root)))
        return classes

    def _pictures_in(self, folder: Path) -> list[str]:
        """From the root, and as text: a million `Path`s would outweigh their pixels."""
        pictures: list[str] = []
        place = folder.relative_to(self._root)
        for name in sorted(files_under(folder), key=lambda name: natural_order(storable(name))):
            if is_picture(folder / name):
                pictures.append(name)
            else:
                self._passed_over.append(f"{place}/{name}")
        check_no_companions(self._shown(folder), pictures)
        self._in_subfolders += sum("/" in name for name in pictures)
        return [f"{place}/{name}" for name in pictures]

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
