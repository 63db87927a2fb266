"""Says what a file is, and what to do, when it is not the data or weights that were expected.

puremagic names the common formats. It knows few of machine learning's, and takes any zip archive
for an Office document, so those are told here.
"""

import gzip
import io
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

import puremagic

FileOrBytes = Path | bytes
"""A file, or its content."""

GZIP_MAGIC = b"\x1f\x8b"
SAFETENSORS_START = rb'.{4}\0{4}\{"'
FETCH_AGAIN = "Download or copy it again"

_HEAD_BYTES = 512
_UNPACK = "Unpack it, and use what is inside"
_OTHER_FILE = "Check that it is the file you meant"
_SAVE_STATE = "From PyTorch 1.6 on, `torch.save(model.state_dict(), FILE)` writes weights we read"

# How a file begins, what it then is, and what to do. The first match counts.
_BEGINNINGS = (
    (rb"\Z", "empty", FETCH_AGAIN),
    (rb"\0+\Z", "zeros at its start, like an unfinished download", FETCH_AGAIN),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|[a-z][a-z0-9]*[\s>])",
        "a web page",
        "Download it again, from the address of the raw file and not of a page about it",
    ),
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull` in its repository"),
    (rb"[./\w]*/annex/objects/", "a git-annex pointer", "Run `git annex get` in its repository"),
    (rb"\x89HDF\r\n", "an HDF5 file, such as Keras weights", _OTHER_FILE),
    (rb"\x93NUMPY", "a single NumPy array (.npy)", _OTHER_FILE),
    (rb"\x80\x02\x8a\x0al\xfc\x9c", "a PyTorch file in the old format", _SAVE_STATE),
    (rb"\x80[\x02-\x05]", "a Python pickle, which could run code", "Save it in another format"),
    (SAFETENSORS_START, "a safetensors file", _OTHER_FILE),
    (rb"\0\0[\x08-\x0e][\x01-\x04]", "an IDX file", _OTHER_FILE),
    (rb"[\x51-\x56]\x4c\x3d\x1e", "a binary matrix in NORB's format", _OTHER_FILE),
    (rb"MATLAB \d", "a MATLAB file", _OTHER_FILE),
)
# A member that gives a zip archive away.
_MEMBERS = (
    (r"[^/]+/constants\.pkl", "a TorchScript program", _SAVE_STATE),
    (r"[^/]+/data\.pkl", "a PyTorch file", _OTHER_FILE),
    (r"model\.weights\.h5", "a whole Keras model (.keras)", _OTHER_FILE),
    (r"[^/]+\.npy", "an archive of NumPy arrays (.npz)", _OTHER_FILE),
    (r".*\.xml\.rels", "an Office document", "Save a table as CSV"),
)


def wrong_file(source: FileOrBytes, expected: str) -> str:
    """The message for a file that is not `expected`, to follow its name."""
    unknown = f"of no kind that we know (it begins with {_head(source)[:24]!r})"
    what, advice = _recognise(source) or (unknown, _OTHER_FILE)
    return f"not {expected}: it is {what}. {advice}"


def _recognise(source: FileOrBytes) -> tuple[str, str] | None:
    """What the file is and what to do, from its first bytes and any list of members."""
    head = _head(source)
    if head.startswith(b"PK\x03\x04"):
        return _recognise_zip(source)
    if not head.startswith(GZIP_MAGIC):
        return _recognise_head(head)
    try:
        with _opened(source) as file, gzip.open(file) as unzipped:
            head = unzipped.read(_HEAD_BYTES)
    except (OSError, EOFError, zlib.error):
        return "gzipped, and cut short or damaged", FETCH_AGAIN
    if head.startswith(GZIP_MAGIC):
        return "gzipped twice", "Unzip it once with gunzip"
    if inside := _recognise_head(head):
        return f"gzipped, and inside it is {inside[0]}", (
            _UNPACK if inside[0].startswith("an HDF5") else inside[1]
        )
    return "gzipped", _UNPACK


def zip_members(source: FileOrBytes) -> list[str] | None:
    """None unless it is a zip archive whose list of members, at its very end, is intact."""
    with (
        suppress(OSError, zipfile.BadZipFile, ValueError, RuntimeError, OverflowError),
        _opened(source) as file,
        zipfile.ZipFile(file) as archive,
    ):
        return archive.namelist()
    return None


def _recognise_head(head: bytes) -> tuple[str, str] | None:
    for beginning, what, advice in _BEGINNINGS:
        if re.match(beginning, head, re.DOTALL):
            return what, advice
    with suppress(LookupError):  # no match
        best = puremagic.magic_string(head)[0]
        # Two bytes, or a byte-order mark, begin all kinds of text.
        if len(best.byte_match) > 2 and best.extension:
            packed = re.search("(?i)archive|compressed", best.name)
            return f"a file of the type {best.name!r}", _UNPACK if packed else _OTHER_FILE
    return None


def _recognise_zip(source: FileOrBytes) -> tuple[str, str]:
    if (members := zip_members(source)) is None:
        return "a zip archive (as .npz, .pt and .keras are), cut short or damaged", FETCH_AGAIN
    matches = (row[1:] for row in _MEMBERS if any(re.fullmatch(row[0], m) for m in members))
    return next(matches, ("a zip archive", _UNPACK))


def _opened(source: FileOrBytes) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def _head(source: FileOrBytes) -> bytes:
    with _opened(source) as file:
        return file.read(_HEAD_BYTES)
