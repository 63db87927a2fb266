"""How many workers this machine can feed, and on which GPUs."""

import math
import os
import subprocess
from pathlib import Path

import psutil

from implementations.interface import Device

WORKER_BYTES = 1_500_000_000
WORKERS_PER_GPU = 4


def usable_cores() -> int:
    """Those that this process may run on, within any container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):
        return cores


def usable_memory() -> int:
    """In bytes, within any container's limit."""
    total: int = psutil.virtual_memory().total
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return total


def visible_gpus(device: Device) -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, one for each GPU. Found without loading a framework."""
    if device == "cpu":
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in chosen.replace(" ", "").split(",") if gpu and gpu != "-1"]
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=30).split()
    except (OSError, subprocess.SubprocessError):
        return []


def default_jobs(device: Device, threads: int = 1) -> int:
    jobs = min(usable_cores() // threads, usable_memory() // WORKER_BYTES)
    if gpus := visible_gpus(device):
        jobs = min(jobs, WORKERS_PER_GPU * len(gpus))
    return max(1, jobs)
