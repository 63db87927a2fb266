"""What one backend must reproduce of the numbers recorded from the authors' code."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np

from audit.checks.crosscheck.cases import Case
from audit.checks.crosscheck.deviation import Criterion, Shape, Tensors, Unusable, as_tensor, pick
from audit.checks.crosscheck.pairwise import output_shapes, parameter_shapes, read_gradients
from audit.checks.crosscheck.series import Query, Readings, Series
from audit.runner.workers.remote_backend import RemoteNetwork
from implementations.interface import Array, Batch
from implementations.models import Description

Json = Mapping[str, Any]

INFERENCE = Criterion("outputs, inference", "absolute", 1e-5)
TRAINING = Criterion("outputs, training", "relative", 1e-5)
GRADIENTS = Criterion("gradients", "of the norm", 1e-4)
STATISTICS = Criterion("moving statistics", "absolute", 1e-6)
ADAM = Criterion("Adam losses", "relative", 1e-3)

_RATE = 5e-4
_SAMPLES = 16


@dataclass(frozen=True)
class Reference:
    series: Series
    recorded: tuple[Readings, ...]
    """What each of the queries read from the authors' code."""


def load_reference(case: Case) -> Reference | None:
    """None for a description that the authors' code does not have."""
    file = files("audit.checks.crosscheck") / "recorded" / f"{case.network}.json"
    if case.variant is not None or not file.is_file():
        return None
    document = json.loads(file.read_bytes())
    weights = {recipe["name"]: _from_recipe(recipe) for recipe in document["weights"]}
    queries, recorded = zip(*_queries(case.description, document), strict=True)
    return Reference(Series(case.description, weights, "float64", queries), recorded)


def _queries(model: Description, document: Json) -> Iterator[tuple[Query, Readings]]:
    batch, training = _batch(document), document["training"]
    outputs = output_shapes(model, len(batch.labels))
    for rule, recorded in ((INFERENCE, document["inference"]), (TRAINING, training)):
        shapes = {name: shape for name, shape in outputs.items() if name in recorded}
        expected = {name: _recorded_output(recorded[name], shapes[name]) for name in shapes}
        yield Query("stages", partial(_outputs, rule, shapes, batch)), {rule: dict(expected)}

    gradients: Tensors = {
        name: _recorded_summary(summary)
        for name, summary in reversed(training["gradients"].items())
    }
    yield Query("gradients", partial(_gradients, model, batch)), {GRADIENTS: gradients}

    moving = parameter_shapes(model, trainable=False)
    statistics: Tensors = {
        name: _recorded_summary(summary, math.prod(moving[name]))
        for name, summary in training["moving_statistics"].items()
    }
    for step, loss in enumerate(document["adam_losses"], start=1):
        name = f"step {step}: loss"
        yield Query("train_step", partial(_step, name, batch)), {ADAM: {name: np.array(loss)}}
        if step == 1 and statistics:
            yield Query("state", partial(_statistics, moving)), {STATISTICS: statistics}


def _outputs(
    rule: Criterion, shapes: Mapping[str, Shape], batch: Batch, network: RemoteNetwork
) -> Readings:
    tensors = pick(network.stages(batch, rule == TRAINING), shapes)
    drawn = tensors.get("reconstructions")
    if isinstance(drawn, np.ndarray):
        objects = drawn.swapaxes(0, 1)
        tensors["reconstructions"] = np.stack([_summary(x, x.size) for x in objects])
    return {rule: tensors}


def _gradients(model: Description, batch: Batch, network: RemoteNetwork) -> Readings:
    gradients = read_gradients(model, batch, network).items()
    return {GRADIENTS: {n: g if isinstance(g, Unusable) else _summary(g) for n, g in gradients}}


def _step(name: str, batch: Batch, network: RemoteNetwork) -> Readings:
    return {ADAM: {name: as_tensor(network.train_step(batch, _RATE))}}


def _statistics(shapes: Mapping[str, Shape], network: RemoteNetwork) -> Readings:
    moving = pick(network.weights(), shapes).items()
    return {
        STATISTICS: {n: x if isinstance(x, Unusable) else _summary(x, x.size) for n, x in moving}
    }


def _summary(tensor: Array, size: int = 1) -> Array:
    """The norm, then the samples.

    An absolute tolerance is for single values, so there `size` makes the norm a root mean square.
    """
    samples = tensor.ravel()[np.linspace(0, tensor.size - 1, _SAMPLES).astype(int)]
    return _recorded_summary({"norm": np.linalg.norm(tensor.ravel()), "sample": samples}, size)


def _recorded_summary(summary: Json, size: int = 1) -> Array:
    return np.array([summary["norm"] / math.sqrt(size), *summary["sample"]])


def _recorded_output(values: Any, shape: Shape) -> Array:
    if isinstance(values, list) and isinstance(values[0], dict):
        size = math.prod(shape) // len(values)
        return np.stack([_recorded_summary(summary, size) for summary in values])
    return np.reshape(values, shape)


def _from_recipe(recipe: Json) -> Array:
    values = np.random.RandomState(recipe["seed"]).uniform(-1, 1, recipe["shape"])
    tensor: Array = (values * recipe["scale"] + recipe["offset"]).astype(np.float32)
    return tensor


def _batch(document: Json) -> Batch:
    prefixes = ("",) if "images" in document else ("first_", "second_")
    targets = np.stack([_from_recipe(document[f"{p}images"]) for p in prefixes], axis=1)
    labels = np.stack([document[f"{p}labels"] for p in prefixes], axis=1).astype(np.int64)
    images = targets[:, 0] if len(prefixes) == 1 else targets.sum(axis=1).clip(max=1)
    return Batch(images, labels, targets)
