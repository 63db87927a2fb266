"""What two backends must agree on, for one case."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from audit.checks.crosscheck.cases import Case
from audit.checks.crosscheck.deviation import Criterion, Shape, Tensors, Unusable, as_tensor, pick
from audit.checks.crosscheck.inputs import examples, take, varied_weights
from audit.checks.crosscheck.series import Query, Readings, Series
from audit.runner.workers.remote_backend import RemoteNetwork
from audit.study.settings import Training
from implementations.interface import Array, Batch, State
from implementations.models import Description

STEPS = 10

_exact = partial(Criterion, measure="of the largest value", tolerance=1e-9)
INFERENCE = _exact("float64 stages, inference")
TRAINING = _exact("float64 stages, training")
GRADIENTS = _exact("float64 gradients")
STATISTICS = _exact("float64 moving statistics")
ADAM = _exact("float64 Adam steps")
# No gradients or weights in float32: rounding flips a few ReLUs, and that changes them greatly.
OUTPUTS = Criterion("float32 outputs", "absolute", 1e-4)
LOSSES = Criterion("float32 losses", "absolute", 1e-3)

# Not the size of any other axis, so that a transposed tensor has a wrong shape.
_BATCH = 3
# Enough for `predict` to work in more than one chunk.
_PREDICTED = 40


def pairwise_series(case: Case) -> Iterator[Series]:
    model, weights, pool = case.description, varied_weights(case.description), examples(case)
    batch = take(pool, range(_BATCH))
    yield Series(model, weights, "float64", list(_float64_queries(model, batch, pool)))
    fast_path = [*_output_queries(case, pool), *_training_queries(model, pool)]
    yield Series(model, weights, "float32", fast_path)


def parameter_shapes(model: Description, *, trainable: bool) -> dict[str, Shape]:
    return {p.name: p.shape for p in model.parameters() if p.trainable == trainable}


def output_shapes(model: Description, batch: int) -> dict[str, Shape]:
    """The stages that every network has, in their order."""
    shapes = {
        "capsules": (batch, model.classes, model.class_dimension),
        "lengths": (batch, model.classes),
        "reconstructions": (batch, model.objects, *model.image_shape),
        "margin_loss": (),
        "reconstruction_mse": (),
        "loss": (),
    }
    if model.decoder == "none":
        del shapes["reconstructions"], shapes["reconstruction_mse"]
    return shapes


def read_gradients(model: Description, batch: Batch, network: RemoteNetwork) -> Tensors:
    """From the loss backwards, as they are computed."""
    shapes = parameter_shapes(model, trainable=True)
    return pick(network.gradients(batch), dict(reversed(shapes.items())))


def _float64_queries(model: Description, batch: Batch, pool: Batch) -> Iterator[Query]:
    yield Query("stages", partial(_stages, model, batch, False))
    yield Query("stages", partial(_stages, model, batch, True))
    yield Query("gradients", lambda network: {GRADIENTS: read_gradients(model, batch, network)})
    for step in range(1, STEPS + 1):
        # After the first, a step adds only what Adam remembers, and one example shows that.
        own = take(pool, range(1, 3) if step == 1 else [step + 1])
        yield Query("train_step", partial(_adam_step, model, own, step))


def _output_queries(case: Case, pool: Batch) -> Iterator[Query]:
    model, real_size = case.description, case.variant is None
    yield Query("predict", partial(_predict, pool.images[: _PREDICTED if real_size else _BATCH]))
    if model.decoder != "none":
        yield Query("decode", partial(_decode, model))


def _training_queries(model: Description, pool: Batch) -> Iterator[Query]:
    """The first steps of a trial: its initial weights, and whole batches at the real rate."""
    yield Query("restore", partial(_start_trial, model))
    size = Training().batch_size
    for step in range(1, STEPS + 1):
        own = take(pool, range((step - 1) * size, step * size))
        yield Query("train_step", partial(_fast_step, own, step))
        if step == 1 and (shapes := parameter_shapes(model, trainable=False)):
            yield Query("state", partial(_fast_statistics, shapes))
    yield Query("predict", partial(_predict_after_training, model, take(pool, range(2))))


def _stages(model: Description, batch: Batch, training: bool, network: RemoteNetwork) -> Readings:
    stages = network.stages(batch, training)
    tensors = {name: as_tensor(value) for name, value in stages.items()}
    required = pick(stages, output_shapes(model, len(batch.labels)))
    return {TRAINING if training else INFERENCE: tensors | required}


def _adam_step(model: Description, batch: Batch, step: int, network: RemoteNetwork) -> Readings:
    loss = as_tensor(network.train_step(batch, _rate(step)))
    weights = network.weights()
    trained = pick(weights, parameter_shapes(model, trainable=True))
    updated = _at(step, {"loss": loss, **trained})
    moving = _at(step, pick(weights, parameter_shapes(model, trainable=False)))
    # Later statistics depend on the updates, so a difference there does not point at them.
    return {STATISTICS: moving, ADAM: updated} if step == 1 else {ADAM: updated | moving}


def _predict(images: Array, network: RemoteNetwork) -> Readings:
    return {OUTPUTS: {"predict": as_tensor(network.predict(images))}}


def _decode(model: Description, network: RemoteNetwork) -> Readings:
    shape = (_BATCH, model.classes, model.class_dimension)
    capsules = np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape) / 3
    masked = capsules * np.eye(_BATCH, model.classes, dtype=np.float32)[..., None]
    return {OUTPUTS: {"decode": as_tensor(network.decode(masked), (_BATCH, *model.image_shape))}}


def _start_trial(model: Description, network: RemoteNetwork) -> Readings:
    network.restore(State(model.initial_weights(0)))
    return {}


def _fast_step(batch: Batch, step: int, network: RemoteNetwork) -> Readings:
    loss = network.train_step(batch, _rate(step))
    return {LOSSES: _at(step, {"loss": as_tensor(loss)})}


def _fast_statistics(shapes: Mapping[str, Shape], network: RemoteNetwork) -> Readings:
    return {OUTPUTS: _at(1, pick(network.weights(), shapes))}


def _predict_after_training(model: Description, batch: Batch, network: RemoteNetwork) -> Readings:
    """The backends have drifted apart by now, so each `predict` is held to its own `stages`."""
    shape = output_shapes(model, len(batch.labels))["capsules"]
    fast = as_tensor(network.predict(batch.images), shape)
    plain = as_tensor(network.stages(batch, False).get("capsules"), shape)
    gap = (
        fast
        if isinstance(fast, Unusable)
        else plain
        if isinstance(plain, Unusable)
        else fast - plain
    )
    return {OUTPUTS: {"predict after training": gap}}


def _rate(step: int) -> float:
    """The real schedule at an epoch a step, which exposes a backend that keeps its first rate."""
    return Training().rate(step - 1)


def _at(step: int, tensors: Tensors) -> Tensors:
    return {f"step {step}: {name}": tensor for name, tensor in tensors.items()}
