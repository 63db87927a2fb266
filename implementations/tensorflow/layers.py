"""Standard layers where Keras's own would not do.

Keras 3's batch normalisation feeds the biased variance to its moving average, and its leaky ReLU
and bilinear upsampling round float64 through float32.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from implementations.interface import Array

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


class InstanceNormalisation(Normalisation):
    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        mean, variance = tf.nn.moments(x, axes=(1, 2), keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, self.beta, self.gamma, EPSILON)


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
            scale, offset = self.inference_affine()
            return x * scale + offset
        gamma, beta = tf.convert_to_tensor(self.gamma), tf.convert_to_tensor(self.beta)
        y, mean, variance = _normalise_by_batch(x, gamma, beta)
        self.moving_mean.assign(MOMENTUM * self.moving_mean + (1 - MOMENTUM) * mean)
        self.moving_variance.assign(MOMENTUM * self.moving_variance + (1 - MOMENTUM) * variance)
        return y

    def inference_affine(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The scale and offset that the whole layer comes down to in inference."""
        scale = self.gamma * tf.math.rsqrt(self.moving_variance + EPSILON)
        return scale, self.beta - self.moving_mean * scale


def _map_means(x: tf.Tensor) -> tf.Tensor:
    # In two stages, because one long float32 sum over a blank background drifts.
    return tf.reduce_mean(tf.reduce_mean(x, axis=(0, 1)), axis=0)


@tf.custom_gradient
def _normalise_by_batch(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> Any:
    """Return the output and, as constants to the gradient, the mean and the unbiased variance.

    The gradient is written out, since the automatic one makes many more passes over the maps.
    TensorFlow's fused kernel has no float64, and on digits it is off by up to 2e-4 in float32.
    """
    count = tf.cast(tf.size(x) // x.shape[-1], x.dtype)
    mean = _map_means(x)
    centred = tf.nn.bias_add(x, -mean)
    variance = _map_means(tf.square(centred))
    inverse_deviation = tf.math.rsqrt(variance + EPSILON)
    scale = gamma * inverse_deviation

    def gradient(dy: tf.Tensor, *_: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        mean_dbeta = _map_means(dy)
        mean_dgamma = _map_means(dy * centred) * inverse_deviation
        dx = tf.nn.bias_add(dy - centred * (mean_dgamma * inverse_deviation), -mean_dbeta) * scale
        return dx, count * mean_dgamma, count * mean_dbeta

    unbiased = variance * count / tf.maximum(count - 1, 1)
    return (tf.nn.bias_add(centred * scale, beta), mean, unbiased), gradient


def doubling_matrix(side: int) -> Array:
    """(2·side, side): each new pixel's shares of the old ones, along one axis."""
    sources = np.clip(np.arange(2 * side) / 2 - 0.25, 0, side - 1)
    shares: Array = np.maximum(1 - np.abs(sources[:, None] - np.arange(side)), 0)
    return shares


class BilinearDoubling(keras.layers.Layer):
    """Doubles square maps in size, with half-pixel centres: a matrix product along each axis."""

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, side, _, maps = input_shape
        return batch, 2 * side, 2 * side, maps

    def call(self, x: tf.Tensor) -> tf.Tensor:
        _, side, _, maps = x.shape
        interpolation = tf.constant(doubling_matrix(side), x.dtype)
        wide = interpolation @ tf.reshape(x, (-1, side, maps))
        tall = interpolation @ tf.reshape(wide, (-1, side, 2 * side * maps))
        return tf.reshape(tall, (-1, 2 * side, 2 * side, maps))
