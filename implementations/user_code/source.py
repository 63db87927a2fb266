"""Reads a user's Python file, and finds the files beside it that it imports. Runs nothing."""

import ast
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from importlib.util import decode_source
from pathlib import Path

from implementations.user_code.errors import UserCodeError

# These are installed, whatever lies in the folder: it may be a clone of this project.
_NEVER_LOCAL = {
    *sys.stdlib_module_names,
    *("audit", "implementations", "protocols", "keras", "numpy", "tensorflow", "torch"),
}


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


def read_python(file: Path) -> str:
    """The same text, whatever its encoding, line ends and final newline. It must compile."""
    try:
        text = decode_source(read_source(file))
    except (SyntaxError, UnicodeDecodeError):
        raise UserCodeError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(text, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError) as error:
        line = f", line {number}" if (number := getattr(error, "lineno", None)) else ""
        shown = f"\n    {quoted.strip()[:200]}" if (quoted := getattr(error, "text", None)) else ""
        problem = f"{type(error).__name__}: {error.args[0]}{shown}"
        raise UserCodeError(f"{file}{line}: {problem}") from None
    return text.rstrip("\n") + "\n"


def imported_names(source: str | bytes, package: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Each dotted name that may be a module, in parts. Source that does not parse has none."""
    try:
        nodes = ast.walk(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (tuple(alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            module = (*start, *filter(None, (node.module or "").split(".")))
            yield from ((*module, alias.name) for alias in node.names)


def local_imports(files: Iterable[Path], folder: Path) -> list[Path]:
    """Those that they import directly or through one another, by their paths in `folder`."""
    found, waiting = set(), [file.relative_to(folder) for file in files]
    while waiting:
        importer = waiting.pop()
        for name in imported_names(read_source(folder / importer), importer.parent.parts):
            for path in module_files(name) if name[0] not in _NEVER_LOCAL else ():
                if path not in found and (folder / path).is_file():
                    found.add(path)
                    waiting.append(path)
    return sorted(found)


def module_files(name: tuple[str, ...]) -> Iterator[Path]:
    """Where a module, and each package around it, can be."""
    for depth in range(1, len(name) + 1):
        yield Path(*name[:depth], "__init__.py")
        yield Path(*name[: depth - 1], f"{name[depth - 1]}.py")
