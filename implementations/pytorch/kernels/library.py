"""Compiles the C kernels for this processor on first use, and keeps the result in a cache."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from implementations.interface import CompilationError

SOURCES = Path(__file__).with_name("c")

_NATIVE = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
# No -ffast-math: it would reorder sums and lose NaNs.
_FLAGS = ("-O3", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", _NATIVE)
_SECONDS = 300


@dataclass(frozen=True)
class Library:
    functions: ctypes.CDLL
    name: str
    """The source, the vector width and the compiler: all in a build that can change rounding."""


_loaded: dict[tuple[Path, str], Library | CompilationError] = {}


def load_library(cache: Path) -> Library:
    """With the compiler that `CC` names. A failure is not tried again in this process."""
    key = cache, os.environ.get("CC") or "cc"
    if key not in _loaded:
        try:
            _loaded[key] = _load(cache, shlex.split(key[1]))
        except CompilationError as error:
            _loaded[key] = error
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            _loaded[key] = CompilationError(f"cannot build or load the compiled ones: {error}")
    if isinstance(library := _loaded[key], CompilationError):
        raise library
    return library


def _load(cache: Path, compiler: list[str]) -> Library:
    source = _digest(
        *_FLAGS[:-1], *(path.read_text("utf-8") for path in sorted(SOURCES.glob("*.[ch]")))
    )
    # The compiler's own macros list its version, and every instruction set that it would use here.
    macros = _run(compiler, *_FLAGS, "-dM", "-E", "-x", "c", os.devnull).splitlines()
    key = _digest(source, *compiler, *sorted(macros), *platform.libc_ver())
    # Loading a file that was cut short can crash, so its name carries its checksum.
    sound = (path for path in cache.glob(f"{key}-*.so") if path.name == _file_name(key, path))
    functions = ctypes.CDLL(str((next(sound, None) or _build(cache, compiler, key)).absolute()))
    functions.build_description.restype = ctypes.c_char_p
    return Library(functions, f"compiled {source[:8]}, {functions.build_description().decode()}")


def _build(cache: Path, compiler: list[str], key: str) -> Path:
    """Workers may do this at the same time: each renames a whole file into place."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        draft = Path(folder) / "kernels.so"
        sources = map(str, sorted(SOURCES.glob("*.c")))
        arguments = (*_FLAGS, "-shared", "-fvisibility=hidden", *sources, "-o", str(draft), "-lm")
        try:
            _run(compiler, *arguments, "-fopenmp")
        except CompilationError:
            # Apple's compiler has no OpenMP. The results are the same, on one core.
            _run(compiler, *arguments)
        return draft.replace(cache / _file_name(key, draft))


def _run(compiler: list[str], *arguments: str) -> str:
    try:
        result = subprocess.run(
            [*compiler, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_SECONDS,
            check=False,
        )
    except FileNotFoundError:
        raise CompilationError(
            f"there is no C compiler called {compiler[0]}; install GCC or Clang, or set CC"
        ) from None
    if result.returncode:
        lines = result.stderr.splitlines() or [f"exit status {result.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise CompilationError(f"{compiler[0]} could not build the compiled ones: {cause}")
    return result.stdout


def _file_name(key: str, built: Path) -> str:
    return f"{key}-{hashlib.sha256(built.read_bytes()).hexdigest()[:16]}.so"


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
