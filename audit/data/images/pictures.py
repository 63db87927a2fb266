"""From a picture of any kind and size to a square of 8-bit pixels."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from audit.data.files import BadFileError
from audit.data.images.source import MAX_PICTURE_PIXELS, Pixels
from audit.data.wrong_files import FETCH_AGAIN, wrong_file

# Not all of Pillow's: some of the others start another program on the file.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_READ = ("png", "jpg", "jpeg", "jpe", "jfif", "bmp", "gif", "tif", "tiff", "webp")
_NETPBM = ("ppm", "pgm", "pbm", "pnm")
_NOT_READ = ("heic", "heif", "avif", "jxl", "jp2", "svg", "psd", "dcm", "dng", "cr2", "nef", "arw")
_TOO_LARGE = f"has more than the limit of {MAX_PICTURE_PIXELS:,} pixels; scale it down"

# Mid-grey, so that neither a black nor a white drawing on a clear ground disappears.
BACKGROUND = 128
_CHANGES = {
    "down": "scaled down to {side}×{side} pixels",
    "up": "scaled up to {side}×{side} pixels",
    "padded": "not square, and given grey margins",
    "clear": "partly transparent, and laid on grey",
}


def is_picture(path: Path) -> bool:
    """By its name or, failing that, its content. One that we cannot read must not go unnoticed."""
    if _suffix(path) in (*_READ, *_NETPBM, *_NOT_READ):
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
    """With 8-bit pixels. A failure inside the block is taken for damage to the file."""
    with _opened(path) as picture:
        picture.verify()  # Decoding does not look at a PNG's checksums.
    with _opened(path) as picture:
        # A JPEG decodes much faster at a fraction of its size.
        picture.draft(None, (enough_side, enough_side))
        yield _eight_bit(ImageOps.exif_transpose(picture) or picture)


class Squarer:
    """Makes pictures (side, side, 1 or 3), and counts what it does to them."""

    def __init__(self, side: int) -> None:
        self.side = side
        self._changes: Counter[str] = Counter()

    def read(self, path: Path) -> Pixels:
        with upright_picture(path, 2 * self.side) as picture:
            return self.square(picture)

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
        if not picture.has_transparency_data:
            return picture if picture.mode == "L" else picture.convert("RGB")
        picture = picture.convert("RGBA")
        self._changes["clear"] += bool(np.asarray(picture.getchannel("A")).min() < 255)
        ground = Image.new("RGB", picture.size, (BACKGROUND,) * 3)
        ground.paste(picture, mask=picture)
        return ground


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deeper pixels, which leaves them all white."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    values = np.asarray(picture)
    if picture.mode == "F" or values.min() < 0 or values.max() >= 2**16:
        raise BadFileError("has 32-bit pixels, whose range is unknown; save it with 8 or 16 bits")
    return Image.fromarray(np.rint(values / np.float32(257)).astype(np.uint8))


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
