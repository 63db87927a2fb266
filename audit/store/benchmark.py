"""A measurement of one machine's speed, on the MNIST network with batches of 16."""

from pydantic import Field, PositiveFloat, PositiveInt

from audit.schema import Frozen
from audit.store.documents import Kind


class Efficiency(Frozen):
    """Operations a second, as a share of the MNIST network's."""

    training: PositiveFloat = 1.0
    inference: PositiveFloat = 1.0


class Rates(Frozen):
    """Images a second, over all workers together."""

    training: PositiveFloat
    inference: PositiveFloat


class BackendSpeed(Rates):
    start_up_seconds: float
    """For a worker to load its framework and data, compile a network, and store its record."""
    environment: dict[str, str]
    networks: dict[str, Efficiency] = Field(default_factory=dict)
    jobs: PositiveInt | None = None
    """The workers, which differ between devices, and on a GPU between kernels."""
    apportioned: Rates | None = None
    """For estimates in a GPU's host, where some trials score while others train: the rates with
    each moment divided among the trials then running, so that none counts twice."""


class Benchmark(Frozen):
    jobs: PositiveInt
    """The first backend's workers, and those of any speed that gives none."""
    rounds: PositiveInt
    """Each figure is the median over this many."""
    backends: dict[str, BackendSpeed]
    plain_loop: PositiveFloat | None
    """Training images a second of an ordinary PyTorch loop on all cores. None without PyTorch."""
    matmul_gflops: dict[str, PositiveFloat]
    """The float32 matrix-multiply rate on all cores, by library."""
    augmentation: PositiveFloat
    """Images a second on one core."""
    written: str
    stock: dict[str, BackendSpeed] = Field(default_factory=dict)
    """With `--kernels stock`, for each backend that ran on compiled kernels."""
    alone: dict[str, PositiveFloat] = Field(default_factory=dict)
    """For the same backends: training images a second of one trial on all cores or the GPU."""
    scoring_alone: dict[str, PositiveFloat] = Field(default_factory=dict)
    """And that trial's scored images a second."""


BENCHMARK = Kind("benchmark", Benchmark)
