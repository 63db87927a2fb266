"""Compiles the C kernels for this processor on first use, and keeps the result in a cache."""

import contextlib
import ctypes
import hashlib
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from implementations.interface import CompilationError

SOURCES = Path(__file__).with_name("c")

_NATIVE = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
# No -ffast-math: it would reorder sums and lose NaNs.
_FLAGS = ("-O3", "-std=gnu11", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", _NATIVE)
_SECONDS = 300
# GCC 8 lacks __builtin_convertvector, and 9 misreads an initialiser of vectors.
_OLDEST_GCC = 10
# PyTorch's macOS wheel has this. A build that links any other copy aborts.
_BUNDLED_OPENMP = Path(torch.__file__).with_name("lib") / "libomp.dylib"
_TRIAL_LOAD = (sys.executable, "-P", "-m", "implementations.pytorch.kernels.trial_load")


@dataclass(frozen=True)
class Library:
    functions: ctypes.CDLL
    build: str
    """The vector width and the compiler, which can change rounding."""
    notice: str | None = None
    """Why it runs on one core, if more were asked for."""


_loaded: dict[tuple[Path, str, bool], Library | CompilationError] = {}


def load_library(cache: Path) -> Library:
    """With the compiler that `CC` names. A failure is not tried again in this process."""
    key = cache, os.environ.get("CC") or "cc", torch.get_num_threads() > 1
    if key not in _loaded:
        try:
            _loaded[key] = _load(cache, shlex.split(key[1]), wants_threads=key[2])
        except CompilationError as error:
            _loaded[key] = error
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            _loaded[key] = CompilationError(f"cannot build or load the compiled ones: {error}")
    if isinstance(library := _loaded[key], CompilationError):
        raise library
    return library


def _load(cache: Path, compiler: list[str], *, wants_threads: bool) -> Library:
    source = _digest(
        *_FLAGS[:-1], *(path.read_text("utf-8") for path in sorted(SOURCES.glob("*.[ch]")))
    )
    # The compiler's own macros list its version, and every instruction set that it would use here.
    macros = _run(compiler, *_FLAGS, "-dM", "-E", "-x", "c", os.devnull).splitlines()
    _refuse_old_gcc(compiler[0], macros)
    # A build is known to load only beside the PyTorch that it was tried with.
    beside = (torch.__version__, torch.__file__)
    key = _digest(source, *compiler, *sorted(macros), *platform.libc_ver(), *beside)
    threaded, serial, notice = f"{key}-openmp", f"{key}-serial", None
    # OpenMP may have been installed since a serial build, which matters only to several threads.
    built = _cached(cache, threaded) or (None if wants_threads else _cached(cache, serial))
    if not built:
        try:
            built = _build_with_openmp(cache, compiler, threaded)
        except CompilationError as error:
            built = _cached(cache, serial) or _build(cache, compiler, serial)
            if wants_threads:
                notice = f"the compiled kernels run on one core, for want of OpenMP: {error}"
    functions = ctypes.CDLL(str(built.absolute()))
    functions.build_description.restype = ctypes.c_char_p
    return Library(functions, functions.build_description().decode(), notice)


def _refuse_old_gcc(command: str, macros: list[str]) -> None:
    values = dict(line.removeprefix("#define ").partition(" ")[::2] for line in macros)
    # Clang calls itself GCC 4.
    if "__clang__" not in values and int(values.get("__GNUC__", _OLDEST_GCC)) < _OLDEST_GCC:
        raise CompilationError(
            f"{command} is GCC {values['__GNUC__']}, and the compiled ones need GCC {_OLDEST_GCC} "
            "or later, or Clang; install one, and set CC"
        )


def _cached(cache: Path, key: str) -> Path | None:
    # Loading a file that was cut short can crash, so its name carries its checksum.
    return next((p for p in cache.glob(f"{key}-*.so") if p.name == _file_name(key, p)), None)


def _build_with_openmp(cache: Path, compiler: list[str], key: str) -> Path:
    if _BUNDLED_OPENMP.exists():
        # Apple's Clang takes the flag only this way, which also links no OpenMP of its own.
        link = (str(_BUNDLED_OPENMP), f"-Wl,-rpath,{_BUNDLED_OPENMP.parent}")
        with contextlib.suppress(CompilationError):
            return _build(cache, compiler, key, "-Xclang", "-fopenmp", *link)
    return _build(cache, compiler, key, "-fopenmp")


def _build(cache: Path, compiler: list[str], key: str, *openmp: str) -> Path:
    """Workers may do this at the same time: each renames a whole file into place."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        draft = Path(folder).absolute() / "kernels.so"
        sources = map(str, sorted(SOURCES.glob("*.c")))
        arguments = (*_FLAGS, "-shared", "-fvisibility=hidden", *sources, "-o", str(draft), "-lm")
        _run(compiler, *arguments, *openmp)
        _try_apart(draft, compiler[0])
        return draft.replace(cache / _file_name(key, draft))


def _try_apart(draft: Path, maker: str) -> None:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # It lets two copies of OpenMP run, at the risk of wrong results.
    environment.pop("KMP_DUPLICATE_LIB_OK", None)
    # In the draft's folder, so that a core dump goes with it.
    result = _finished([*_TRIAL_LOAD, str(draft)], env=environment, cwd=draft.parent)
    if result.returncode:
        raise CompilationError(f"what {maker} built cannot run beside PyTorch: {_cause(result)}")


def _run(compiler: list[str], *arguments: str) -> str:
    try:
        result = _finished([*compiler, *arguments])
    except FileNotFoundError:
        raise CompilationError(
            f"there is no C compiler called {compiler[0]}; install GCC or Clang, or set CC"
        ) from None
    if result.returncode:
        raise CompilationError(f"{compiler[0]} could not build the compiled ones: {_cause(result)}")
    return result.stdout


def _finished(command: list[str], **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_SECONDS,
        check=False,
        **options,
    )


def _cause(failed: subprocess.CompletedProcess[str]) -> str:
    code, lines = failed.returncode, failed.stderr.strip().splitlines()
    ending = signal.strsignal(-code) if code < 0 else None
    last = ending or (lines[-1] if lines else f"exit status {code}")
    # A linker's own line says what is missing, and the compiler's after it only that it failed.
    return next((line for line in lines if re.search(r"[Ee]rror\b|cannot find", line)), last)


def _file_name(key: str, built: Path) -> str:
    return f"{key}-{hashlib.sha256(built.read_bytes()).hexdigest()[:16]}.so"


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]
