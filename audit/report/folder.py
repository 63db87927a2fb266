"""Writes a report's files into a folder that may also hold the user's.

A report lists its files in results.json, which is how the next one knows them.
"""

import json
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from audit.atomic import WriteError, write_atomically
from audit.counts import first_few
from audit.errors import InputError

PAGE, MARKDOWN, RESULTS, TRIALS = "index.html", "README.md", "results.json", "trials.csv"
APPENDIX, APPENDIX_MARKDOWN, CITATION = "appendix.html", "appendix.md", "citation.bib"
SIGNATURE = "Written by capsnet-audit"

# No other name is ever written or deleted, whatever a results.json lists.
_REPORT_FILE = re.compile(
    r"(README|appendix)\.md|results\.json|trials\.csv|[\w-]+\.(html|bib)"
    r"|figures/[\w.-]+\.(svg|pdf|png)|tables/[\w.-]+\.(csv|tex)"
)
# A listed file that lacks its mark has since been replaced by the user.
_MARKS = {PAGE: SIGNATURE, MARKDOWN: SIGNATURE, TRIALS: "protocol,budget,arm,"}
_MARKED_WITHIN = 400
_NAMED_AT_MOST = 5


def write_folder(out: Path, files: Mapping[str, str | bytes]) -> None:
    """Replaces the report in `out`, or changes nothing if a file of the user's is in the way.

    `files` go by their paths within `out`, and include a results.json that lists them all.
    """
    contents = {
        name: content.encode(errors="backslashreplace") if isinstance(content, str) else content
        for name, content in files.items()
    }
    if _listed_in(contents[RESULTS]) != contents.keys():
        raise ValueError(f"not a report's names, or not all in {RESULTS}: {sorted(contents)}")
    try:
        earlier = _earlier_files(out)
        _refuse_to_overwrite(out, {n: c for n, c in contents.items() if n not in earlier})
        # In this order, a report that is cut short leaves no file of ours unlisted.
        for name in earlier - contents.keys():
            _remove(out, name)
    except OSError as error:
        raise WriteError(f"cannot replace {error.filename}: {error.strerror}") from None
    write_atomically(out / RESULTS, contents.pop(RESULTS))
    with ThreadPoolExecutor() as threads:  # Each write waits for the disk.
        list(threads.map(write_atomically, map(out.joinpath, contents), contents.values()))


def _listed_in(results: bytes) -> set[str]:
    """Empty unless it is a report's results.json."""
    with suppress(ValueError, RecursionError):
        match json.loads(results):
            case {"format": int(), "identifier": str(), "provenance": dict(), "files": [*names]}:
                return {n for n in names if isinstance(n, str) and _REPORT_FILE.fullmatch(n)}
    return set()


def _earlier_files(out: Path) -> set[str]:
    listed = _listed_in((out / RESULTS).read_bytes()) if (out / RESULTS).is_file() else set()
    return {name for name in listed | {PAGE, MARKDOWN} if _is_marked(out / name, _MARKS.get(name))}


def _is_marked(path: Path, mark: str | None) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark is None or mark.encode() in file.read(_MARKED_WITHIN)


def _refuse_to_overwrite(out: Path, contents: Mapping[str, bytes]) -> None:
    for folder in sorted({out, *((out / name).parent for name in contents)}):
        if os.path.lexists(folder) and not folder.is_dir():
            raise InputError(
                f"{folder} is a file, where the report needs a folder; "
                "move it, or choose another --out"
            )
    in_the_way = sorted(
        str(path)
        for name, content in contents.items()
        if os.path.lexists(path := out / name)
        and not (path.is_file() and path.read_bytes() == content)
    )
    if in_the_way:
        named = first_few(in_the_way, _NAMED_AT_MOST)
        verb, pronoun = ("is", "it") if len(in_the_way) == 1 else ("are", "them")
        raise InputError(
            f"{named} {verb} not from an earlier report, and would be overwritten; "
            f"move {pronoun}, or choose another --out"
        )


def _remove(out: Path, name: str) -> None:
    path = out / name
    path.unlink(missing_ok=True)
    if path.parent != out:
        with suppress(OSError):  # Only an empty folder goes.
            path.parent.rmdir()
