"""From a picture of any kind and size to a square of 8-bit pixels."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from audit.data.files import BadFileError
from audit.data.images.scale import (
    BYTE,
    FRACTION,
    WITHOUT_SPECK,
    WORD,
    Measures,
    black_and_white,
    check_from_zero,
    first_holding,
    measure,
    to_bytes,
)
from audit.data.images.source import MAX_PICTURE_PIXELS, Pixels
from audit.data.preparation import PixelScale
from audit.data.wrong_files import FETCH_AGAIN, wrong_file

# Not all of Pillow's: some of the others start another program on the file.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_READ = ("png", "jpg", "jpeg", "jpe", "jfif", "bmp", "gif", "tif", "tiff", "webp")
_NETPBM = ("ppm", "pgm", "pbm", "pnm")
_NOT_READ = ("heic", "heif", "avif", "jxl", "jp2", "svg", "psd", "dcm", "dng", "cr2", "nef", "arw")
_TOO_LARGE = f"has more than the limit of {MAX_PICTURE_PIXELS:,} pixels; scale it down"

_UPRIGHT_BY = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WHITE_IS_ZERO, _REDUCED_COPY = 0, 1
# Pillow lists 16-bit WhiteIsZero for the other byte order only.
TiffImagePlugin.OPEN_INFO.setdefault(
    (b"MM", _WHITE_IS_ZERO, (1,), 1, (16,), ()), ("I;16B", "I;16B")
)
BYTES, INTEGERS, FLOATS = range(3)
_USUAL_SCALE = PixelScale()
# An 8-bit picture this many times brighter than a dim set's white is on the usual scale.
_ORDINARY_ABOVE = 2

# Mid-grey, so that neither a black nor a white drawing on a clear ground disappears.
BACKGROUND = 128
_CHANGES = {
    "down": "scaled down to {side}×{side} pixels",
    "up": "scaled up to {side}×{side} pixels",
    "padded": "not square, and given grey margins",
    "clear": "partly transparent, and laid on grey",
}


def has_picture_suffix(path: Path) -> bool:
    return _suffix(path) in (*_READ, *_NETPBM, *_NOT_READ)


def is_picture(path: Path) -> bool:
    """By its name or, failing that, its content. One that we cannot read must not go unnoticed."""
    if has_picture_suffix(path):
        return True
    try:
        with _opened(path):
            return True
    except BadFileError:
        return False


def longer_edge(path: Path) -> int:
    with _opened(path) as picture:
        return max(picture.size)


@contextmanager
def upright_picture(path: Path, enough_side: int) -> Iterator[Image.Image]:
    """With 8-bit pixels, on its own scale. A failure inside the block is taken for damage."""
    with _decoded(path, enough_side) as picture:
        yield _eight_bit(picture, None) if _is_deep(picture) else picture


class Squarer:
    """Makes pictures (side, side, 1 or 3), and counts what it does to them."""

    def __init__(self, side: int, scale: PixelScale = _USUAL_SCALE) -> None:
        self.side = side
        self._scale = scale
        self._changes: Counter[str] = Counter()

    def read(self, path: Path) -> Pixels:
        return self.read_and_measure(path)[0]

    def read_and_measure(self, path: Path) -> tuple[Pixels, Measures, int]:
        """With its values before scaling, and whether they are `BYTES`, `INTEGERS` or `FLOATS`."""
        with _decoded(path, 2 * self.side) as picture:
            deep = _is_deep(picture)
            shown = picture if deep else _plain(picture)
            values = np.asarray(shown)
            kind = BYTES if not deep else FLOATS if shown.mode == "F" else INTEGERS
            (measures,) = measure(np.atleast_3d(values)[None])
            white = self._scale.byte_white
            if deep:
                shown = _eight_bit(shown, self._scale)
            elif white != BYTE and measures[WITHOUT_SPECK] <= _ORDINARY_ABOVE * white:
                scaled = Image.fromarray(to_bytes(values, 0, white))
                if shown.mode == "RGBA":
                    scaled.putalpha(shown.getchannel("A"))
                shown = scaled
            return self.square(shown), measures, kind

    def square(self, picture: Image.Image) -> Pixels:
        picture, side = self._opaque(picture), self.side
        if (edge := max(picture.size)) != side:
            self._changes["down" if edge > side else "up"] += 1
            width, height = (max(1, round(length * side / edge)) for length in picture.size)
            picture = picture.resize((width, height), Image.Resampling.LANCZOS)
        if picture.width != picture.height:
            self._changes["padded"] += 1
            ground = Image.new("L", (side, side), BACKGROUND).convert(picture.mode)
            ground.paste(picture, ((side - picture.width) // 2, (side - picture.height) // 2))
            picture = ground
        return np.asarray(picture).reshape(side, side, -1)

    def notes(self) -> list[str]:
        return [
            f"{count:,} {'picture is' if count == 1 else 'pictures are'} "
            + words.format(side=self.side)
            for change, words in _CHANGES.items()
            if (count := self._changes[change])
        ]

    def _opaque(self, picture: Image.Image) -> Image.Image:
        if (picture := _plain(picture)).mode != "RGBA":
            return picture
        self._changes["clear"] += bool(np.asarray(picture.getchannel("A")).min() < 255)
        ground = Image.new("RGB", picture.size, (BACKGROUND,) * 3)
        ground.paste(picture, mask=picture)
        return ground


def _plain(picture: Image.Image) -> Image.Image:
    """Grey, RGB or RGBA."""
    mode = "RGBA" if picture.has_transparency_data else "L" if picture.mode == "L" else "RGB"
    return picture if picture.mode == mode else picture.convert(mode)


def _is_deep(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def _eight_bit(deep: Image.Image, scale: PixelScale | None) -> Image.Image:
    """On the `scale`, or its own. Pillow's conversion clips, which leaves it all white."""
    values = np.asarray(deep)
    if not np.isfinite(values).all():
        raise BadFileError("has pixels that are NaN or infinite")
    if scale and scale.white is not None:
        return Image.fromarray(to_bytes(values, scale.black, scale.white))
    ranges = np.array([[values.min(), values.max()]], float)
    if scale is None:
        return Image.fromarray(to_bytes(values, *black_and_white(ranges, [WORD])))
    # A set that stored no white was read on the usual one, and never stretched.
    check_from_zero(ranges)
    white = first_holding(float(values.max()), [FRACTION, BYTE] if deep.mode == "F" else [WORD])
    return Image.fromarray(to_bytes(values, 0, white))


