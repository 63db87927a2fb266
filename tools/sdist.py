"""Hatch's build hook for the sdist: the wheel's packages, without what Git does not track."""

import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class TrackedFiles(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        packages = self.metadata.hatch.build_targets["wheel"]["packages"]
        if (root / ".git").exists():
            listed = subprocess.check_output(["git", "ls-files", "-z", *packages], cwd=root)
            paths = [root / name for name in listed.decode().split("\0")]
        else:
            # An unpacked sdist or archive.
            everything = (path for package in packages for path in (root / package).rglob("*"))
            paths = [path for path in everything if "__pycache__" not in path.parts]
        for path in filter(Path.is_file, paths):
            build_data["force_include"][str(path)] = path.relative_to(root).as_posix()
