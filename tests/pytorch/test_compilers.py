"""Other people's compilers and OpenMP, played by a script around the real compiler."""

import os
import shutil

import pytest
import torch

from audit.runner.trial.building import build_network
from implementations.models import MNIST
from implementations.pytorch.kernels import library
from implementations.registry import open_backend

# It compiles at once, and has the faults that -D switches on.
SOURCE = r"""
#include "vector.h"
#ifdef ON_LOAD
__attribute__((constructor)) static void on_load(void) { abort(); }
#endif
EXPORTED double train_step(void) {
#if defined(SECOND_OPENMP) && defined(_OPENMP)
    if (!getenv("KMP_DUPLICATE_LIB_OK")) fputs("OMP: Error #15\nOMP: Hint\n", stderr), abort();
#endif
#ifdef ILLEGAL
    __builtin_trap();
#endif
    return 0;
}
EXPORTED void predict(void) {}
EXPORTED int has_openmp(void) {
#ifdef _OPENMP
    return 1;
#endif
    return 0;
}
"""
COMPILER = os.environ.get("CC", "cc")
NO_OPENMP = 'case "$*" in *-fopenmp*) echo "ld: cannot find -lgomp" >&2; exit 1;; esac'


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Builds a network as a new worker would. Gives it, and the compiler's commands that link."""
    (sources := tmp_path / "c").mkdir()
    for name in ("build.c", "vector.h"):
        shutil.copy(library.SOURCES / name, sources)
    (sources / "network.c").write_text(SOURCE)
    monkeypatch.setattr(library, "SOURCES", sources)
    monkeypatch.setenv("AUDIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CC", str(script := tmp_path / "cc"))

    def start(flags="", first="", threads=1):
        (log := tmp_path / "log").write_text("")
        script.write_text(f'#!/bin/sh\necho "$*" >>"{log}"\n{first}\nexec {COMPILER} {flags} "$@"')
        script.chmod(0o755)
        monkeypatch.setattr(library, "_loaded", {})
        backend = open_backend("torch", threads=threads)
        built = build_network(backend, MNIST, MNIST.initial_weights(0), "auto")
        return built, [line for line in log.read_text().splitlines() if "-shared" in line]

    yield start
    torch.set_num_threads(1)


@pytest.fixture
def untried(monkeypatch):
    monkeypatch.setattr(library, "_TRIAL_LOAD", ("true",))


def has_openmp(built):
    return built.network._functions.has_openmp()


def test_a_second_openmp_leaves_the_compiled_kernels_on_one_core(start, monkeypatch):
    monkeypatch.setenv("KMP_DUPLICATE_LIB_OK", "TRUE")
    built, _ = start("-DSECOND_OPENMP", threads=2)
    assert not has_openmp(built)
    assert built.notice.endswith("OMP: Error #15")


@pytest.mark.parametrize("fault", ["-DON_LOAD", "-DILLEGAL"])
def test_a_build_that_would_end_the_process_gives_way_to_stock(start, tmp_path, fault):
    built, _ = start(fault)
    assert built.kernels == "stock"
    assert "cannot run beside PyTorch" in built.notice
    assert not list((tmp_path / "cache" / "kernels").iterdir())


def test_a_serial_build_is_replaced_once_there_is_openmp(start, untried):
    serial, _ = start(first=NO_OPENMP, threads=2)
    assert not has_openmp(serial)
    assert serial.notice.endswith("cannot find -lgomp")
    threaded, _ = start(threads=2)
    assert (has_openmp(threaded), threaded.notice, threaded.kernels) == (1, None, serial.kernels)


@pytest.mark.parametrize(("first", "threads"), [("", 1), ("", 2), (NO_OPENMP, 1)])
def test_a_warm_start_neither_builds_nor_tries(start, untried, monkeypatch, first, threads):
    cold, _ = start(first=first, threads=threads)
    monkeypatch.setattr(library, "_TRIAL_LOAD", ("false",))
    warm, links = start(first=first, threads=threads)
    assert (warm.kernels, warm.notice, links) == (cold.kernels, None, [])


def test_the_openmp_that_pytorch_bundles_for_macos_is_tried_first(
    start, untried, tmp_path, monkeypatch
):
    (bundled := tmp_path / "libomp.dylib").write_text("not a library")
    monkeypatch.setattr(library, "_BUNDLED_OPENMP", bundled)
    built, links = start()
    assert [str(bundled) in link.split() for link in links] == [True, False]
    assert has_openmp(built)


@pytest.mark.parametrize(
    ("macros", "refused"),
    [("__GNUC__ 9", True), ("__GNUC__ 10", False), (r"__GNUC__ 4\n#define __clang__ 1", False)],
)
def test_a_gcc_that_is_too_old_is_told_the_minimum(start, untried, macros, refused):
    built, links = start(first=f'case "$*" in *-dM*) printf "#define {macros}\\n"; exit;; esac')
    assert (built.kernels == "stock", not links, "GCC 10" in str(built.notice)) == (refused,) * 3
