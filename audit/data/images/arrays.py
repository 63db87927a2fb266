"""An .npz with images and labels, such as `x_train` and `y_train`, and perhaps `class_names`."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from audit.counts import counted
from audit.data import files, npz
from audit.data.files import BadFileError
from audit.data.images import scale, source
from audit.data.images.pictures import Squarer
from audit.data.images.scale import BYTE, FRACTION, RGBA, Measures
from audit.data.images.source import SPELLINGS, TEST, TRAIN, VALIDATION, Pixels, listing
from audit.data.names import natural_order, storable
from audit.data.preparation import PixelScale, TestSource

_KINDS = {"x": "x|images?|imgs?|data|inputs?", "y": "y|labels?|targets?"}
_CHANNELS = (1, 3, RGBA)
_LABEL_BYTES = 1_024
_SHAPES = "N × height × width, or that with 1, 3 or 4 channels last or second"


class ImageArrays:
    """An `ImageSource`. Examples keep their order."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._notes: list[str] = []
        held = npz.array_names(path)
        self._splits = splits = _find_arrays(held)
        self.test_source: TestSource = (
            "made" if len(splits) == 1 else TEST if splits[1].split == TEST else VALIDATION
        )
        used = {"class_names", *(name for s in splits for name in (s.images, s.labels))}
        if unused := [name for name in held if name not in used]:
            self._notes.append(f"arrays that are not used: {listing(unused)}")
        shapes = [self._shape(split.images) for split in splits]
        source.check_image_count(sum(shape[0] for shape in shapes))
        self.side = source.side_for(max(shapes[0][1:3]))
        values = [self._labels(s.labels, n[0]) for s, n in zip(splits, shapes, strict=True)]
        if values[0].dtype.kind != values[-1].dtype.kind:
            raise BadFileError(
                f"of {splits[0].labels} and {splits[1].labels}, one holds names and the other "
                "numbers"
            )
        self._number_classes(values, self._given_names() if "class_names" in held else None)
        self._squarer = Squarer(self.side)
        self.scale = PixelScale()
        self._ends: tuple[float, float] | None = None
        self._most_alpha = 0.0

    def blocks(self) -> Iterator[Pixels]:
        self._squarer, self._ends = Squarer(self.side), self._ends or self._measure()
        for stored in (b for split in self._splits for b in self._stored_blocks(split.images)):
            block = scale.to_bytes(stored[..., :3], *self._ends)
            if stored.shape[3] == RGBA:
                opaque = scale.first_holding(self._most_alpha, [FRACTION, BYTE])
                block = np.concatenate([block, scale.to_bytes(stored[..., 3:], 0, opaque)], axis=3)
            if block.shape[1:3] == (self.side, self.side) and block.shape[3] != RGBA:
                yield block
            else:
                for image in block[..., 0] if block.shape[3] == 1 else block:
                    yield self._squarer.square(Image.fromarray(image))[None]

    def rescale(self) -> bool:
        return False  # Arrays are cheap to measure before the first pass.

    def notes(self) -> list[str]:
        return [*self._notes, *self._squarer.notes()]

    def _shape(self, name: str) -> tuple[int, ...]:
        with npz.open_array(self._path, name) as stored:
            if stored.dtype.kind not in "buif":
                raise BadFileError(
                    f"has the type {stored.dtype}; pixels must be numbers. For pictures of "
                    "unequal sizes, use a folder"
                )
            shape = tuple(stored.shape[axis] for axis in _axes(stored.shape))
            if math.prod(shape[1:3]) > source.MAX_PICTURE_PIXELS:
                raise BadFileError(f"has images of over {source.MAX_PICTURE_PIXELS:,} pixels")
            size = math.prod(shape) * stored.dtype.itemsize
            if stored.fortran_order and size > source.MAX_PIXEL_BYTES:
                raise BadFileError("is too large to read in Fortran order; save it in C order")
        return shape

    def _stored_blocks(self, name: str) -> Iterator[NDArray[Any]]:
        """(n, height, width, channels)"""
        with npz.open_array(self._path, name) as stored:
            for block in stored.blocks():
                yield block.transpose(_axes(block.shape)) if block.ndim == 4 else block[..., None]

    def _measure(self) -> tuple[float, float]:
        """Sets `scale`, and returns black and white."""
        ranges = scale.ranges_of(
            np.concatenate([m for s in self._splits for m in self._measures(s.images)])
        )
        parts = np.split(ranges, [len(self.labels[0])])
        splits = {split.images: own for split, own in zip(self._splits, parts, strict=False)}
        for name, own in splits.items():
            with files.blaming(f"{self._path}, array {name}"):
                scale.check_from_zero(own)
        scale.check_alike(splits)
        scale.check_varied(ranges)
        black, white = scale.black_and_white(ranges, [FRACTION, BYTE])
        scale.check_not_outshone(ranges, white, np.concatenate(self.labels))
        with npz.open_array(self._path, self._splits[0].images) as stored:
            in_bytes = stored.dtype.kind in "iu" and white < BYTE and not black
        if (black, white) != (0, BYTE):
            self.scale = PixelScale(
                black=black, white=white, byte_white=white if in_bytes else BYTE
            )
        return black, white

    def _measures(self, name: str) -> Iterator[Measures]:
        for block in self._stored_blocks(name):
            if block.shape[3] == RGBA:
                if not np.isfinite(alpha := block[..., 3]).all():
                    raise BadFileError(f"the alpha channel of {name} has NaN or infinite values")
                self._most_alpha = max(self._most_alpha, float(alpha.max()))
            yield scale.measure(block)

    def _labels(self, name: str, images: int) -> NDArray[Any]:
        """Whole numbers, or text."""
        with npz.open_array(self._path, name) as stored:
            if len(stored.shape) == 2 and stored.shape[1] > 1:
                raise BadFileError("has several columns; for one-hot labels, save y.argmax(axis=1)")
            files.check_shape(stored.shape, (1,) if stored.shape[1:] else (), source.MAX_IMAGES)
            if stored.shape[0] != images:
                raise BadFileError(
                    f"has {counted(stored.shape[0], 'label')} for {counted(images, 'image')}"
                )
            return _names_or_numbers(stored)

    def _given_names(self) -> list[str]:
        with npz.open_array(self._path, "class_names") as stored:
            if len(stored.shape) != 1 or stored.shape[0] > source.MAX_CLASSES:
                raise BadFileError(f"must be a list of at most {source.MAX_CLASSES:,} names")
            names = [storable(str(name)) for name in _names_or_numbers(stored)]
            if repeated := sorted({repr(name) for name in names if names.count(name) > 1}):
                raise BadFileError(f"repeats {listing(repeated)}")
        return names

    def _number_classes(self, values: list[NDArray[Any]], given: list[str] | None) -> None:
        """A class for each distinct label, so that labels need not start at 0."""
        distinct, positions = zip(*(np.unique(v, return_inverse=True) for v in values), strict=True)
        numbered = values[0].dtype.kind == "i"
        if given is not None and numbered:
            for split, labels in zip(self._splits, values, strict=True):
                place = f"{self._path}, array {split.labels}, with {len(given)} class_names"
                with files.blaming(place):
                    files.checked_labels(labels, len(given))
            names = [[given[label] for label in labels] for labels in distinct]
        else:
            names = [[storable(str(label)) for label in labels.tolist()] for labels in distinct]
        source.check_classes(names)
        if empty := [repr(name) for name in given or () if name not in names[0]]:
            raise BadFileError(f"these classes are empty; no label names them: {listing(empty)}")
        in_order = names[0] if numbered else sorted({*names[0]}, key=natural_order)
        self.class_names = tuple(in_order)
        numbers = {name: number for number, name in enumerate(self.class_names)}
        self.labels = [
            np.array([numbers[name] for name in own])[position]
            for own, position in zip(names, positions, strict=True)
        ]
        if numbered and (gaps := int(distinct[0][-1]) - int(distinct[0][0]) + 1 - len(numbers)):
            self._notes.append(
                f"{gaps:,} of the labels from {distinct[0][0]} to {distinct[0][-1]} are on no "
                f"image; the classes are the {len(numbers):,} that occur"
            )


