"""How efficiently the other networks run, which their operation counts alone do not tell."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from audit.runner.trial.workload import inference_work, step_work
from audit.runner.workers.remote_backend import RemoteBackend
from audit.store.benchmark import Efficiency
from audit.study.settings import Training
from implementations.interface import Batch, Device, Kernels
from implementations.models import NETWORKS, Description, closest_network
from implementations.randomness import random_stream

_SECONDS = 1.0
_PREDICTED = 256


def relative_efficiencies(
    backend_name: str, device: Device, kernels: Kernels
) -> dict[str, Efficiency]:
    """Work done in a second, as a share of the MNIST network's. Random images need no download."""
    rates = {}
    with RemoteBackend(backend_name, device) as backend:
        for name, model in NETWORKS.items():
            try:
                rates[name] = _work_rates(backend, model, kernels)
            except NotImplementedError:
                continue
    training, inference = rates["mnist"]
    return {
        name: Efficiency(training=own[0] / training, inference=own[1] / inference)
        for name, own in rates.items()
    }


def most_similar_network(model: Description) -> str:
    """The convolutional decoder, where there is one, takes most of a step."""
    slow = model.decoder == "convolutional"
    alike = [n for n, network in NETWORKS.items() if (network.decoder == "convolutional") == slow]
    return closest_network(model, alike)


def _work_rates(
    backend: RemoteBackend, model: Description, kernels: Kernels
) -> tuple[float, float]:
    size, stream = Training().batch_size, random_stream(0, "bench")
    images = stream.random((_PREDICTED, *model.image_shape), np.float32)
    labels = stream.integers(model.classes, size=(size, model.objects))
    batch = Batch(images[:size], labels, np.repeat(images[:size, None], model.objects, axis=1))
    weights = model.initial_weights(0)
    network = (
        backend.build_fastest(model, weights).network
        if kernels == "auto"
        else backend.build(model, weights)
    )
    step = _typical_seconds(partial(network.train_step, batch, Training().learning_rate))
    prediction = _typical_seconds(partial(network.predict, images))
    return step_work(model, size) / step, _PREDICTED * inference_work(model) / prediction


def _typical_seconds(work: Callable[[], object]) -> float:
    """The median, because the first call compiles."""
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _SECONDS:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))
