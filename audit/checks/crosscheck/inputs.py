"""Weights and examples under which every switch of a model makes a difference."""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from audit.checks.crosscheck.cases import Case
from audit.data.registry import DATASETS
from audit.study.settings import Training
from implementations.interface import Array, Batch
from implementations.models import Description
from implementations.parameters import Parameter
from implementations.randomness import random_stream

# Ten batches of 16.
EXAMPLES = 160
_SEED = 0
_BUNDLED_DATA = ("mnist", "multimnist")


def varied_weights(description: Description) -> dict[str, Array]:
    """Initial values would hide faults: their biases and priors are 0, and their scales 1."""
    return {p.name: _varied(p) for p in description.parameters()}


def examples(case: Case) -> Batch:
    """Training digits where the data is bundled, and otherwise seeded noise."""
    if case.dataset in _BUNDLED_DATA:
        return _digits(case.dataset)
    model, stream = case.description, random_stream(_SEED, "crosscheck", "examples")
    images = stream.standard_normal((EXAMPLES, *model.image_shape), np.float32)
    labels = stream.integers(model.classes, size=(EXAMPLES, model.objects))
    return Batch(images, labels, np.repeat(images[:, None], model.objects, axis=1))


def training_batches(case: Case, steps: int) -> Iterator[Batch]:
    """A trial's first, where the data is bundled, and otherwise `examples` over and over."""
    size = Training().batch_size
    if case.dataset in _BUNDLED_DATA:
        dataset = DATASETS[case.dataset]
        batches = dataset.pipeline(None, dataset.settings_type()).batches(_SEED, 0, size)
    else:
        pool = examples(case)
        batches = itertools.cycle(take(pool, range(n, n + size)) for n in range(0, EXAMPLES, size))
    return itertools.islice(batches, steps)


def take(batch: Batch, positions: Sequence[int]) -> Batch:
    chosen = list(positions)
    return Batch(batch.images[chosen], batch.labels[chosen], batch.targets[chosen])


@cache
def _digits(name: str) -> Batch:
    dataset = DATASETS[name]
    pipeline = dataset.pipeline(None, dataset.settings_type(train_examples=EXAMPLES))
    batch = next(pipeline.batches(_SEED, epoch=0, batch_size=EXAMPLES))
    # A pair of one class has the target 2, so one such pair comes first.
    first = int(np.argmax(batch.labels[:, 0] == batch.labels[:, -1]))
    return take(batch, [first, *(n for n in range(EXAMPLES) if n != first)])


def _varied(parameter: Parameter) -> Array:
    centre, spread = _range(parameter)
    stream = random_stream(_SEED, "crosscheck", parameter.name)
    values: Array = centre + spread * (2 * stream.random(parameter.shape, np.float32) - 1)
    return values


def _range(parameter: Parameter) -> tuple[float, float]:
    """The centre and half-width of a tensor's values."""
    match parameter.name.split("."):
        # These two make capsules long enough for the couplings to be far from uniform.
        case ["primary", "kernel"]:
            return 0, 2.5 / parameter.shape[0]
        case ["routing", "weights"]:
            return 0, 0.75
        case [*_, "kernel"]:
            return 0, math.sqrt(6 / math.prod(parameter.shape[:-1]))
        case [*_, "gamma" | "moving_variance"]:
            return 1, 0.3
        case [*_, "moving_mean"]:
            return 0.3, 0.2
        case _:
            return 0, 0.1
