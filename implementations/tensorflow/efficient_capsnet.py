"""Efficient-CapsNet (Mazzia, Salvetti and Chiaberge, 2021). Equation numbers are the paper's.

In shapes, B is the batch; i counts the lower capsules, of dimension d; and j counts the class
capsules, of dimension e.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from implementations.models import MNIST, EfficientCapsNetDescription
from implementations.tensorflow.capsule_model import CapsuleModel, build_chain
from implementations.tensorflow.layers import (
    BatchNormalisation,
    InstanceNormalisation,
    Shape,
    leaky_relu,
    relu,
)
from implementations.tensorflow.squash import SQUASHES

ACTIVATIONS: dict[str, Callable[[tf.Tensor], tf.Tensor]] = {
    "relu": relu,
    "leaky-relu": partial(leaky_relu, slope=0.3),
}
NORMALISATIONS = {"batch": BatchNormalisation, "instance": InstanceNormalisation}


@keras.saving.register_keras_serializable("capsnet_audit")
class EfficientCapsNet(CapsuleModel):
    """By default, the MNIST network. `CapsuleModel` shows how to call and train it."""

    description: EfficientCapsNetDescription

    def __init__(
        self, description: EfficientCapsNetDescription = MNIST, seed: int = 0, **options: Any
    ) -> None:
        description.refuse_user_code()
        super().__init__(description, seed, **options)

    def build_classifier(self) -> None:
        description = self.description
        convolution = partial(keras.layers.Conv2D, kernel_initializer="zeros", dtype=self.dtype)
        normalisation = partial(NORMALISATIONS[description.normalisation], dtype=self.dtype)
        self.activate = ACTIVATIONS[str(description.activation)]
        self.squash = SQUASHES[str(description.squash)]
        self.stem = [
            (
                convolution(conv.maps, conv.kernel, conv.stride, name=f"stem.conv{n}"),
                normalisation(name=f"stem.norm{n}"),
            )
            for n, conv in enumerate(description.stem, start=1)
        ]
        self.primary = PrimaryCapsules(description, name="primary", dtype=self.dtype)
        self.routing = SelfAttentionRouting(description, name="routing", dtype=self.dtype)
        build_chain([*keras.tree.flatten(self.stem), self.primary], description.image_shape)
        self.routing.build((None, description.primary_capsules, description.primary_dimension))

    def class_capsules(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        x = self.checked(images)  # (B, side, side, channels)
        for convolve, normalise in self.stem:  # eq. 1, which leaves the normalisation out
            if self.description.norm_order == "after-activation":
                x = normalise(self.activate(convolve(x)), training=training)
            else:
                x = self.activate(normalise(convolve(x), training=training))
        u = self.squash(self.primary(x))  # (B, i, d), eq. 2
        return self.squash(self.routing(u))  # (B, j, e), eq. 2


class PrimaryCapsules(keras.layers.Layer):
    """A depthwise convolution at one position, its outputs grouped into capsules."""

    def __init__(self, description: EfficientCapsNetDescription, **options: Any) -> None:
        super().__init__(**options)
        self.side = description.primary_side
        self.capsules = (description.primary_capsules, description.primary_dimension)

    def build(self, input_shape: Shape) -> None:
        maps = input_shape[-1]
        self.kernel = self.add_weight((self.side, self.side, 1, maps), "zeros", name="kernel")
        self.bias = self.add_weight((maps,), "zeros", name="bias")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], *self.capsules

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self.convolve(x, self.kernel, self.bias)

    def convolve(self, x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
        window = x[:, : self.side, : self.side]  # (B, side, side, maps)
        s = tf.reduce_sum(window * tf.squeeze(kernel, 2), axis=(1, 2)) + bias  # (B, maps)
        return tf.reshape(s, (-1, *self.capsules))  # (B, i, d)


class SelfAttentionRouting(keras.layers.Layer):
    """From the lower capsules to the class capsules, before their squash."""

    def __init__(self, description: EfficientCapsNetDescription, **options: Any) -> None:
        super().__init__(**options)
        self.description = description

    def build(self, input_shape: Shape) -> None:
        _, i, d = input_shape
        j, e = self.description.classes, self.description.class_dimension
        self.w = self.add_weight((j, i, d, e), "zeros", name="weights")
        if self.description.log_priors:
            self.b = self.add_weight((j, i, 1), "zeros", name="log_priors")

    def call(self, u: tf.Tensor) -> tf.Tensor:
        u_hat = self.predictions(u)  # (B, j, i, e)
        c = self.coupling(u_hat)[..., None]  # (B, j, i, 1)
        shares = c + self.b if self.description.log_priors else c
        return tf.reduce_sum(shares * u_hat, axis=2)  # (B, j, e), eq. 4

    def predictions(self, u: tf.Tensor) -> tf.Tensor:
        return tf.einsum("bid,jide->bjie", u, self.w)  # eq. 5

    def agreement(self, u_hat: tf.Tensor) -> tf.Tensor:
        """The attention of eq. 6 summed over its second capsule, which needs no Gram matrix."""
        total = tf.reduce_sum(u_hat, axis=2, keepdims=True)  # (B, j, 1, e)
        return tf.reduce_sum(u_hat * total, axis=3) / self.description.agreement_divisor

    def coupling(self, u_hat: tf.Tensor) -> tf.Tensor:
        """How each lower capsule is shared among the classes."""
        if self.description.coupling == "uniform":
            return tf.ones(tf.shape(u_hat)[:3], u_hat.dtype) / self.description.classes
        a = self.agreement(u_hat)  # (B, j, i)
        return tf.nn.softmax(tf.stop_gradient(a) if self.description.stop_gradient else a, axis=1)
