"""Loads `FILE.py:NAME`, and shows what goes wrong in it at the user's own file and line."""

import hashlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from types import ModuleType
from typing import Any

_NOT_THE_USERS = (
    Path(__file__).resolve().parents[1],
    Path(__file__).resolve().parents[2] / "audit",
    Path(traceback.__file__).resolve().parent,
)


class UserCodeError(Exception):
    """The user's code cannot be found, or failed. The message is complete without a traceback."""


def parse_reference(reference: str) -> tuple[Path, str]:
    """The file and the name of `FILE.py:NAME`. Neither is looked for."""
    file, _, name = (part.strip() for part in reference.rpartition(":"))
    if not file.lower().endswith(".py") or not name.isidentifier():
        raise UserCodeError(
            f"{reference!r} is not FILE.py:NAME, a Python file and a function or class in it"
        )
    return Path(os.path.expanduser(file)), name  # noqa: PTH111 (Path's raises for an unknown user)


def read_source(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise UserCodeError(f"cannot read {file}: {error.strerror}") from error
    except ValueError as error:
        raise UserCodeError(f"cannot read {str(file)!a}: {error}") from error


def load(file: Path, name: str) -> Callable[..., Any]:
    """Run the file, and return its function or class. It may import the modules beside it."""
    source, path = read_source(file), file.resolve()
    # A package of its own lets `from .layers import …` work, and `model.py` hide no other module.
    package = "user_code_" + hashlib.sha256(bytes(path.parent)).hexdigest()[:12]
    sys.modules.setdefault(package, ModuleType(package)).__path__ = [str(path.parent)]
    module = ModuleType(f"{package}.{path.stem}")
    module.__file__, module.__package__ = str(path), package
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    # Cached bytecode would litter the user's folder, and can outlive an edit of the same size.
    sys.dont_write_bytecode = True
    with explained(file):
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return defined(module, name, file)


def defined(module: ModuleType, name: str, file: Path) -> Callable[..., Any]:
    """The function or class of this name in the module that `file` made."""
    known = [key for key, value in vars(module).items() if callable(value)]
    if name not in known:
        if name in vars(module):
            raise UserCodeError(f"{name} in {file} is not a function or a class")
        hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, 1))
        raise UserCodeError(f"{file} defines no {name!r}{hint}")
    found: Callable[..., Any] = vars(module)[name]
    return found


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
    """The exception with the user's lines that led to it, innermost first. None without any."""
    folder = folder or file.resolve().parent
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno, frame.line) for frame in frames]
    text = str(error)
    if isinstance(error, SyntaxError):
        places.append((error.filename or str(file.resolve()), error.lineno or 1, error.text))
        text = error.msg
    lines = dict.fromkeys(
        (f"{file.parent / Path(filename).relative_to(folder)}, line {number}", (line or "").strip())
        for filename, number, line in reversed(places)
        if _is_the_users(Path(filename), folder)
    )
    if not lines:
        return None
    (place, line), *callers = lines
    return "\n".join(
        [
            f"{place}: {type(error).__name__}: {text.strip()}".removesuffix(": "),
            f"    {line}",
            *(f"  called from {place}: {line}" for place, line in callers),
        ]
    ).rstrip()


def _is_the_users(path: Path, folder: Path) -> bool:
    return (
        path.is_relative_to(folder)
        and "site-packages" not in path.relative_to(folder).parts
        and not any(path.is_relative_to(other) for other in _NOT_THE_USERS)
    )
