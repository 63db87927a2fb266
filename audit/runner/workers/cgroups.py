"""Linux's limits on this process, which containers and batch schedulers set.

loky's `cpu_count` reads only the root group, where a batch job's quota is not, and no memory limit.
"""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def memory_limits() -> Iterator[int]:
    """In bytes."""
    for group in _groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            yield from _numbers(group / name)


def core_limits() -> Iterator[int]:
    for group in _groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            match [number for name in names for number in _numbers(group / name)]:
                case [quota, period]:
                    yield math.ceil(quota / period)


def _groups(controller: str) -> Iterator[Path]:
    """This process's and all above it, since Slurm limits the job and not its tasks."""
    with contextlib.suppress(OSError):
        for line in _MEMBERSHIP.read_text(errors="surrogateescape").splitlines():
            # Version 2 names no controllers. Version 1 has a folder for each set of them.
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_MOUNT / controllers / group for group in (own, *own.parents))


def _numbers(file: Path) -> list[int]:
    """No limit is written as "max" or as -1, or has no file."""
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []
