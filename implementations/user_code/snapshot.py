"""A copy of a user's code, which travels with a trial and is kept in its record."""

import ast
import hashlib
import json
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from implementations.user_code.errors import UserCodeError, explained
from implementations.user_code.files.access import FileAccess
from implementations.user_code.files.calls import ReadingCalls
from implementations.user_code.files.kept import KeptFile, keep_files
from implementations.user_code.files.named import NamedPaths, named_paths
from implementations.user_code.loader import Loader, defined
from implementations.user_code.source import imported_names, local_imports, read_python

# Every record and every arm of a manifest holds a copy.
MAX_BYTES = 250_000

_BACKEND_OF = {"torch": "torch", "tensorflow": "tensorflow", "keras": "tensorflow"}


@dataclass(frozen=True)
class UserCode:
    """`FILE.py:NAME` as it was when it was read. Only `load` runs it."""

    file: str = field(compare=False)
    """Without its folder. It is for messages, and no part of a trial's identity."""
    name: str
    source: str = field(repr=False)
    modules: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    """The path and source of each file beside it that it imports."""
    files: tuple[KeptFile, ...] = field(default=(), repr=False)
    """Those that it reads or tests."""
    files_sought: bool = field(default=False, repr=False, compare=False)
    """False in a record from before files were kept. Its code reads the disk, as it did then."""

    @classmethod
    def read(cls, file: Path, name: str) -> Self:
        """The same text gives the same copy, whatever its encoding, line ends and final newline."""
        source, folder = _text(file), file.resolve().parent
        beside = local_imports([file.resolve()], folder)
        modules = tuple((path.as_posix(), _text(folder / path)) for path in beside)
        _check_size(file, len(source) + sum(len(text) for _, text in modules))
        code = cls(file.name.encode(errors="replace").decode(), name, source, modules)
        return replace(code, files=keep_files(_named_paths(code), folder), files_sought=True)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def sha256(self) -> str:
        # Nothing is added for code that reads no file, which so keeps its stored trials.
        files = [file.identity for file in self.files]
        return hashlib.sha256(json.dumps([self.source, self.modules, *files]).encode()).hexdigest()

    @property
    def sources(self) -> tuple[str, ...]:
        return self.source, *(text for _, text in self.modules)

    @property
    def place(self) -> str:
        """The file, with the line of its function or class if it is written there."""
        nodes = ast.parse(self.source).body
        lines = [node.lineno for node in nodes if getattr(node, "name", None) == self.name]
        return f"{self.file}, line {lines[-1]}" if lines else self.file

    @property
    def backend(self) -> str | None:
        """The one whose framework it imports, unless it imports both or neither."""
        names = {name[0] for text in self.sources for name in imported_names(text)}
        backends = {backend for name, backend in _BACKEND_OF.items() if name in names}
        return backends.pop() if len(backends) == 1 else None

    def load(self, module: ModuleType | None = None) -> Callable[..., Any]:
        """Its function or class: in what `run` gave, or else from running the copy afresh."""
        return defined(module or self.run(), self.name, Path(self.file))

    def run(self) -> ModuleType:
        access = _file_access(self, self.file)
        watch = access.watch_module if self.files_sought or self.files else None
        loader = Loader(_imaginary_folder(self) / self.file, self.sha256, watch)
        loader.serve(dict(self.modules))
        with self.explained():
            return loader.run_main(self.source)

    def check_shape(self, role: str, given: tuple[int, ...], returned: tuple[int, ...]) -> None:
        """Broadcasting would let many a wrong shape pass."""
        expected = given[:-1] if role == "coupling" else given
        if returned != expected:
            raise UserCodeError(
                f"{self} was given the shape {given} and returned {returned}; "
                f"the {role} must return {expected}"
            )

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn an exception that passed through this code into `UserCodeError`.

        So too any read of a file that the copy does not account for.
        """
        access = _file_access(self, self.file)
        with explained(Path(self.file), _imaginary_folder(self)), access.watched():
            yield


@contextmanager
def all_explained(codes: Iterable[UserCode]) -> Iterator[None]:
    with ExitStack() as explaining:
        for code in codes:
            explaining.enter_context(code.explained())
        yield


def _text(file: Path) -> str:
    if file.is_file():
        _check_size(file, file.stat().st_size)
    return read_python(file)


def _check_size(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserCodeError(
            f"{file} and the files that it imports are kept with every record, so they may be "
            f"at most {MAX_BYTES:,} bytes; install the rest as a package"
        )


def _imaginary_folder(code: UserCode) -> Path:
    """That of `__file__`. Deep enough for the code to go up from it, to another folder."""
    return Path("/copy-of-the-code-alone", code.sha256[:12], *"_" * 12).absolute()


def _named_paths(code: UserCode) -> NamedPaths:
    folder = _imaginary_folder(code)
    sources = {folder / path: text for path, text in (*code.modules, (code.file, code.source))}
    try:
        with warnings.catch_warnings(action="ignore"):
            return named_paths(sources, code.name, folder)
    except RecursionError:
        # Any read is then refused when it happens.
        return NamedPaths()


@cache
def _file_access(code: UserCode, file: str) -> FileAccess:
    """Equal copies share one, unless their messages name another `file`."""
    calls = ReadingCalls(map(ast.parse, code.sources))
    return FileAccess(Path(file), _imaginary_folder(code), code.files, _named_paths(code), calls)
