"""An .npz with `x_train`, `y_train`, `x_test` and `y_test`, and perhaps `class_names`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from audit.counts import counted
from audit.data import files, npz
from audit.data.files import BadFileError
from audit.data.images import source
from audit.data.images.pictures import Squarer
from audit.data.images.source import SPLITS, Pixels, listing, natural_order
from audit.data.names import storable

_CHANNELS = (1, 3, 4)
_LABEL_BYTES = 1_024
_SHAPES = "N × height × width, or that with 1, 3 or 4 channels last or second"


class ImageArrays:
    """An `ImageSource`. Examples keep their order."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._notes: list[str] = []
        held = npz.array_names(path)
        if missing := [name for name in npz.SPLIT_ARRAYS if name not in held]:
            raise BadFileError(
                f"lacks {', '.join(missing)}; it holds {listing(list(map(storable, held)))}"
            )
        shapes = [self._shape(split) for split in SPLITS]
        source.check_image_count(sum(shape[0] for shape in shapes))
        self.side = source.side_for(max(shapes[0][1:3]))
        values = [self._labels(split, s[0]) for split, s in zip(SPLITS, shapes, strict=True)]
        if values[0].dtype.kind != values[1].dtype.kind:
            raise BadFileError("of y_train and y_test, one holds names and the other numbers")
        self._number_classes(values, self._given_names() if "class_names" in held else None)
        self._squarer = Squarer(self.side)
        self._factor: int | None = None

    def blocks(self) -> Iterator[Pixels]:
        self._squarer, self._factor = Squarer(self.side), self._factor or self._pixel_factor()
        for block in (block for split in SPLITS for block in self._stored_blocks(split)):
            if block.dtype != np.uint8:
                block = np.rint(block.astype(np.float32) * self._factor).astype(np.uint8)
            if block.shape[1:3] == (self.side, self.side) and block.shape[3] != 4:
                yield block
            else:
                for image in block[..., 0] if block.shape[3] == 1 else block:
                    yield self._squarer.square(Image.fromarray(image))[None]

    def notes(self) -> list[str]:
        scaled = ["pixels from 0 to 1 are read as 0 to 255"] if self._factor != 1 else []
        return [*self._notes, *scaled, *self._squarer.notes()]

    def _shape(self, split: str) -> tuple[int, ...]:
        with npz.open_array(self._path, f"x_{split}") as stored:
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

    def _stored_blocks(self, split: str) -> Iterator[NDArray[Any]]:
        """(n, height, width, channels)"""
        with npz.open_array(self._path, f"x_{split}") as stored:
            for block in stored.blocks(max(1, files.PIECE // math.prod(stored.shape[1:]))):
                yield block.transpose(_axes(block.shape)) if block.ndim == 4 else block[..., None]

    def _pixel_factor(self) -> int:
        """255 for pixels that run from 0 to 1, and 1 for those that run to 255."""
        factors = {}
        for split in SPLITS:
            with npz.open_array(self._path, f"x_{split}") as stored:
                if stored.dtype == np.uint8:
                    factors[split] = 1
                    continue
                fractions = stored.dtype.kind in "bf"
            ends = np.array([(b.min(), b.max()) for b in self._stored_blocks(split)], float)
            if not 0 <= ends.min() <= ends.max() <= 255:
                raise BadFileError(
                    f"the pixels of x_{split} run from {ends.min():.4g} to {ends.max():.4g}; "
                    "save them from 0 to 255, or from 0 to 1, and not standardised"
                )
            factors[split] = 255 if fractions and ends.max() <= 1 else 1
        if len(set(factors.values())) > 1:
            small = max(factors, key=factors.__getitem__)
            raise BadFileError(f"only the pixels of x_{small} run from 0 to 1; scale both alike")
        return factors[SPLITS[0]]

    def _labels(self, split: str, images: int) -> NDArray[Any]:
        """Whole numbers, or text."""
        with npz.open_array(self._path, f"y_{split}") as stored:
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
            for split, labels in zip(SPLITS, values, strict=True):
                with files.blaming(f"{self._path}, array y_{split}, with {len(given)} class_names"):
                    files.checked_labels(labels, len(given))
            names = [[given[label] for label in labels] for labels in distinct]
        else:
            names = [[storable(str(label)) for label in labels.tolist()] for labels in distinct]
        source.check_classes(*names)
        if empty := [repr(name) for name in given or () if name not in names[0]]:
            raise BadFileError(f"these classes are empty; no label names them: {listing(empty)}")
        self.class_names = tuple(names[0] if numbered else sorted({*names[0]}, key=natural_order))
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


def _names_or_numbers(stored: npz.StoredArray) -> NDArray[Any]:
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
