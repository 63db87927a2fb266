"""Lists a user's folders, without what systems leave in them."""

import os
from collections.abc import Iterator
from pathlib import Path

from audit.data.files import BadFileError
from audit.data.names import storable

_LEFT_BY_SYSTEMS = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}


def names_in(folder: Path) -> list[str]:
    return [name for name, _ in _entries(folder)]


def folders_in(folder: Path) -> list[str]:
    return [name for name, is_folder in _entries(folder) if is_folder]


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """At any depth and through links, relative to the folder."""
    if (real := folder.resolve()) in above:
        raise BadFileError(f"{storable(str(folder))} is a link to a folder that holds it")
    for name, is_folder in _entries(folder):
        if is_folder:
            yield from (f"{name}/{inner}" for inner in files_under(folder / name, (*above, real)))
        else:
            yield name


def is_the_users(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _LEFT_BY_SYSTEMS


def _entries(folder: Path) -> list[tuple[str, bool]]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e.name, e.is_dir()) for e in entries if is_the_users(e.name))
    except OSError as error:
        raise BadFileError(f"cannot list {storable(str(folder))}: {error.strerror}") from None
