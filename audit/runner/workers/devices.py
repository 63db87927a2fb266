"""Which device a backend trains on. The framework decides: a listed GPU may be of no use to it."""

from collections.abc import Mapping
from dataclasses import dataclass

from audit.errors import InputError
from audit.runner.workers.hardware import listed_gpus
from audit.runner.workers.process import WorkerError, WorkerProcess
from implementations.interface import Device


@dataclass(frozen=True)
class Placement:
    device: Device
    """What workers are asked for. With "auto", each takes what its framework finds."""
    gpus: tuple[str, ...] = ()
    """To deal the workers out over."""
    why: str | None = None

    def gpu(self, worker: int) -> str | None:
        return self.gpus[worker % len(self.gpus)] if self.gpus else None

    def line(self, backend: str, environment: Mapping[str, str]) -> str:
        """For the user, from what a worker says that it has."""
        used = environment.get("device", self.device)
        name = f" ({environment['gpu']})" if "gpu" in environment else ""
        found = f"it finds {'no' if used == 'cpu' else 'a'} GPU"
        why = self.why or (found if self.device == "auto" else f"of --device {self.device}")
        return f"device: {used}{name} for {backend}, because {why}"


def place(backend: str, asked: Device) -> Placement:
    """A framework takes seconds to load, so it is asked ahead only if a GPU is listed or wanted."""
    if asked == "cpu" or not ((gpus := tuple(listed_gpus())) or asked == "cuda"):
        return Placement(asked)
    try:
        with WorkerProcess(backend, "cuda") as worker:
            used = worker.call("environment", {}).get("device")
    except (InputError, WorkerError) as error:
        if asked == "auto":
            reason = str(error).partition("\n")[0]
            return Placement("cpu", why=f"it cannot use the GPU: {reason}")
        raise
    if asked == "cuda":
        return Placement("cuda", gpus)
    if used == "cpu":
        return Placement("cpu", why="it does not use the GPU")
    return Placement("cuda", gpus, why="it finds a GPU")
