"""A benchmark's figures beside the yardsticks that they are judged by."""

from dataclasses import dataclass

from audit.runner.trial.workload import inference_work
from audit.store.benchmark import Benchmark
from implementations.models import MNIST


@dataclass(frozen=True)
class Ratio:
    measure: str
    images_per_second: float
    ratio: float | None = None
    to: str = ""


def ratios(benchmark: Benchmark) -> list[Ratio]:
    rates = {"augmentation, one core": benchmark.augmentation}
    if benchmark.plain_loop:
        rates["plain PyTorch loop"] = benchmark.plain_loop
    if benchmark.matmul_gflops:
        # Inference at the rate of the fastest library's matrix multiply.
        fastest = max(benchmark.matmul_gflops.values()) * 1e9
        rates["inference limit"] = fastest / inference_work(MNIST)
    yardsticks = {}
    for name, speed in benchmark.backends.items():
        rates |= {f"{name} training": speed.training, f"{name} inference": speed.inference}
        yardsticks[f"{name} training"] = (
            "plain PyTorch loop" if name == "torch" else "torch training"
        )
        yardsticks[f"{name} inference"] = "inference limit"
    return [
        Ratio(measure, rate, rate / rates[to], to)
        if (to := yardsticks.get(measure, "")) in rates
        else Ratio(measure, rate)
        for measure, rate in rates.items()
    ]
