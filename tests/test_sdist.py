"""The sdist holds what builds the wheel, and nothing else of a working clone."""

import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.runner.harness import REPOSITORY, git

pytestmark = pytest.mark.slow

BUILD_FILES = {"pyproject.toml", "README.md", "LICENSE", ".gitignore", "tools/sdist.py"}
PACKAGED = {"audit/version.py", "implementations/c/a b.c", "protocols/axes/mnist.toml"}
EVIDENCE = {"reports/evidence/records/a.json", "tests/test_a.py", "docs/README.md"}
UNTRACKED = {"campaign/checkpoints/a.npz", "notes.txt", "audit/scratch.py", "protocols/my.toml"}


def build(target, folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return next((folder / "dist").glob("*.whl" if target == "wheel" else "*.tar.gz"))


def files_in(sdist):
    with tarfile.open(sdist) as archive:
        return {name.partition("/")[2] for name in archive.getnames()}


def test_only_tracked_files_that_build_the_wheel_are_packed(tmp_path):
    clone = tmp_path / "clone"
    for name in BUILD_FILES | PACKAGED | EVIDENCE | UNTRACKED:
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        real = REPOSITORY / name
        (clone / name).write_bytes(real.read_bytes() if real.exists() else b"")
    git("init", clone)
    git("-C", clone, "add", *BUILD_FILES, *PACKAGED, *EVIDENCE)
    sdist = build("sdist", clone)
    assert files_in(sdist) == BUILD_FILES | PACKAGED | {"PKG-INFO"}

    shutil.unpack_archive(sdist, tmp_path / "unpacked")
    (unpacked,) = (tmp_path / "unpacked").iterdir()
    with zipfile.ZipFile(build("wheel", unpacked)) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == PACKAGED
    assert files_in(build("sdist", unpacked)) == files_in(sdist)
