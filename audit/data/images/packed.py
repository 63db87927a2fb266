"""The images, decoded once into one file in the cache, which every worker maps into memory."""

import hashlib
import logging
import math
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from pydantic import ValidationError

from audit.atomic import remove_drafts, replacing
from audit.data.cache import cache_directory, cache_lock, check_room, remembered_hash
from audit.data.files import BadFileError, blaming, file_stamp
from audit.data.images.arrays import ImageArrays
from audit.data.images.folder import PictureFolder, folder_stamp
from audit.data.images.lone_picture import often_flat
from audit.data.images.source import MAX_PIXEL_BYTES, ImageSource, Pixels
from audit.data.images.splitting import divide
from audit.data.images.zipped import is_zip_of_pictures, unpack
from audit.data.preparation import Preparation
from audit.data.sampling import Indices
from audit.data.single_images import Split
from audit.errors import InputError
from audit.schema import Frozen, content_hash

_FOLDER = "images-3"  # a new layout, or another way to read pictures, takes a new number
_LABEL_TYPE = "<u2"
_QUIET_SECONDS = 30
_SAMPLED_PER_CLASS = 40

_log = logging.getLogger(__name__)


class Contents(Frozen):
    """Describes the file, which holds both splits' pixels and then their labels."""

    sizes: tuple[int, int]
    image_shape: tuple[int, int, int]
    class_names: tuple[str, ...]
    file_sha256: str

    @property
    def sha256(self) -> str:
        return content_hash(self.model_dump(mode="json"))


class PackedCopy(Frozen):
    contents: Contents
    preparation: Preparation
    notes: tuple[str, ...]
    seal: str
    """Of the contents and the user's files, so that a change to either shows."""


def open_packed(place: Path) -> tuple[PackedCopy, Split, Split]:
    """Packs the images first, if they have changed since they were packed or never were."""
    with blaming(place):
        stamp = folder_stamp(place) if place.is_dir() else content_hash(file_stamp(place))
    # Named by the place, so that an edited data set replaces its earlier copy.
    path = cache_directory() / _FOLDER / f"{content_hash(str(place.resolve()))}.pixels"
    with cache_lock(path.stem):
        copy = _intact_copy(path, stamp) or _pack(place, path, stamp)
        content = np.asarray(np.memmap(path, np.uint8, "r"))
    (train, test), shape = copy.contents.sizes, copy.contents.image_shape
    end = (train + test) * math.prod(shape)
    images = content[:end].reshape(-1, *shape)
    labels = content[end:].view(_LABEL_TYPE).astype(np.int64)
    return copy, Split(images[:train], labels[:train]), Split(images[train:], labels[train:])


def _intact_copy(path: Path, stamp: str) -> PackedCopy | None:
    with suppress(OSError, InputError, ValidationError):
        copy = PackedCopy.model_validate_json(path.with_suffix(".json").read_bytes())
        contents = copy.contents
        sealed = copy.seal == content_hash([contents.sha256, stamp])
        if sealed and contents.file_sha256 == remembered_hash(path):
            return copy
    return None


def _pack(place: Path, path: Path, stamp: str) -> PackedCopy:
    remove_drafts(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with _source(place, path) as source, TemporaryFile(dir=path.parent) as decoded:
        count = sum(map(len, source.labels))
        try:
            shape = (source.side, source.side, _decode(source, decoded))
            images = _images(decoded, math.prod(shape), range(count))
            digests = np.fromiter((hashlib.sha256(i).digest() for i in images), "S16", count)
            train, test = divide(digests, source.labels, source.class_names)
        except BadFileError as error:
            raise InputError(f"{place}: {error}") from None
        order, labels = np.concatenate([train, test]), np.concatenate(source.labels)
        leaked = count - len(order)
        classes = (train[labels[train] == label] for label in range(len(source.class_names)))
        flat = any(often_flat(_sample(decoded, shape, own)) for own in classes)
        with replacing(path) as file:
            file.writelines(_images(decoded, math.prod(shape), map(int, order)))
            file.write(labels[order].astype(_LABEL_TYPE).tobytes())
    contents = Contents(
        sizes=(len(train), len(test)),
        image_shape=shape,
        class_names=source.class_names,
        file_sha256=remembered_hash(path),
    )
    copy = PackedCopy(
        contents=contents,
        preparation=Preparation(
            scale=source.scale, leaked=leaked, test_source=source.test_source, flat=flat
        ),
        notes=tuple(source.notes()),
        seal=content_hash([contents.sha256, stamp]),
    )
    with replacing(path.with_suffix(".json")) as file:
        file.write(copy.model_dump_json().encode())
    return copy


@contextmanager
def _source(place: Path, path: Path) -> Iterator[ImageSource]:
    folder = path.with_suffix(".unpacked")
    # Under the lock, one that is there was left by a run that was killed.
    shutil.rmtree(folder, ignore_errors=True)
    try:
        with blaming(place):
            if place.is_dir():
                source: ImageSource = PictureFolder(place)
            elif is_zip_of_pictures(place):
                unpack(place, folder)
                source = PictureFolder(folder)
            else:
                source = ImageArrays(place)
        yield source
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _decode(source: ImageSource, file: IO[bytes]) -> int:
    """Writes every image on the set's scale, and returns their channels."""

    def write() -> int:
        # Grey pictures are often saved as colour, so only the pixels can tell.
        return next(n for n in (1, 3) if _write_pixels(source, n, file))

    channels = write()
    return write() if source.rescale() else channels


def _images(file: IO[bytes], size: int, positions: Iterable[int]) -> Iterator[bytes]:
    for position in positions:
        file.seek(position * size)
        yield file.read(size)


def _sample(file: IO[bytes], shape: tuple[int, ...], positions: Indices) -> Iterator[Pixels]:
    spread = positions[:: 1 + len(positions) // _SAMPLED_PER_CLASS]
    for image in _images(file, math.prod(shape), map(int, spread)):
        yield np.frombuffer(image, np.uint8).reshape(shape)


def _write_pixels(source: ImageSource, channels: int, file: IO[bytes]) -> bool:
    """False as soon as one channel proves too few."""
    file.truncate(file.seek(0))
    count = sum(map(len, source.labels))
    _check_room(count, source.side, channels)
    done, said = 0, time.monotonic()
    for block in source.blocks():
        if block.shape[3] > channels and (block != block[..., :1]).any():
            return False
        file.write(np.broadcast_to(block[..., :channels], (*block.shape[:3], channels)).tobytes())
        done += len(block)
        if (now := time.monotonic()) - said >= _QUIET_SECONDS:
            _log.warning(f"read {done:,} of {count:,} images, which is done only once")
            said = now
    return True


def _check_room(count: int, side: int, channels: int) -> None:
    size = count * side * side * channels
    if size > MAX_PIXEL_BYTES:
        raise BadFileError(
            f"{count:,} images of {side}×{side} are at least {size / 1e9:.1f} GB of pixels, and "
            f"the limit is {MAX_PIXEL_BYTES / 1e9:.0f} GB; use fewer or smaller images"
        )
    check_room(2 * size)  # as decoded, and then in their splits
