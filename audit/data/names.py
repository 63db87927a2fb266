"""What data sets, their classes and their files are called, and the order of such names."""

import re
import unicodedata
from pathlib import Path
from typing import NamedTuple


class Names(NamedTuple):
    title: str
    classes: tuple[str, ...]


_SAYS_NOTHING = {"raw", "data", "dataset", "datasets", "images"}


def storable(name: str) -> str:
    """A file's name as one line of text, spelt alike whichever system saved it."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    line = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda found: ascii(found[0])[1:-1], text)
    return unicodedata.normalize("NFC", line)


def natural_order(name: str) -> tuple[str, str]:
    """2 comes before 10, and letter case only breaks ties."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def title_from(place: Path) -> str:
    """The name of a file or folder, or of the one above it if its own is such as `raw`."""
    place = place.resolve()
    names = [place.name if place.is_dir() else place.stem, place.parent.name]
    return storable(next((n for n in names if n and n.lower() not in _SAYS_NOTHING), names[0]))
