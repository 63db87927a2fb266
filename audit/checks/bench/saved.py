"""This machine's latest benchmarks, kept in the user's cache because they belong to no store."""

from audit.data.cache import cache_directory
from audit.runner.trial.provenance import processor
from audit.schema import content_hash
from audit.store.benchmark import BENCHMARK, Benchmark
from audit.store.documents import DamagedError
from audit.store.store import Store
from implementations.interface import Device


def _key(backend: str, on_gpu: bool) -> str:
    # A cluster's nodes may share one home folder.
    return content_hash([backend, processor(), on_gpu])[:12]


def save_benchmark(benchmark: Benchmark, device: Device) -> None:
    """Under the device that each backend really used."""
    for backend, speed in benchmark.backends.items():
        on_gpu = speed.environment.get("device", device) == "cuda"
        Store(cache_directory()).write(BENCHMARK, _key(backend, on_gpu), benchmark)


def saved_benchmark(backend: str, on_gpu: bool) -> Benchmark | None:
    try:
        document = Store(cache_directory()).read(BENCHMARK, _key(backend, on_gpu))
    except DamagedError:
        return None
    return document.value if document else None
