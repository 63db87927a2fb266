"""Shows what goes wrong in a user's code at their own file and line."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NOT_THE_USERS = (
    Path(__file__).resolve().parents[1],
    Path(__file__).resolve().parents[2] / "audit",
    Path(traceback.__file__).resolve().parent,
)


class UserCodeError(Exception):
    """The user's code cannot be found, or failed. The message is complete without a traceback."""


@contextmanager
def explained(file: Path, folder: Path | None = None) -> Iterator[None]:
    """Turn an exception that passed through `file`, or a module beside it, into `UserCodeError`.

    Any other exception is left as it is. `folder` is where they ran, if not where `file` is.
    """
    try:
        yield
    except UserCodeError:
        raise
    except (Exception, SystemExit) as error:
        if (message := explanation(error, file, folder)) is None:
            raise
        raise UserCodeError(message) from error


def explanation(error: BaseException, file: Path, folder: Path | None = None) -> str | None:
    frames, text = traceback.extract_tb(error.__traceback__), str(error)
    if isinstance(error, SyntaxError):
        place = error.filename or str(file.resolve())
        frames.append(traceback.FrameSummary(place, error.lineno or 1, "", line=error.text or ""))
        text = error.msg
    problem = f"{type(error).__name__}: {text.strip()}".removesuffix(": ")
    return at_users_lines(problem, frames, file, folder or file.resolve().parent)


def at_users_lines(
    problem: str, frames: traceback.StackSummary, file: Path, folder: Path
) -> str | None:
    """With the user's lines that led to it, innermost first. None without any."""
    lines = dict.fromkeys(
        (f"{file.parent / path.relative_to(folder)}, line {frame.lineno}", frame.line)
        for frame in reversed(frames)
        if _is_the_users(path := Path(frame.filename), folder)
    )
    if not lines:
        return None
    (place, line), *callers = lines
    calls = (f"  called from {place}: {line}" for place, line in callers)
    return "\n".join([f"{place}: {problem}", f"    {line}", *calls]).rstrip()


def _is_the_users(path: Path, folder: Path) -> bool:
    return (
        path.is_relative_to(folder)
        and "site-packages" not in path.relative_to(folder).parts
        and not any(path.is_relative_to(other) for other in _NOT_THE_USERS)
    )
