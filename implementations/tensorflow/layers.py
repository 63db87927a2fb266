"""Standard layers where Keras's own would not do.

Keras 3's batch normalisation feeds the biased variance to its moving average, and its leaky ReLU
and bilinear upsampling round float64 through float32.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

Shape = tuple[Any, ...]

EPSILON = 1e-3
MOMENTUM = 0.99


def relu(x: tf.Tensor) -> tf.Tensor:
    # Fused into the layer before it, oneDNN's ReLU turns NaN into zero, which would hide a
    # diverged run. The shape check does nothing but keep the two apart.
    return tf.nn.relu(tf.ensure_shape(x, x.shape))


def leaky_relu(x: tf.Tensor, slope: float) -> tf.Tensor:
    if x.dtype == tf.float64:
        return tf.where(x > 0, x, slope * x)
    return tf.nn.leaky_relu(x, slope)


class Normalisation(keras.layers.Layer):
    """A learned scale and offset for each map, applied after standardising."""

    def build(self, input_shape: Shape) -> None:
        self.gamma = self.add_weight(input_shape[-1:], "ones", name="gamma")
        self.beta = self.add_weight(input_shape[-1:], "zeros", name="beta")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def normalise(self, x: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
        return tf.nn.batch_normalization(x, mean, variance, self.beta, self.gamma, EPSILON)


class InstanceNormalisation(Normalisation):
    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.normalise(x, *tf.nn.moments(x, axes=(1, 2), keepdims=True))


class BatchNormalisation(Normalisation):
    """As in TensorFlow 2's Keras, the moving variance follows the unbiased batch variance."""

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        maps = input_shape[-1:]
        self.moving_mean = self.add_weight(maps, "zeros", trainable=False, name="moving_mean")
        self.moving_variance = self.add_weight(
            maps, "ones", trainable=False, name="moving_variance"
        )

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.trainable):
            return self.normalise(x, self.moving_mean, self.moving_variance)
        y, mean, variance = self._normalise_by_batch(x)
        self.moving_mean.assign(MOMENTUM * self.moving_mean + (1 - MOMENTUM) * mean)
        self.moving_variance.assign(MOMENTUM * self.moving_variance + (1 - MOMENTUM) * variance)
        return y

    def inference_affine(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The scale and offset that the whole layer comes down to in inference."""
        scale = self.gamma * tf.math.rsqrt(self.moving_variance + EPSILON)
        return scale, self.beta - self.moving_mean * scale

    def _normalise_by_batch(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Return the output, the batch's mean, and its unbiased variance."""
        if x.dtype == tf.float32:  # The fused kernel has no float64.
            y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(
                x, self.gamma, self.beta, epsilon=EPSILON
            )
            return y, mean, unbiased
        mean, variance = tf.nn.moments(x, axes=(0, 1, 2))
        count = tf.cast(tf.size(x) // x.shape[-1], x.dtype)
        return self.normalise(x, mean, variance), mean, variance * count / tf.maximum(count - 1, 1)


class BilinearDoubling(keras.layers.Layer):
    """Doubles square maps in size, with half-pixel centres: a matrix product along each axis."""

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, side, _, maps = input_shape
        return batch, 2 * side, 2 * side, maps

    def call(self, x: tf.Tensor) -> tf.Tensor:
        _, side, _, maps = x.shape
        sources = np.clip(np.arange(2 * side) / 2 - 0.25, 0, side - 1)
        shares = np.maximum(1 - np.abs(sources[:, None] - np.arange(side)), 0)
        interpolation = tf.constant(shares, x.dtype)  # (2·side, side)
        wide = interpolation @ tf.reshape(x, (-1, side, maps))
        tall = interpolation @ tf.reshape(wide, (-1, side, 2 * side * maps))
        return tf.reshape(tall, (-1, 2 * side, 2 * side, maps))
