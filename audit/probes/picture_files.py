"""The files around `audit predict`: the pictures in a folder, and what the model was shown."""

import io
from itertools import count
from pathlib import Path

from PIL import Image

from audit.atomic import write_atomically
from audit.data.files import BadFileError
from audit.data.images.pictures import is_picture
from audit.data.images.source import Pixels, natural_order
from audit.data.images.tree import files_under


def pictures_in(folder: Path, left_out: Path | None = None) -> list[str]:
    """At any depth, in the natural order of their names, and not from the folder `left_out`."""
    paths = [folder / name for name in sorted(files_under(folder), key=natural_order)]
    if left_out:
        paths = [path for path in paths if left_out.resolve() not in path.resolve().parents]
    if not (pictures := [str(path) for path in paths if is_picture(path)]):
        raise BadFileError("is a folder with no pictures in it")
    return pictures


def save_input(pixels: Pixels, picture: str, folder: Path) -> Path:
    """As a PNG of the picture's name. A different file of that name is never overwritten."""
    Image.fromarray(pixels.squeeze(2) if pixels.shape[2] == 1 else pixels).save(
        buffer := io.BytesIO(), "PNG"
    )
    stem = Path(picture).stem
    paths = (folder / (f"{stem}.png" if n == 1 else f"{stem}-{n}.png") for n in count(1))
    path = next(p for p in paths if not p.exists() or _holds(p, buffer.getvalue()))
    write_atomically(path, buffer.getvalue())
    return path


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content
