"""`make install`, with make-believe Pythons and pip, so that nothing is downloaded."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

# It claims a version, makes a .venv of itself, and has a pip that only takes notes.
PYTHON = """#!{real} -S
import os, pathlib, platform, runpy, shutil, sys
system, machine, release = os.environ.get("SYSTEM", "Linux x86_64 2.28").split()
platform.system, platform.machine = lambda: system, lambda: machine
platform.mac_ver = lambda: (release if system == "Darwin" else "", (), machine)
platform.libc_ver = lambda: ("glibc", release) if release[0] == "2" else ("", "")
sys.executable, arguments = os.path.abspath(sys.argv[0]), sys.argv[1:]
if arguments[0] == "-c":
    if "torch" in arguments[1] or ("pip" in arguments[1] and "NO_PIP" in os.environ):
        sys.exit("not installed")
    print("{version}")
elif arguments[:2] == ["-m", "venv"]:
    shutil.rmtree(".venv", ignore_errors=True)
    os.makedirs(".venv/bin")
    shutil.copy(sys.executable, ".venv/bin/python")
elif arguments[:2] == ["-m", "ensurepip"]:
    print("pip is added", file=sys.stderr)
elif arguments[:2] == ["-m", "pip"]:
    print("pip of {version}:", *arguments[2:])
    sys.exit("PIP_FAILS" in os.environ)
else:
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")
"""


@pytest.fixture
def make(tmp_path):
    shutil.copytree(ROOT / "tools", tmp_path / "tools")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (folder := tmp_path / "bin").mkdir()
    for tool in ("make", "touch"):
        (folder / tool).symlink_to(shutil.which(tool))
    for name, version in {"python3": "3.99", "python3.13": "3.13", "python3.12": "3.12"}.items():
        (folder / name).write_text(PYTHON.format(real=sys.executable, version=version))
        (folder / name).chmod(0o755)

    def run(*arguments, succeeds=True, **environment):
        result = subprocess.run(
            ["make", "install", *arguments],
            cwd=tmp_path,
            env={"PATH": os.fspath(folder), **environment},
            capture_output=True,
            text=True,
        )
        assert (result.returncode == 0) == succeeds, result.stderr
        return result.stdout + result.stderr

    return run


def test_a_wrong_python_is_told_of_one_that_is_installed(make, tmp_path):
    assert "not 3.99: run `make PYTHON=python3.13`" in make(succeeds=False)
    assert not (tmp_path / ".venv").exists()


def test_a_retry_does_not_keep_the_python_that_failed(make):
    assert "PYTHON=python3.12" in make("PYTHON=python3.13", succeeds=False, PIP_FAILS="1")
    assert "pip of 3.12" in make("PYTHON=python3.12")


@pytest.mark.parametrize(("left_by", "kept"), [("python3", False), ("python3.13", True)])
def test_only_an_unusable_venv_is_replaced(make, tmp_path, left_by, kept):
    subprocess.run([tmp_path / "bin" / left_by, "-m", "venv"], cwd=tmp_path, check=True)
    (tmp_path / ".venv" / "mine").touch()
    make("PYTHON=python3.12", succeeds=False, PIP_FAILS="1")
    assert (tmp_path / ".venv" / "mine").exists() == kept
    assert f"pip of {'3.13' if kept else '3.12'}" in make("PYTHON=python3.12")


def test_a_venv_without_pip_is_given_it(make, tmp_path):
    subprocess.run([tmp_path / "bin" / "python3.13", "-m", "venv"], cwd=tmp_path, check=True)
    assert "pip is added" in make(NO_PIP="1")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyTorch comes without CUDA")
def test_the_cuda_download_is_announced_and_can_be_avoided(make, tmp_path):
    assert "3 GB of CUDA libraries" in (said := make("PYTHON=python3.12"))
    assert "TORCH=cpu" in said
    assert "--index-url" not in said
    shutil.rmtree(tmp_path / ".venv")
    said = make("PYTHON=python3.12", "TORCH=cpu", "TORCH_CPU_INDEX=somewhere")
    assert "3 GB" not in said
    assert said.index("--index-url somewhere torch") < said.index(".[all]")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyTorch comes without CUDA")
@pytest.mark.parametrize("build", ["cu126", "CU126", "Cpu", "CPU"])
def test_a_build_comes_from_its_own_index_in_any_case(make, build):
    said = make("PYTHON=python3.12", f"TORCH={build}", "TORCH_INDEXES=somewhere")
    assert said.index(f"--index-url somewhere/{build.lower()} torch") < said.index(".[all]")


@pytest.mark.parametrize("build", ["gpu", "rocm", "cu12", "cpu cu126"])
def test_an_unknown_build_is_refused(make, tmp_path, build):
    said = make("PYTHON=python3.12", f"TORCH={build}", succeeds=False)
    assert f"TORCH={build} is unknown. Use TORCH=cpu or TORCH=cu126" in said
    assert not (tmp_path / ".venv").exists()


@pytest.mark.parametrize(
    ("macos", "freed"), [("12.7", ["torch"]), ("13.6.1", ["torch"]), ("14.0", []), ("10.16", [])]
)
def test_an_older_macos_is_freed_of_pytorchs_pin_alone(make, tmp_path, macos, freed):
    said = make("PYTHON=python3.12", SYSTEM=f"Darwin arm64 {macos}")
    used = tmp_path / said.split("--constraint ")[-1].split()[0]
    pinned, kept = (set(path.read_text().splitlines()) for path in (ROOT / "constraints.txt", used))
    assert [pin.partition("==")[0] for pin in pinned - kept] == freed
    assert (macos in said) == bool(freed)


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        ("Darwin x86_64 14.5", "Intel"),
        ("Linux x86_64 2.17", "2.17"),
        ("Linux aarch64 musl", "glibc 2.28"),
        ("Linux ppc64le 2.34", "ppc64le"),
    ],
)
def test_a_system_without_pytorch_is_named_and_no_other_python(make, tmp_path, system, cause):
    said = make("PYTHON=python3.12", succeeds=False, SYSTEM=system)
    assert cause in said
    assert "python3.13" not in said
    assert not (tmp_path / ".venv").exists()


def test_windows_is_told_of_wsl(make):
    assert "WSL" in make(succeeds=False, OS="Windows_NT")


def test_every_dependency_has_a_lower_bound_that_its_pin_meets():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [project["optional-dependencies"][name] for name in ("torch", "tensorflow", "dask")]
    lines = (ROOT / "constraints.txt").read_text().lower().splitlines()
    pins = dict(line.partition(";")[0].split("==") for line in lines if not line.startswith("#"))
    for needed in map(Requirement, sum(extras, project["dependencies"])):
        assert ">=" in str(needed.specifier)
        assert pins[needed.name] in needed.specifier