def _axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Those of the examples, the rows, the columns and any channels."""
    if shape and min(shape) > 0:
        if len(shape) == 3 or (len(shape) == 4 and shape[3] in _CHANNELS):
            return tuple(range(len(shape)))
        if len(shape) == 4 and shape[1] in _CHANNELS:
            return 0, 2, 3, 1
    found = " × ".join(map(str, shape)) or "of one number"
    raise BadFileError(f"has the shape {found}; expected {_SHAPES}")


def _names_or_numbers(stored: files.StoredArray) -> NDArray[Any]:
    if stored.dtype.kind not in "biufSU" or not 0 < stored.dtype.itemsize <= _LABEL_BYTES:
        raise BadFileError(
            f"has the type {stored.dtype}; save whole numbers, or short names with astype(str)"
        )
    values = stored.read().ravel()
    if values.dtype.kind in "SU":
        return np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    if len(wrong := np.flatnonzero(whole != values)):
        raise BadFileError(
            f"example {wrong[0]:,} has the label {values[wrong[0]]}; "
            "expected a whole number or a name"
        )
    return whole


class _SplitArrays(NamedTuple):
    split: str
    images: str
    labels: str


def _find_arrays(held: Sequence[str]) -> list[_SplitArrays]:
    """For training, and for testing if there are any."""

    def pair(split: str, spelling: str) -> _SplitArrays | None:
        found = {kind: _array(held, kind, split, spelling) for kind in _KINDS}
        if found["x"] and found["y"]:
            return _SplitArrays(split, found["x"], found["y"])
        if any(found.values()):
            raise _lacks([f"{kind}_{split}" for kind in _KINDS if not found[kind]], held)
        return None

    if not (train := pair(TRAIN, SPELLINGS[TRAIN]) or pair(TRAIN, "")):
        raise _lacks([f"{kind}_{TRAIN}" for kind in _KINDS], held)
    test = pair(TEST, SPELLINGS[TEST]) or pair(VALIDATION, SPELLINGS[VALIDATION])
    return [train, test] if test else [train]


def _array(held: Sequence[str], kind: str, split: str, spelling: str) -> str | None:
    """Such as `X_train`, `trainX` or `train_images`."""
    if (usual := f"{kind}_{split}") in held:
        return usual
    pattern = f"({_KINDS[kind]})({spelling})|({spelling})({_KINDS[kind]})"
    return source.only_one(
        [n for n in held if re.fullmatch(pattern, re.sub("[ _-]", "", n.lower()))], usual
    )


def _lacks(missing: Sequence[str], held: Sequence[str]) -> BadFileError:
    return BadFileError(f"lacks {', '.join(missing)}; it holds {listing(held)}")
