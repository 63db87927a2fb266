"""Finds the files in a folder that a Python file imports, without running any of them."""

import ast
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from implementations.user_code.loading import read_source

# These are installed, whatever lies in the folder: it may be a clone of this project.
_NEVER_LOCAL = {
    *sys.stdlib_module_names,
    *("audit", "implementations", "protocols", "keras", "numpy", "tensorflow", "torch"),
}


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
