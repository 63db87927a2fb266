"""Which device a backend trains on. The framework decides: a listed GPU may be of no use to it."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress

from audit.errors import InputError
from audit.runner.workers.hardware import listed_gpus, usable_cores
from audit.runner.workers.process import GpuRefusedError, WorkerError, WorkerProcess, headline
from implementations.interface import Device


@dataclass(frozen=True)
class Placement:
    device: Device
    """What workers are asked for. With "auto", each takes what its framework finds."""
    gpus: tuple[str, ...] = ()
    """To deal the workers out over."""
    why: str | None = None
    fell_back: bool = False
    """Whether a GPU was passed over, which every verb tells the user."""

    def gpu(self, worker: int) -> str | None:
        return self.gpus[worker % len(self.gpus)] if self.gpus else None

    def line(self, backend: str, environment: Mapping[str, str]) -> str:
        """For the user, from what a worker says that it has."""
        used = environment.get("device", self.device)
        name = f" ({environment['gpu']})" if "gpu" in environment else ""
        found = f"it finds {'no' if used == 'cpu' else 'a'} GPU"
        why = self.why or (found if self.device == "auto" else f"of --device {self.device}")
        return f"device: {used}{name} for {backend}, because {why}"


def without_gpu(reason: object) -> Placement:
    return Placement("cpu", why=f"it cannot use the GPU: {headline(reason)}", fell_back=True)


def place(backend: str, asked: Device) -> Placement:
    placement, worker = place_and_keep(backend, asked)
    if worker:
        worker.close()
    return placement


def place_and_keep(
    backend: str, asked: Device, threads: int = 1
) -> tuple[Placement, WorkerProcess | None]:
    """Also the worker that was asked, if it is on the GPU. The caller closes it.

    A framework takes seconds to load, so it is asked ahead only if a GPU is listed or wanted.
    """
    if asked == "cpu" or not ((gpus := tuple(listed_gpus())) or asked == "cuda"):
        return Placement(asked), None
    try:
        worker, used = _ask_for_gpu(backend, None, threads)
    except (InputError, WorkerError) as error:
        # One bad card can spoil all that are visible beside it.
        found_one = isinstance(error, GpuRefusedError | WorkerError)
        if found_one and len(gpus) > 1 and (usable := _usable_alone(backend, gpus)):
            why = f"it can use {len(usable)} of {len(gpus)} GPUs: {headline(error)}"
            return Placement("cuda", usable, why, fell_back=True), None
        if asked == "auto":
            return without_gpu(error), None
        raise
    if asked == "cuda":
        return Placement("cuda", gpus), worker
    if used == "cpu":
        worker.close()
        return Placement("cpu", why="it does not use the GPU", fell_back=True), None
    return Placement("cuda", gpus, why="it finds a GPU"), worker


def _ask_for_gpu(backend: str, gpu: str | None, threads: int) -> tuple[WorkerProcess, str | None]:
    """A new worker, and the device that it took."""
    worker = WorkerProcess(backend, "cuda", gpu, threads)
    try:
        return worker, worker.call("environment", {}).get("device")
    except BaseException:
        worker.close()
        raise


def _usable_alone(backend: str, gpus: tuple[str, ...]) -> tuple[str, ...]:
    def is_usable(gpu: str) -> bool:
        try:
            _ask_for_gpu(backend, gpu, 1)[0].close()
        except (InputError, WorkerError):
            return False
        return True

    with ThreadPoolExecutor(usable_cores()) as pool:
        return tuple(compress(gpus, pool.map(is_usable, gpus)))
