"""Asks Git about the clone that a folder lies in."""

import subprocess
from pathlib import Path

from audit.errors import InputError

_SECONDS = 60


class GitError(InputError):
    """Git is missing, or cannot answer."""


def git(folder: Path, *arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
            timeout=_SECONDS,
        )
    except OSError as error:
        raise GitError(f"git cannot be run: {error.strerror}") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git gave no answer within {_SECONDS} seconds") from None
    if result.returncode:
        # Only `merge-base` fails without a word.
        raise GitError(f"git says: {result.stderr.strip() or 'they have no commit in common'}")
    return result.stdout


def top_of(folder: Path) -> Path:
    return Path(git(folder, "rev-parse", "--show-toplevel").removesuffix("\n"))


def uncommitted(folder: Path) -> set[Path]:
    """Its files that differ from the last commit, staged or not. Ignored ones are left out."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all")
    entries = filter(None, git(folder, "status", *options, "--", ".").split("\0"))
    top, inside = top_of(folder), folder.resolve()
    return {folder / (top / entry[3:]).relative_to(inside) for entry in entries}
