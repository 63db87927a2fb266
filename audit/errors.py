"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class AuditError(Exception):
    """A trial, a check or the machine failed."""

    exit_code = 1


class InputError(AuditError):
    """The user's options or files are wrong."""

    exit_code = 2


def unknown_name(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not a known `what`, and what was probably meant."""
    choices = list(known)
    if close := get_close_matches(name.lower(), choices, n=1):
        return f"unknown {what} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {what} {name!r}; choose from: {', '.join(choices) or 'none are defined'}"
