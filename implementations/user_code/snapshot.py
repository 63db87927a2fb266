"""A copy of a user's code, which travels with a trial and is kept in its record."""

import ast
import hashlib
import json
import linecache
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from implementations.user_code.files import hooks
from implementations.user_code.files.access import FileAccess, with_reads_redirected
from implementations.user_code.files.calls import ReadingCalls
from implementations.user_code.files.kept import KeptFile, keep_files, note_files
from implementations.user_code.files.named import NamedPaths, named_paths
from implementations.user_code.imports import imported_names, local_imports
from implementations.user_code.loading import UserCodeError, defined, explained, read_source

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
        named = _named_paths(code)
        files = keep_files(named.read, folder) + note_files(named.probed, named.measured, folder)
        return replace(code, files=files, files_sought=True)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def sha256(self) -> str:
        # Nothing is added for code that reads no file, which so keeps its stored trials.
        files = [file.identity for file in self.files]
        return hashlib.sha256(json.dumps([self.source, self.modules, *files]).encode()).hexdigest()

    @property
    def place(self) -> str:
        """The file, with the line of its function or class if it is written there."""
        nodes = ast.parse(self.source).body
        lines = [node.lineno for node in nodes if getattr(node, "name", None) == self.name]
        return f"{self.file}, line {lines[-1]}" if lines else self.file

    @property
    def backend(self) -> str | None:
        """The one whose framework it imports, unless it imports both or neither."""
        sources = (self.source, *(text for _, text in self.modules))
        names = {name[0] for text in sources for name in imported_names(text)}
        backends = {backend for name, backend in _BACKEND_OF.items() if name in names}
        return backends.pop() if len(backends) == 1 else None

    def load(self) -> Callable[..., Any]:
        """Run the copy afresh, and return its function or class."""
        hooks.install()
        importer = _Importer(self)
        importer.install()
        with self.explained():
            module = importer.run_main()
        return defined(module, self.name, Path(self.file))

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


def _text(file: Path) -> str:
    if file.is_file():
        _check_size(file, file.stat().st_size)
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


def _check_size(file: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserCodeError(
            f"{file} and the files that it imports are kept with every record, so they may be "
            f"at most {MAX_BYTES:,} bytes; install the rest as a package"
        )


def _imaginary_folder(code: UserCode) -> Path:
    """Deep enough for the code to go up from it, to a file in another folder."""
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
    return FileAccess(Path(file), _imaginary_folder(code), code.files, _named_paths(code))


class _Importer(MetaPathFinder, Loader):
    """Serves the copy's modules from memory, by their own names and to relative imports."""

    def __init__(self, code: UserCode) -> None:
        self._code = code
        self._sources = {Path(path): text for path, text in code.modules}
        self._calls = ReadingCalls(map(ast.parse, (code.source, *self._sources.values())))
        self._package = f"user_code_{code.sha256[:12]}"

    def install(self) -> None:
        # Two ideas may each have a `layers.py` of their own.
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and isinstance(vars(module).get("__loader__"), _Importer):
                del sys.modules[name]
        others = (f for f in sys.meta_path if not isinstance(f, _Importer) or f._code != self._code)
        sys.meta_path[:] = [self, *others]

    def run_main(self) -> ModuleType:
        module = module_from_spec(ModuleSpec(f"{self._package}.main", self))
        sys.modules[module.__name__] = module
        self._run(module, Path(self._code.file), self._code.source)
        return module

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        folder = Path(*(part for part in fullname.split(".") if part != self._package))
        is_package = not folder.parts or any(folder in known.parents for known in self._sources)
        file = folder / "__init__.py" if is_package else folder.with_suffix(".py")
        if not is_package and file not in self._sources:
            return None
        return ModuleSpec(fullname, self, loader_state=file, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        file = module.__spec__.loader_state
        self._run(module, file, self._sources.get(file, ""))

    def _run(self, module: ModuleType, file: Path, source: str) -> None:
        path = module.__file__ = str(_imaginary_folder(self._code) / file)
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        tree = ast.parse(source, path)
        if self._code.files_sought or self._code.files:
            _file_access(self._code, self._code.file).attach(module)
            tree = with_reads_redirected(tree, self._calls)
        exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
