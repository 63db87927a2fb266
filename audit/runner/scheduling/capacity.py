"""How many trials this machine should run at once."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from audit.runner.scheduling.jobs import Job
from audit.runner.workers.devices import Placement
from audit.runner.workers.hardware import usable_cores, usable_memory, workers_per_gpu
from implementations.models import Description, sized_like

WORKER_BYTES = 1_500_000_000
"""Enough for every shipped arm on either backend."""

# A framework, a data set and the networks that a worker keeps.
_BASE_BYTES = 1_000_000_000
# With its gradient, Adam's moments, and the copies that a checkpoint and its snapshots make.
_BYTES_PER_PARAMETER = 40
# With what the backward pass keeps of it, its gradient, and the allocator's slack.
_BYTES_PER_ACTIVATION = 10


class Capacity(NamedTuple):
    workers: int
    note: str | None = None
    """Says so if a trial's size has lowered the count, or is too much for the machine."""


def worker_bytes(model: Description, batch_size: int) -> int:
    """An estimate of a worker's peak, meant to err on the high side."""
    model = sized_like(model)
    values = model.activation_count()
    parameters = sum(parameter.size for parameter in model.parameters())
    needed = parameters * _BYTES_PER_PARAMETER + batch_size * values * _BYTES_PER_ACTIVATION
    return max(WORKER_BYTES, _BASE_BYTES + needed)


def most_workers(
    placement: Placement, threads: int = 1, each: int = WORKER_BYTES, *, hosted: bool = False
) -> int:
    workers = min(usable_cores() // threads, usable_memory() // each)
    if placement.gpus:
        workers = min(workers, workers_per_gpu(hosted, each) * len(placement.gpus))
    return max(1, workers)


def capacity_for(
    jobs: Sequence[Job], asked: int | None, placement_of: Callable[[str], Placement]
) -> Capacity:
    """Any worker may get the largest trial. The device is that of most trials."""
    if not jobs:
        return Capacity(asked or most_workers(Placement("cpu")))
    ((backend, _),) = Counter(job.trial.backend for job in jobs).most_common(1)
    placement, threads = placement_of(backend), jobs[0].computation.threads
    shapes = {(job.trial.model, job.trial.batch_size): job for job in reversed(jobs)}
    largest = max(shapes, key=lambda shape: worker_bytes(*shape))
    each, memory = worker_bytes(*largest), usable_memory()
    on_gpus = [job for job in jobs if placement_of(job.trial.backend).gpus]
    hosted = all(placement_of(j.trial.backend).hosts(j.trial, j.computation) for j in on_gpus)
    workers = asked or most_workers(placement, threads, each, hosted=hosted)
    if each == WORKER_BYTES:
        return Capacity(workers)
    need = f"{shapes[largest].label} may need {each / 1e9:.1f} GB of the {memory / 1e9:.1f} here"
    if (at_once := min(workers, len(jobs))) * each > memory:
        return Capacity(workers, f"{need}, so {at_once} at once may run out of memory")
    if not asked and workers < most_workers(placement, threads, hosted=hosted):
        return Capacity(workers, f"{need}, so trials run {workers} at once")
    return Capacity(workers)
