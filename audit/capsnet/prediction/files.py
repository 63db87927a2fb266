"""The files around `audit predict`: the pictures in a folder, and what the model was shown."""

import io
from itertools import count
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from audit.atomic import write_atomically
from audit.data.files import BadFileError
from audit.data.images.pictures import is_picture
from audit.data.images.source import Pixels
from audit.data.images.tree import files_under
from audit.data.names import natural_order

_SIGNED = "Software", "audit predict --save-inputs"


def pictures_in(folder: Path, saving_to: Path | None = None) -> list[str]:
    """At any depth, in the natural order of their names. Inputs that were saved there are none."""
    paths = [folder / name for name in sorted(files_under(folder), key=natural_order)]
    if saving_to:
        there = saving_to.resolve()
        paths = [p for p in paths if not (p.resolve().parent == there and _is_saved_input(p))]
    if not (pictures := [str(path) for path in paths if is_picture(path)]):
        raise BadFileError("is a folder with no pictures in it")
    return pictures


def save_input(pixels: Pixels, picture: str, folder: Path) -> Path:
    """As a PNG of the picture's name. A different file of that name is never overwritten."""
    (text := PngInfo()).add_text(*_SIGNED)
    shown = Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels)
    shown.save(buffer := io.BytesIO(), "PNG", pnginfo=text)
    stem = Path(picture).stem
    paths = (folder / (f"{stem}.png" if n == 1 else f"{stem}-{n}.png") for n in count(1))
    path = next(p for p in paths if not p.exists() or _holds(p, buffer.getvalue()))
    write_atomically(path, buffer.getvalue())
    return path


def _is_saved_input(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return _SIGNED in picture.info.items()
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
