"""Runs a user's file: where it lies, as the check of a port does, or from a trial's copy."""

import ast
import hashlib
import importlib.abc
import linecache
import sys
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from implementations.user_code.errors import UserCodeError, explained
from implementations.user_code.source import read_python

Watch = Callable[[ModuleType, ast.Module], None]


class Loader(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Runs sources as if they lay beside `main`. `watch` sees each module and its tree first."""

    def __init__(self, main: Path, sha256: str, watch: Watch | None = None) -> None:
        # With a package of its own, `from .layers import …` works, and `model.py` hides no module.
        self.package = f"user_code_{sha256[:12]}"
        self._main, self._watch = main, watch
        self._sources: dict[Path, str] = {}

    def run_main(self, source: str, stem: str = "main") -> ModuleType:
        module = module_from_spec(ModuleSpec(f"{self.package}.{stem}", self))
        sys.modules[module.__name__] = module
        self._run(module, self._main, source)
        return module

    def serve(self, sources: Mapping[str, str]) -> None:
        """Let these files be imported from memory, by their own names and relatively."""
        self._sources = {Path(path): text for path, text in sources.items()}
        # Two ideas may each have a `layers.py` of their own.
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and isinstance(vars(module).get("__loader__"), Loader):
                del sys.modules[name]
        others = (f for f in sys.meta_path if getattr(f, "package", None) != self.package)
        sys.meta_path[:] = [self, *others]

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        folder = Path(*(part for part in fullname.split(".") if part != self.package))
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
        path = module.__file__ = str(self._main.parent / file)
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
        tree = ast.parse(source, path)
        if self._watch:
            self._watch(module, tree)
        exec(compile(tree, path, "exec", dont_inherit=True), vars(module))


def defined(module: ModuleType, name: str, file: Path) -> Callable[..., Any]:
    known = [key for key, value in vars(module).items() if callable(value)]
    if name in known:
        return cast(Callable[..., Any], vars(module)[name])
    if name in vars(module):
        raise UserCodeError(f"{name} in {file} is not a function or a class")
    hint = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, 1))
    raise UserCodeError(f"{file} defines no {name!r}{hint}")


def load(file: Path, name: str) -> Callable[..., Any]:
    """From where it lies: Python finds the modules beside it, and it reads what it likes."""
    source, main = read_python(file), file.resolve()
    loader = Loader(main, hashlib.sha256(bytes(main.parent)).hexdigest())
    sys.modules.setdefault(loader.package, ModuleType(loader.package)).__path__ = [str(main.parent)]
    if str(main.parent) not in sys.path:
        sys.path.insert(0, str(main.parent))
    # Cached bytecode would litter the user's folder, and can outlive an edit of the same size.
    sys.dont_write_bytecode = True
    with explained(file):
        return defined(loader.run_main(source, main.stem.replace(".", "_")), name, file)
