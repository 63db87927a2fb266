"""Which device a backend trains on. The framework decides: a listed GPU may be of no use to it."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from audit.errors import InputError
from audit.runner.trial.task import Computation
from audit.runner.workers.hardware import is_exclusive, listed_gpus, usable_cores
from audit.runner.workers.process import GpuRefusedError, WorkerError, WorkerProcess, headline
from audit.study.trial import Trial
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
    shared: bool = False
    """Whether a GPU's trials can train in one process, its host."""

    def hosts(self, trial: Trial, computation: Computation) -> bool:
        """A user's code may do anything, so it has a process to itself."""
        return self.shared and computation.kernels == "auto" and not trial.user_code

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
        worker, used, shares = _ask_for_gpu(backend, None, threads)
    except (InputError, WorkerError) as error:
        # One bad card can spoil all that are visible beside it.
        found_one = isinstance(error, GpuRefusedError | WorkerError)
        if found_one and len(gpus) > 1 and (usable := _usable_alone(backend, gpus)):
            why = f"it can use {len(usable)} of {len(gpus)} GPUs: {headline(error)}"
            return Placement(
                "cuda", tuple(usable), why, fell_back=True, shared=all(usable.values())
            ), None
        if asked == "auto":
            return without_gpu(error), None
        raise
    if asked == "cuda":
        return Placement("cuda", gpus, shared=shares and bool(gpus)), worker
    if used == "cpu":
        worker.close()
        return Placement("cpu", why="it does not use the GPU", fell_back=True), None
    return Placement("cuda", gpus, why="it finds a GPU", shared=shares), worker


def _ask_for_gpu(
    backend: str, gpu: str | None, threads: int
) -> tuple[WorkerProcess, str | None, bool]:
    """A new worker, the device that it took, and whether its trials can have a host there."""
    worker = WorkerProcess(backend, "cuda", gpu, threads)
    try:
        used = worker.call("environment", {}).get("device")
        # In exclusive mode, a host would keep a user's code off the GPU.
        return worker, used, worker.call("shares_gpu", {}) and not is_exclusive()
    except BaseException:
        worker.close()
        raise


def _usable_alone(backend: str, gpus: tuple[str, ...]) -> dict[str, bool]:
    """With whether each can be shared."""

    def ask(gpu: str) -> dict[str, bool]:
        try:
            worker, _, shares = _ask_for_gpu(backend, gpu, 1)
        except (InputError, WorkerError):
            return {}
        worker.close()
        return {gpu: shares}

    with ThreadPoolExecutor(usable_cores()) as pool:
        return {gpu: shares for each in pool.map(ask, gpus) for gpu, shares in each.items()}
