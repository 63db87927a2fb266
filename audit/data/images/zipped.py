"""A zip of a folder of pictures, checked and unpacked."""

import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from audit.data.cache import check_room
from audit.data.files import BadFileError
from audit.data.images import source
from audit.data.images.pictures import has_picture_suffix
from audit.data.images.tree import is_the_users
from audit.data.names import storable
from audit.data.wrong_files import zip_members

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
# Python expands the other methods without bound, whatever size the archive declares.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_DEEPEST = 50


def is_zip_of_pictures(path: Path) -> bool:
    members = (zip_members(path) or ()) if path.suffix.lower() != ".npz" else ()
    return any(has_picture_suffix(Path(name)) for name in members)


def unpack(path: Path, folder: Path) -> None:
    """All is checked from the list of members first. A link becomes a plain file."""
    with zipfile.ZipFile(path) as archive:
        members = _checked_members(archive)
        folder.mkdir()
        try:
            archive.extractall(folder, members)
        except (RuntimeError, ValueError) as error:  # a kind of zip that Python lacks
            raise BadFileError(f"cannot be unpacked: {error}") from None


def _checked_members(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    members = []
    for member in archive.infolist():
        member.filename = _name(member)
        parts, shown = member.filename.split("/"), storable(member.filename)
        if ".." in parts or not parts[0] or len(parts) > _DEEPEST:
            raise BadFileError(f"the path {shown} leads out of the zip, or is too deep")
        if not all(is_the_users(part) for part in parts if part != "."):
            continue
        if member.flag_bits & _ENCRYPTED or member.compress_type not in _METHODS:
            raise BadFileError(f"{shown} is encrypted, or not deflated; unpack the zip yourself")
        members.append(member)
    names = Counter(Path(member.filename) for member in members if not member.is_dir())
    source.check_image_count(max(len(names), len(members) - len(names)))
    if repeated := [str(name) for name, count in names.items() if count > 1]:
        raise BadFileError(f"holds more than one {source.listing(repeated)}")
    if (size := sum(member.file_size for member in members)) > source.MAX_PIXEL_BYTES:
        raise BadFileError(
            f"unpacks to {size / 1e9:.1f} GB, and the limit is "
            f"{source.MAX_PIXEL_BYTES / 1e9:.0f} GB; unpack it yourself"
        )
    check_room(size)
    return members


def _name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 without saying so, and PowerShell writes backslashes."""
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")
