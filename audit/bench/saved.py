"""This machine's latest benchmarks, kept in the user's cache because they belong to no store."""

from audit.data.cache import cache_directory
from audit.runner.trial.provenance import processor
from audit.runner.workers.hardware import visible_gpus
from audit.schema import content_hash
from audit.store.benchmark import BENCHMARK, Benchmark
from audit.store.documents import DamagedError
from audit.store.store import Store
from implementations.interface import Device


def _key(backend: str, device: Device) -> str:
    # A cluster's nodes may share one home folder.
    return content_hash([backend, processor(), bool(visible_gpus(device))])[:12]


def save_benchmark(benchmark: Benchmark, device: Device) -> None:
    for backend in benchmark.backends:
        Store(cache_directory()).write(BENCHMARK, _key(backend, device), benchmark)


def saved_benchmark(backend: str, device: Device) -> Benchmark | None:
    try:
        document = Store(cache_directory()).read(BENCHMARK, _key(backend, device))
    except DamagedError:
        return None
    return document.value if document else None
