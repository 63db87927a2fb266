"""While a user's code runs: gives it the trial's copies of its files, and refuses any other."""

import ast
import atexit
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import Any, NoReturn

from implementations import read_hooks
from implementations.kept_files import BESIDE, INDEX, KeptFile, located, spelled
from implementations.named_files import DECLARATION
from implementations.reading_calls import LISTINGS, PROBES, ReadingCalls
from implementations.user_code import UserCodeError, explanation


class FileAccess:
    """`named` are the paths that were looked for when the code was read; `files` were found."""

    def __init__(
        self, file: Path, folder: Path, files: tuple[KeptFile, ...], named: Iterable[str]
    ) -> None:
        self._file, self._folder, self._files, self._named = file, folder, files, set(named)
        self._root = Path(tempfile.gettempdir(), f"audit-files-{secrets.token_hex(8)}")
        self._refusal: Exception | None = None
        self._copies: set[str] | None = None
        self._depth = 0
        atexit.register(self._remove_copies)

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Raises a refusal even if the code caught it, and went on with defaults."""
        self._depth += 1
        try:
            # A traced graph may hold a copy's path from before.
            self._copied()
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
            shown = explanation(refusal, self._file, self._folder) or str(refusal)
            raise UserCodeError(shown.replace(f"{UserCodeError.__name__}: ", "", 1))

    def argument(self, given: Any, reader: str) -> Any:
        """What a reader gets in place of `given`, which need not be a path."""
        if type(given) in (list, tuple):
            return type(given)(self.argument(item, reader) for item in given)
        if not isinstance(given, str | PurePath):
            return given
        path = located(str(given), self._folder)
        if reader in LISTINGS:
            self.check(path, listing=True)
            return given
        if (copy := self.copy_of(given)) is not given or read_hooks.is_not_the_users(path):
            return copy
        if not self._is_named(path):
            imaginary = spelled(path, self._folder) != path
            certain = isinstance(given, PurePath) or reader in PROBES
            if imaginary or certain or any(map(os.path.exists, (path, path + INDEX))):
                self._refuse(str(given))
        elif os.path.isfile(path):  # noqa: PTH113
            # It was absent when the trial was planned.
            return type(given)(self._place(path))
        elif os.path.isdir(path) and reader not in PROBES:  # noqa: PTH112
            self._refuse(str(given), listing=True)
        return given

    def copy_of(self, given: Any) -> Any:
        """That of a kept file, or of the folder that it is in. Anything else stays as it is."""
        if self._files and isinstance(given, str | PurePath) and str(given):
            path = located(str(given), self._folder)
            for original in () if read_hooks.was_written(path) else self._copied():
                if Path(original).is_relative_to(path) or original == path + INDEX:
                    return type(given)(self._place(path))
        return given

    def check(self, path: str, *, listing: bool = False) -> None:
        if Path(path).is_relative_to(self._root) or read_hooks.is_not_the_users(path):
            return
        if listing or not self._is_named(path) or os.path.exists(path):  # noqa: PTH110
            self._refuse(path, listing=listing)

    def check_import(self, path: str) -> None:
        if not read_hooks.is_not_the_users(path):
            self._fail(
                f"the code imports {path} through a change to sys.path, so an edit there would go "
                f"unnoticed; put the module beside {self._file}, or install it"
            )

    def _is_named(self, path: str) -> bool:
        return any(path == located(named, self._folder) for named in self._named)

    def _refuse(self, given: str, *, listing: bool = False) -> NoReturn:
        path = spelled(os.path.normpath(given), self._folder)
        written = repr(path)
        if path.startswith(BESIDE):
            path = path.removeprefix(BESIDE)
            written = f"Path(__file__).parent / {path!r}"
        self._fail(
            f"the code lists or reads the folder {path}, where a change would go unnoticed; "
            f"name each file that it needs in a list {DECLARATION} in {self._file}"
            if listing
            else f"the code reads {path}, which its text does not show, so an edit there would "
            f"go unnoticed; add `{DECLARATION} = [{written}]` to {self._file}, after its imports"
        )

    def _fail(self, problem: str) -> NoReturn:
        self._refusal = UserCodeError(problem).with_traceback(read_hooks.traceback_so_far())
        raise UserCodeError(problem)

    def _place(self, path: str) -> Path:
        return self._root.joinpath(*Path(path).parts[1:])

    def _copied(self) -> set[str]:
        if self._copies is None:
            kept = {located(file.path, self._folder): file for file in self._files}
            with read_hooks.paused():
                for path, file in kept.items():
                    self._root.mkdir(mode=0o700, exist_ok=True)
                    file.put(self._place(path))
            self._copies = set(kept)
        return self._copies

    def _remove_copies(self) -> None:
        self._copies = None
        with read_hooks.paused():
            shutil.rmtree(self._root, ignore_errors=True)


def with_reads_redirected(tree: ast.Module, calls: ReadingCalls) -> ast.Module:
    """Each path that goes to a reader first passes through `FileAccess.argument`."""
    reads = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
    readers = {path: calls.reader(call) for call in reads for path in calls.path_arguments(call)}

    class Redirect(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            self.generic_visit(node)
            if not isinstance(node, ast.expr) or node not in readers:
                return node
            method = ast.Attribute(ast.Name(read_hooks.ACCESS, ast.Load()), "argument", ast.Load())
            return ast.copy_location(
                ast.Call(method, [node, ast.Constant(readers[node])], []), node
            )

    Redirect().visit(tree)
    return ast.fix_missing_locations(tree)