@contextmanager
def _decoded(path: Path, enough_side: int) -> Iterator[Image.Image]:
    """Upright, and as deep as it is stored."""
    with _opened(path) as picture:
        picture.verify()  # Decoding does not look at a PNG's checksums.
    with _opened(path) as picture:
        if _has_pages(picture):
            raise BadFileError(
                "has several pages or frames, and any could be meant; save each example as a "
                "file of its own"
            )
        # A JPEG decodes much faster at a fraction of its size.
        picture.draft(None, (enough_side, enough_side))
        picture.load()
        turn = None
        # `exif_transpose` also writes the tags back, which fails on odd ones in a sound picture.
        with suppress(Exception):
            turn = _UPRIGHT_BY.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
        positive = _positive(picture)
        yield positive if turn is None else positive.transpose(turn)


def _has_pages(picture: Image.Image) -> bool:
    """A camera's preview or depth map, or a scanner's thumbnail, is no page."""
    if picture.format == "MPO" or not getattr(picture, "is_animated", False):
        return False
    if not isinstance(picture, TiffImagePlugin.TiffImageFile):
        return True
    several = any(
        number and not picture.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _REDUCED_COPY
        for number, _ in enumerate(ImageSequence.Iterator(picture))
    )
    picture.seek(0)
    return several


def _positive(picture: Image.Image) -> Image.Image:
    """Pillow inverts a WhiteIsZero TIFF only up to 8 bits."""
    tags = getattr(picture, "tag_v2", {})
    if not _is_deep(picture) or tags.get(ExifTags.Base.PhotometricInterpretation) != _WHITE_IS_ZERO:
        return picture
    if picture.mode == "F":
        raise BadFileError("has floats with white at zero, so its black is unknown; invert it")
    return Image.fromarray(WORD - np.asarray(picture, np.uint16))


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    if not path.is_file():
        raise BadFileError("is a broken link, or not a plain file")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=_FORMATS) as picture,
        ):
            if picture.width * picture.height > MAX_PICTURE_PIXELS:
                raise BadFileError(_TOO_LARGE)
            yield picture
    except BadFileError:
        raise
    except Image.DecompressionBombError:
        raise BadFileError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        if _suffix(path) in _NOT_READ:
            raise BadFileError("is in a format that we do not read; convert it to PNG") from None
        raise BadFileError(wrong_file(path, "a sound picture")) from None
    except Exception as error:  # Pillow's decoders fail in many ways
        reason = getattr(error, "strerror", None)
        raise BadFileError(reason or f"is cut short or damaged ({error}). {FETCH_AGAIN}") from None


def _suffix(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")
