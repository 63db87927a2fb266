"""The cores, memory and GPUs that this process may use."""

import os
import re
import subprocess

import psutil

from audit.runner.workers import cgroups

# One network is too small to fill a GPU.
_WORKERS_PER_GPU = 4
_MOST_HOSTED_PER_GPU = 16


def usable_cores() -> int:
    """Those that this process may run on, within any quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *cgroups.core_limits()])


def usable_memory() -> int:
    """In bytes, within any limit."""
    total: int = psutil.virtual_memory().total
    return min([total, *cgroups.memory_limits()])


def listed_gpus() -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, one for each GPU. A framework may be able to use none."""
    installed = _of_each_gpu("uuid")
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return installed if chosen is None else _visible(chosen, len(installed) or None)


def _visible(chosen: str, installed: int | None) -> list[str]:
    """As CUDA reads the list: an invalid entry, such as -1, ends it, and a repeat empties it."""
    gpus: list[str] = []
    prefix = chosen[:4] if chosen.startswith(("GPU-", "MIG-")) else None
    for entry in map(str.strip, chosen.split(",")):
        if prefix:
            gpu = entry if entry.startswith(prefix) else None
        else:
            digits = re.match(r"\+?[0-9]+", entry)
            exists = digits and (installed is None or int(digits[0]) < installed)
            gpu = str(int(digits[0])) if digits and exists else None
        if gpu is None:
            break
        if gpu in gpus:
            return []
        gpus.append(gpu)
    return gpus


def is_exclusive() -> bool:
    """A GPU in exclusive mode admits one process."""
    return any(mode.startswith("Exclusive") for mode in _of_each_gpu("compute_mode"))


def workers_per_gpu(hosted: bool, each: int) -> int:
    """A host has more, as far as the smallest card has `each` bytes for them."""
    if not hosted:
        return 1 if is_exclusive() else _WORKERS_PER_GPU
    mebibytes = [int(word) for word in _of_each_gpu("memory.total") if word.isdecimal()]
    fitting = min(mebibytes, default=0) * 2**20 // each
    return max(_WORKERS_PER_GPU, min(_MOST_HOSTED_PER_GPU, fitting))


def _of_each_gpu(field: str) -> list[str]:
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(query, text=True, timeout=30, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.split()
