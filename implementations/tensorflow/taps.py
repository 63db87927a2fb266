"""Watches what passes between a model's layers, so that the layers need pass only tensors."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import tensorflow as tf

from implementations.models import CapsNetDescription

Stages = dict[str, tf.Tensor]
# The first argument and the result of each call to a method.
Calls = list[tuple[tf.Tensor, tf.Tensor]]


@contextmanager
def _recording(layer: keras.layers.Layer, method: str) -> Iterator[Calls]:
    calls: Calls = []
    original, is_the_users = getattr(layer, method), method in vars(layer)

    def record(x: tf.Tensor, **options: Any) -> tf.Tensor:
        calls.append((x, original(x, **options)))
        return calls[-1][1]

    # Not `setattr`, which has Keras track the attribute.
    vars(layer)[method] = record
    try:
        yield calls
    finally:
        del vars(layer)[method]
        if is_the_users:
            vars(layer)[method] = original


def tapped(model: keras.Model, run: Callable[[], Stages]) -> Stages:
    """The model's inner stages during `run`, as `Network.stages` names them, and its outputs."""
    dynamic = isinstance(model.description, CapsNetDescription)
    later_convolutions = [] if dynamic else [convolution for convolution, _ in model.stem[1:]]
    steps = ("predictions", "coupling") if dynamic else ("predictions", "agreement", "coupling")
    with ExitStack() as taps:
        # A stem block is no layer of its own: its output is the next layer's input.
        after_blocks = [
            taps.enter_context(_recording(layer, "call"))
            for layer in (*later_convolutions, model.primary)
        ]
        routing = {step: taps.enter_context(_recording(model.routing, step)) for step in steps}
        outputs = run()

    stages = {f"stem.block{n}": x for n, [(x, _)] in enumerate(after_blocks, start=1)}
    [(_, stages["primary.convolution"])] = after_blocks[-1]
    [(stages["primary.capsules"], _)] = routing["predictions"]
    for step, calls in routing.items():
        if results := [result for _, result in calls]:
            iterated = dynamic and step == "coupling"
            stages[f"routing.{step}"] = tf.stack(results, axis=1) if iterated else results[0]
    return stages | outputs
