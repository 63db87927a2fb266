"""The cores, memory and GPUs that this process may use."""

import os
import subprocess

import psutil

from audit.runner.workers import cgroups

# One network is too small to fill a GPU.
_WORKERS_PER_GPU = 4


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
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in chosen.replace(" ", "").split(",") if gpu and gpu != "-1"]
    return _of_each_gpu("uuid")


def workers_per_gpu() -> int:
    """A GPU in exclusive mode admits one process."""
    exclusive = any(mode.startswith("Exclusive") for mode in _of_each_gpu("compute_mode"))
    return 1 if exclusive else _WORKERS_PER_GPU


def _of_each_gpu(field: str) -> list[str]:
    query = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(query, text=True, timeout=30, stderr=subprocess.DEVNULL)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.split()
