"""The convolutional decoder with its linear steps reordered, which is faster on a CPU.

Mixing channels commutes with doubling a map and with shifting it. So each convolution first
multiplies the map, while it is still small, by the kernel's taps: a quarter of the arithmetic.
To double, shift and add those products is then one product with a fixed matrix along each axis.

Maps are held as (rows, batch, columns, channels), so that the wide ones are never transposed.
"""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from implementations.interface import Array
from implementations.models import CapsNetDescription, EfficientCapsNetDescription
from implementations.models.base import DECODER_KERNEL as TAPS
from implementations.tensorflow.capsnet import CapsNet
from implementations.tensorflow.capsule_model import CapsuleModel
from implementations.tensorflow.decoders import LEAKY_SLOPE
from implementations.tensorflow.efficient_capsnet import EfficientCapsNet
from implementations.tensorflow.layers import doubling_matrix
from implementations.tensorflow.network import KerasNetwork

Step = Callable[[tf.Tensor], tf.Tensor]

# A batch is drawn in this many parts, so that a part's products stay in the processor's cache.
PARTS = 8


def shifted(resampling: Array) -> Array:
    """(outputs, taps, inputs): the rows that each tap of an unpadded convolution reads."""
    outputs = len(resampling) - TAPS + 1
    return np.stack([resampling[tap : tap + outputs] for tap in range(TAPS)], axis=1)


@tf.custom_gradient
def leaky_relu_in_place(x: tf.Tensor) -> tuple[tf.Tensor, Step]:
    """The gradient reads the output, whose signs are the input's, so the input need not be kept."""
    y = tf.nn.leaky_relu(x, LEAKY_SLOPE)
    return y, lambda dy: tf.raw_ops.LeakyReluGrad(gradients=dy, features=y, alpha=LEAKY_SLOPE)


def doubling_block(layer: keras.layers.Conv2D, side: int) -> Step:
    """`BilinearDoubling`, then the layer."""
    *_, maps_in, maps = layer.kernel.shape
    shifts = shifted(doubling_matrix(side))
    out = len(shifts)
    down = tf.constant(shifts.reshape(out, -1), layer.dtype)
    across = tf.constant(shifts.swapaxes(1, 2).reshape(out, -1), layer.dtype)
    taps = tf.reshape(tf.transpose(layer.kernel, (0, 2, 1, 3)), (TAPS, maps_in, -1))

    def step(x: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(x, (-1, maps_in)) @ taps  # (row tap, row, B, column, column tap, maps)
        x = across @ tf.reshape(x, (-1, side * TAPS, maps))  # (row tap, row, B, out, maps)
        x = down @ tf.reshape(x, (TAPS * side, -1))  # (out, B, out, maps)
        return leaky_relu_in_place(tf.nn.bias_add(tf.reshape(x, (out, -1, out, maps)), layer.bias))

    return step


def output_layer(layer: keras.layers.Conv2D, side: int) -> Step:
    """The layer alone, batch first again. Its few maps fill no vector, so they go outermost."""
    *_, maps_in, maps = layer.kernel.shape
    shifts = shifted(np.eye(side))
    out = len(shifts)
    down = tf.constant(shifts.reshape(out, -1), layer.dtype)
    across = tf.constant(shifts.transpose(1, 2, 0), layer.dtype)
    taps = tf.reshape(tf.transpose(layer.kernel, (2, 1, 3, 0)), (maps_in, -1))

    def step(x: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(x, (-1, maps_in)) @ taps
        x = tf.transpose(x)  # (column tap, maps, row tap, row, B, column)
        x = down @ tf.reshape(x, (TAPS * maps, TAPS * side, -1))
        x = tf.reduce_sum(tf.reshape(x, (TAPS, -1, side)) @ across, axis=0)  # (maps, out, B, out)
        x = tf.transpose(tf.reshape(x, (maps, out, -1, out)), (2, 1, 3, 0))
        return layer.activation(tf.nn.bias_add(x, layer.bias))

    return step


class ReorderedDecoder(CapsuleModel):
    """The plain model's layers and weights, with another way through the decoder."""

    def decode(self, capsules: tf.Tensor) -> tf.Tensor:
        # The first block has one input map, which leaves nothing to save.
        plain, rest = self.decoder[:4], self.decoder[4:]
        x = tf.reshape(capsules, (-1, self.description.classes * self.description.class_dimension))
        for layer in plain:
            x = layer(x)

        *blocks, last = (layer for layer in rest if isinstance(layer, keras.layers.Conv2D))
        steps, side = [], x.shape[1]
        for layer in blocks:
            steps.append(doubling_block(layer, side))
            side = 2 * side - TAPS + 1
        steps.append(output_layer(last, side))

        def draw(part: tf.Tensor) -> tf.Tensor:
            part = tf.transpose(part, (1, 0, 2, 3))
            for step in steps:
                part = step(part)
            return part

        sizes = (tf.shape(x)[0] + tf.range(PARTS)) // PARTS
        return tf.concat([draw(part) for part in tf.split(x, sizes, num=PARTS)], axis=0)


class ReorderedEfficientCapsNet(ReorderedDecoder, EfficientCapsNet):
    pass


class ReorderedCapsNet(ReorderedDecoder, CapsNet):
    pass


REORDERED_MODELS: dict[type, type[CapsuleModel]] = {
    EfficientCapsNetDescription: ReorderedEfficientCapsNet,
    CapsNetDescription: ReorderedCapsNet,
}


class ReorderedNetwork(KerasNetwork):
    kernels = "reordered decoder 1"
