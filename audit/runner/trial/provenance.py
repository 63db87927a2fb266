"""Where and with what a result was computed. Holds no host name, user name or path."""

import platform
import re
import shutil
import subprocess
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np

from audit.store.clone import GitError, git
from audit.version import __version__

_PACKAGES = ("audit", "implementations", "protocols")
_CHANGED = "+changes"
_CPU_INFO = Path("/proc/cpuinfo")


def timestamp(precision: str = "seconds") -> str:
    return datetime.now(UTC).isoformat(timespec=precision)


@cache
def processor() -> str:
    """Its name and, where the system tells it, the model number that the name may hide."""
    try:
        if platform.system() == "Darwin":
            query = [shutil.which("sysctl") or "/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(query, text=True, timeout=10).strip()
        lines = _CPU_INFO.read_text().splitlines()
    except (OSError, subprocess.SubprocessError):
        lines = []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    if {"model name", "cpu family", "model"} <= facts.keys():
        return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']})"
    if {"CPU implementer", "CPU part"} <= facts.keys():
        return f"Arm (implementer {facts['CPU implementer']}, part {facts['CPU part']})"
    return platform.processor() or platform.machine()


@cache
def machine_environment() -> dict[str, str]:
    return {
        "release": __version__,
        "commit": _commit(),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "processor": processor(),
    }


def has_uncommitted_code() -> bool:
    return machine_environment()["commit"].endswith(_CHANGED)


def is_committed(commit: str) -> bool:
    """Whether an environment's `commit` names the code that ran."""
    return re.fullmatch("[0-9a-f]+", commit) is not None


@cache
def code_commit() -> str:
    """The last one that changed the code, so that committing a report does not outdate it."""
    return _commit(*_PACKAGES)


def _commit(*changing: str) -> str:
    root = Path(__file__).parents[3]
    if not (root / ".git").exists():
        return "unknown"
    try:
        commit = git(root, "rev-list", "-1", "HEAD", "--", *changing)[:12] or "unknown"
        changed = git(root, "status", "--porcelain", "--", *_PACKAGES)
    except GitError:
        return "unknown"
    return f"{commit}{_CHANGED}" if changed else commit
