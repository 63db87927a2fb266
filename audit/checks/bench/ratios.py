"""A benchmark's figures beside the baselines that they are judged by."""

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
    baselines = {}
    for name, speed in benchmark.backends.items():
        rates |= {f"{name} training": speed.training, f"{name} inference": speed.inference}
        baselines[f"{name} training"] = (
            "plain PyTorch loop" if name == "torch" else "torch training"
        )
        baselines[f"{name} inference"] = "inference limit"
    for name, speed in benchmark.stock.items():
        for task, rate in {"training": speed.training, "inference": speed.inference}.items():
            rates[stock := f"{name} {task}, stock kernels"] = rate
            baselines[stock] = baselines[f"{name} {task}"]
    pairs = [(measure, baselines.get(measure, "")) for measure in rates]
    pairs += [
        (f"{name} {task}", f"{name} {task}, stock kernels")
        for name in benchmark.stock
        for task in ("training", "inference")
    ]
    for name, rate in benchmark.alone.items():
        on_gpu = benchmark.backends[name].environment.get("device") == "cuda"
        rates[alone := f"{name} training, one trial on {'the GPU' if on_gpu else 'all cores'}"] = (
            rate
        )
        pairs.append((alone, f"{name} training"))
    return [
        Ratio(measure, rates[measure], rates[measure] / rates[to], to)
        if to in rates
        else Ratio(measure, rates[measure])
        for measure, to in pairs
    ]
