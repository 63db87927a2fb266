"""Fetching official files. Imported only when one is missing, since pooch is slow to import."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pooch

from audit.capsnet.data.smallnorb import official
from audit.errors import InputError

MIRROR_VARIABLE = "AUDIT_SMALLNORB_URL"
_RETRIES = 2
_TIMEOUT_SECONDS = 30


def download(wanted: Sequence[str], directory: Path) -> None:
    """A file appears in `directory` only once it is whole and has the right checksum."""
    url = (os.environ.get(MIRROR_VARIABLE) or official.URL).rstrip("/") + "/"
    checksums = {f"{name}.gz": official.HASHES[name].gzipped for name in wanted}
    store = pooch.Pooch(directory, url, checksums, retry_if_failed=_RETRIES)
    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS
    )
    names = list(checksums)
    for done, name in enumerate(names):
        print(f"Downloading {url}{name}", file=sys.stderr)
        try:
            store.fetch(name, downloader=downloader)
        except (OSError, ValueError) as error:
            listing = "".join(f"\n  {url}{left}" for left in names[done:])
            raise InputError(
                f"could not download {name}: {_reason(error)}.\nPut these files, unzipped or "
                f"not, in {directory}, or in another folder that --data-dir names:{listing}"
            ) from error


def _reason(error: Exception) -> str:
    if not isinstance(error, OSError):
        return "what arrived does not have the official checksum"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}"
    # The outer layers only repeat the address; the innermost says what happened.
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:
        cause = inner
    return getattr(cause, "strerror", None) or str(cause)
