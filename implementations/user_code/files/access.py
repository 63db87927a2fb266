"""While a user's code runs: gives it the trial's copies of its files, and refuses any other."""

import ast
import atexit
import operator
import os
import secrets
import shutil
import tempfile
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from types import ModuleType
from typing import Any, NoReturn

from implementations.user_code.errors import UserCodeError, at_users_lines
from implementations.user_code.files import hooks
from implementations.user_code.files.calls import LISTINGS, PROBES, ReadingCalls, is_path_place
from implementations.user_code.files.kept import INDEX, KeptFile
from implementations.user_code.files.named import (
    BESIDE,
    DECLARATION,
    PROBE_DECLARATION,
    NamedPaths,
    located,
    spelled,
)


@dataclass
class FileAccess:
    _file: Path
    _folder: Path
    _files: tuple[KeptFile, ...]
    _named: NamedPaths
    """The paths that were looked for when the code was read. `_files` were found."""
    _calls: ReadingCalls

    def __post_init__(self) -> None:
        self._modules: set[str] = set()
        self._root = Path(tempfile.gettempdir(), f"audit-files-{secrets.token_hex(8)}")
        self._refusal: str | None = None
        self._copied = False
        self._copying = threading.Lock()
        self._depth = 0
        atexit.register(self._remove_copies)

    def watch_module(self, module: ModuleType, tree: ast.Module) -> None:
        """Before `tree` runs in it: `np.load(x)` becomes `self.reader(np.load, "load")(x)`.

        No hook sees a file that compiled code opens, so its path is changed on the way in.
        """
        hooks.install()
        vars(module)[hooks.ACCESS] = self
        self._modules.add(module.__name__)
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        for call in list(filter(self._calls.may_read, calls)):
            method = ast.Attribute(ast.Name(hooks.ACCESS, ast.Load()), "reader", ast.Load())
            chosen = ast.Call(method, [call.func, ast.Constant(self._calls.reader(call))], [])
            call.func = ast.copy_location(chosen, call.func)
        ast.fix_missing_locations(tree)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Raises a refusal even if the code caught it, and went on with defaults."""
        self._depth += 1
        try:
            # A traced graph may hold a copy's path from before.
            self._copy()
            yield
        except Exception:
            if self._refusal is None:
                raise
        finally:
            self._depth -= 1
            if not self._depth:
                self._remove_copies()
        if refusal := self._refusal:
            self._refusal = None
            raise UserCodeError(refusal)

    def reader(self, function: Any, name: str) -> Any:
        """What is called in place of a function that is named like a reader."""
        inner = function.func if isinstance(function, partial) else function
        if getattr(inner, "__module__", None) in self._modules:
            return function
        if isinstance(owner := getattr(function, "__self__", None), PurePath):
            return getattr(self._argument(owner, name), function.__name__)
        return partial(self._call, function, name)

    def _call(self, function: Any, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        def passed(place: int | str, given: Any) -> Any:
            return self._argument(given, name) if is_path_place(name, place) else given

        return function(
            *[passed(place, given) for place, given in enumerate(arguments)],
            **{place: passed(place, given) for place, given in keywords.items()},
        )

    def _argument(self, given: Any, reader: str) -> Any:
        """`given` itself, unless a path in it is redirected."""
        if type(given) in (list, tuple):
            items = [self._path(item, reader) for item in given]
            return given if all(map(operator.is_, items, given)) else type(given)(items)
        return self._path(given, reader)

    def _path(self, given: Any, reader: str) -> Any:
        if not isinstance(given, str | PurePath):
            return given
        path, probing = located(str(given), self._folder), reader in PROBES
        if reader in LISTINGS:
            self.check(path, listing=True)
            return given
        if (copy := self.copy_of(given, probing=probing)) is not given or self._is_free(path):
            return copy
        if not self._is_among(path, self._named.read | (self._named.probed if probing else set())):
            imaginary = spelled(path, self._folder) != path
            certain = isinstance(given, PurePath) or probing
            if imaginary or certain or any(map(os.path.exists, (path, path + INDEX))):
                self._refuse(str(given), probing=probing)
        elif os.path.isfile(path):  # noqa: PTH113
            # It was absent when the trial was planned.
            return type(given)(self._place(path))
        elif os.path.isdir(path) and not probing:  # noqa: PTH112
            self._refuse(str(given), listing=True)
        return given

    def copy_of(self, given: Any, *, probing: bool = False) -> Any:
        """That of a kept file, or of the folder that it is in. Anything else stays as it is."""
        if self._files and isinstance(given, str | PurePath) and str(given):
            path = located(str(given), self._folder)
            if hooks.was_written(path) or self._is_among(path, self._named.outputs):
                return given
            for file in (file for file in self._files if file.sha256 or probing):
                original = located(file.path, self._folder)
                if Path(original).is_relative_to(path) or original == path + INDEX:
                    self._copy()
                    return type(given)(self._place(path, stand_in=not file.sha256))
        return given

    def check(self, path: str, *, listing: bool = False) -> None:
        if self._is_free(path, listing=listing):
            return
        if listing or not self._is_among(path, self._named.read) or os.path.exists(path):  # noqa: PTH110
            self._refuse(path, listing=listing)

    def check_import(self, path: str) -> None:
        if not hooks.is_not_the_users(path):
            self._fail(
                f"the code imports {path} through a change to sys.path, so an edit there would go "
                f"unnoticed; put the module beside {self._file}, or install it"
            )

    def _is_free(self, path: str, *, listing: bool = False) -> bool:
        if not listing and self._is_among(path, self._named.outputs):
            return True
        return Path(path).is_relative_to(self._root) or hooks.is_not_the_users(path)

    def _is_among(self, path: str, named: Iterable[str]) -> bool:
        return any(path == located(each, self._folder) for each in named)

    def _refuse(self, given: str, *, listing: bool = False, probing: bool = False) -> NoReturn:
        verb, declaration = ("looks for", PROBE_DECLARATION) if probing else ("reads", DECLARATION)
        path = spelled(os.path.normpath(given), self._folder)
        written = repr(path)
        if path.startswith(BESIDE):
            path = path.removeprefix(BESIDE)
            written = f"Path(__file__).parent / {path!r}"
        self._fail(
            f"the code lists or reads the folder {path}, where a change would go unnoticed; "
            f"name each file that it needs in a list {DECLARATION} in {self._file}"
            if listing
            else f"the code {verb} {path}, which its text does not show, so an edit there would "
            f"go unnoticed; add `{declaration} = [{written}]` to {self._file}, after its imports"
        )

    def _fail(self, problem: str) -> NoReturn:
        with hooks.paused():
            shown = at_users_lines(problem, traceback.extract_stack(), self._file, self._folder)
        self._refusal = shown or problem
        raise UserCodeError(problem)

    def _place(self, path: str, *, stand_in: bool = False) -> Path:
        # Apart, or a reader that is given their folder would take stand-ins for the files.
        return self._root.joinpath("tested" if stand_in else "read", *Path(path).parts[1:])

    def _copy(self) -> None:
        with self._copying, hooks.paused():
            for file in () if self._copied else self._files:
                self._root.mkdir(mode=0o700, exist_ok=True)
                file.put(self._place(located(file.path, self._folder), stand_in=not file.sha256))
            self._copied = True

    def _remove_copies(self) -> None:
        self._copied = False
        with hooks.paused():
            shutil.rmtree(self._root, ignore_errors=True)
