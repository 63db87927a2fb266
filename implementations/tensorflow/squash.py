"""The two squashing functions, finite in value and gradient from zero to the largest float."""

import tensorflow as tf


def _scaled_polar(s: tf.Tensor, epsilon: float) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Return `scale`, `‖s‖ / scale` and `s / (‖s‖ + epsilon)`, along the last axis.

    The scale keeps squares from overflowing. It cancels out, so it needs no gradient.
    """
    largest = tf.reduce_max(tf.abs(tf.stop_gradient(s)), axis=-1, keepdims=True)
    scale = tf.maximum(largest, 1.0)
    scaled = s / scale
    squared = tf.reduce_sum(tf.square(scaled), axis=-1, keepdims=True)
    # The root's slope is infinite at zero, so there take the root of one and discard it.
    is_zero = tf.cast(tf.equal(squared, 0), s.dtype)
    norm = tf.sqrt(squared + is_zero) * (1 - is_zero)
    return scale, norm, scaled / (norm + epsilon / scale)


def exponential_squash(s: tf.Tensor) -> tf.Tensor:
    """Efficient-CapsNet's eq. 2: (1 − exp(−‖s‖)) · s / ‖s‖."""
    scale, norm, direction = _scaled_polar(s, 1e-20)
    return -tf.math.expm1(-scale * norm) * direction


def sabour_squash(s: tf.Tensor) -> tf.Tensor:
    """Sabour's eq. 1: ‖s‖² / (1 + ‖s‖²) · s / ‖s‖."""
    scale, norm, direction = _scaled_polar(s, 1e-7)
    return tf.square(norm) / (tf.square(1 / scale) + tf.square(norm)) * direction


SQUASHES = {"exponential": exponential_squash, "sabour": sabour_squash}
