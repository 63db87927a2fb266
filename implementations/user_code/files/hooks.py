"""Sees what a user's code opens through other libraries, whatever their functions are called."""

import builtins
import io
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from implementations.user_code.files.kept import MACHINE

ACCESS = "__file_access__"
"""The global by which each of the user's modules knows its `FileAccess`."""

_SYSTEM = (*MACHINE, "/etc/", "/lib/", "/usr/lib", "/usr/share/", "/usr/include/")
# Where libraries keep their settings, downloads and builds.
_CACHES = ("~/.cache", "~/.config", "~/.keras", "~/.triton", "~/Library/Caches")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "TORCH_HOME", "KERAS_HOME", "HF_HOME", "CUDA_HOME")
_IMPORTERS = ("importlib.", "_frozen_importlib", "zipimport")

_state = threading.local()
_threads = WeakKeyDictionary[threading.Thread, Any]()
"""The `FileAccess` of the code that started each. A pool's stack shows no frame of the user's."""
_written: set[str] = set()
_first_search_path: set[str] = set()


@cache
def install() -> None:
    """For the rest of the process. Nothing changes outside a user's calls and their threads."""
    _first_search_path.update(sys.path)
    sys.addaudithook(_audit)
    original = io.open

    @wraps(original)
    def redirected(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        if not set("wax") & set(mode) and (access := _caller()[0]):
            file = access.copy_of(file)
        return original(file, mode, *arguments, **keywords)

    vars(builtins)["open"] = vars(io)["open"] = redirected
    start = threading.Thread.start

    @wraps(start)
    def inheriting(self: threading.Thread) -> None:
        access, importing = _caller()
        if access and not importing:
            _threads[self] = access
        start(self)

    # Python 3.11 has no audit event for it.
    threading.Thread.start = inheriting  # type: ignore[method-assign]


@contextmanager
def paused() -> Iterator[None]:
    before, _state.paused = getattr(_state, "paused", False), True
    try:
        yield
    finally:
        _state.paused = before


def was_written(path: str) -> bool:
    """From its start, by the user's code in this process."""
    return not _written.isdisjoint((path, *map(str, Path(path).parents)))


def is_not_the_users(path: str) -> bool:
    """Whether it is the system's, an installed package's, or was made by the code itself."""
    if was_written(path) or f"{path}/".startswith(_SYSTEM):
        return True
    if {"site-packages", "dist-packages"} & set(Path(path).parts):
        return True
    packages = (
        vars(module).get("__path__")
        for name, module in list(sys.modules.items())
        if "." not in name and type(module) is type(sys)
    )
    folders = [folder for found in packages if isinstance(found, list) for folder in found]
    return any(map(Path(path).is_relative_to, [Path(os.__file__).parent, *folders]))


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))


def _caller() -> tuple[Any, bool]:
    """The innermost user's `FileAccess`, if any, and whether an import lies in between."""
    if getattr(_state, "paused", False):
        return None, False
    importing = False
    for frame in _frames():
        if access := frame.f_globals.get(ACCESS):
            return access, importing
        importing |= str(frame.f_globals.get("__name__")).startswith(_IMPORTERS)
    return _threads.get(threading.current_thread()) if _threads else None, importing


def _is_source_to_show(path: str) -> bool:
    """Tracebacks and warnings get their lines from `linecache`, which also reads data."""
    frames = list(_frames())
    is_source = path.endswith(".py") or any(f.f_code.co_filename == path for f in frames)
    return is_source and any(f.f_globals.get("__name__") == "linecache" for f in frames)


def _is_a_librarys_cache(path: str) -> bool:
    folders = (*map(os.path.expanduser, _CACHES), *filter(None, map(os.getenv, _CACHE_VARIABLES)))
    builds = f"{tempfile.gettempdir()}/torchinductor_"
    return path.startswith(builds) or any(map(Path(path).is_relative_to, folders))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.listdir", "os.scandir", "tempfile.mkdtemp"):
        return
    access, importing = _caller()
    if not access or isinstance(arguments[0], int):
        return
    with paused():
        path = os.path.abspath(os.fsdecode(arguments[0] or "."))  # noqa: PTH100 (no links followed)
        flags = arguments[2] if event == "open" else 0
        # A temporary file is opened by its folder's name.
        makes_file = flags & (os.O_TRUNC | os.O_EXCL) and not Path(path).is_dir()
        if event == "tempfile.mkdtemp" or makes_file:
            _written.add(path)
        if flags & (os.O_WRONLY | os.O_APPEND | os.O_TRUNC) or _is_a_librarys_cache(path):
            return
        if event == "open" and (flags & os.O_EXCL or Path(path).is_dir()):
            return
        if not importing and not _is_source_to_show(path):
            access.check(path, listing=event != "open")
        elif importing and event == "open" and _is_on_an_added_search_path(path):
            access.check_import(path)


def _is_on_an_added_search_path(path: str) -> bool:
    """Any other module is installed."""
    added = (os.path.abspath(f) for f in sys.path if f not in _first_search_path)  # noqa: PTH100
    return any(map(Path(path).is_relative_to, added))
