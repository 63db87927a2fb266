"""The decoders, which draw an image from class capsules, and the masks on their input."""

import math
from functools import partial

import keras
import tensorflow as tf

from implementations.models.base import (
    DECODER_KERNEL,
    DECODER_MAPS,
    DECODER_SEED_SIDE,
    CapsuleNetwork,
)
from implementations.tensorflow.layers import BilinearDoubling, leaky_relu, relu

LEAKY_SLOPE = 0.2


def dense_decoder(description: CapsuleNetwork, dtype: str) -> list[keras.layers.Layer]:
    dense = partial(keras.layers.Dense, kernel_initializer="zeros", dtype=dtype)
    hidden = [
        dense(width, relu, name=f"decoder.layer{n}")
        for n, width in enumerate(description.decoder_widths, start=1)
    ]
    pixels = math.prod(description.image_shape)
    return [*hidden, dense(pixels, "sigmoid", name=f"decoder.layer{len(hidden) + 1}")]


def convolutional_decoder(description: CapsuleNetwork, dtype: str) -> list[keras.layers.Layer]:
    options = {"kernel_initializer": "zeros", "dtype": dtype}
    convolution = partial(keras.layers.Conv2D, kernel_size=DECODER_KERNEL, **options)
    leaky = partial(leaky_relu, slope=LEAKY_SLOPE)
    layers = [
        keras.layers.Dense(DECODER_SEED_SIDE**2, name="decoder.layer1", **options),
        keras.layers.Reshape((DECODER_SEED_SIDE, DECODER_SEED_SIDE, 1), dtype=dtype),
    ]
    for n, maps in enumerate(DECODER_MAPS, start=2):
        layers.append(BilinearDoubling(dtype=dtype))
        layers.append(convolution(maps, activation=leaky, name=f"decoder.layer{n}"))
    last = f"decoder.layer{len(DECODER_MAPS) + 2}"
    return [*layers, convolution(description.image_channels, activation="sigmoid", name=last)]


DECODERS = {"dense": dense_decoder, "convolutional": convolutional_decoder}


def decoder_masks(
    description: CapsuleNetwork, lengths: tf.Tensor, labels: tf.Tensor | None
) -> tf.Tensor:
    """(batch, objects, classes): 1 for each capsule that an object's reconstruction may use."""
    objects = description.objects
    if description.decoder_mask == "none":
        return tf.repeat(tf.ones_like(lengths)[:, None], objects, axis=1)
    if labels is not None:
        labels = tf.reshape(tf.cast(labels, tf.int32), (-1, objects))
    if labels is not None and description.decoder_mask == "true":
        chosen = labels
    else:
        chosen = tf.math.top_k(lengths, objects).indices
        if labels is not None:
            chosen = _paired_with(labels, chosen)
    return tf.one_hot(chosen, description.classes, dtype=lengths.dtype)


def _paired_with(labels: tf.Tensor, longest: tf.Tensor) -> tf.Tensor:
    """Swap the longest classes where that gives more objects the capsule of their own class."""

    def matches(classes: tf.Tensor) -> tf.Tensor:
        return tf.math.count_nonzero(classes == labels, axis=1, keepdims=True)

    swapped = longest[:, ::-1]
    return tf.where(matches(swapped) > matches(longest), swapped, longest)
