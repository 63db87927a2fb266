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
from implementations.tensorflow.capsule_model import CapsuleModel, Stages, build_chain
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


class EfficientCapsNet(CapsuleModel):
    """By default, the MNIST network. `CapsuleModel` shows how to call and train it."""

    description: EfficientCapsNetDescription

    def __init__(
        self, description: EfficientCapsNetDescription = MNIST, seed: int = 0, **options: Any
    ) -> None:
        super().__init__(description, seed, **options)

    def build_classifier(self) -> None:
        description = self.description
        convolution = partial(keras.layers.Conv2D, kernel_initializer="zeros", dtype=self.dtype)
        normalisation = partial(NORMALISATIONS[description.normalisation], dtype=self.dtype)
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

    def classify(self, images: tf.Tensor, training: bool = False) -> Stages:
        activate = ACTIVATIONS[self.description.activation]
        stages = {}
        x = images  # (B, side, side, channels)
        for n, (convolve, normalise) in enumerate(self.stem, start=1):
            if self.description.norm_order == "after-activation":
                x = normalise(activate(convolve(x)), training=training)
            else:
                x = activate(normalise(convolve(x), training=training))
            stages[f"stem.block{n}"] = x  # (B, side, side, maps)
        return stages | self._capsule_stages(self.primary(x))

    def _capsule_stages(self, primary: tf.Tensor) -> Stages:
        squash = SQUASHES[self.description.squash]
        u = squash(primary)  # (B, i, d), eq. 2
        s, routing_stages = self.routing(u)  # (B, j, e), eq. 3–6
        v = squash(s)  # (B, j, e), eq. 2
        return {
            "primary.convolution": primary,
            "primary.capsules": u,
            **routing_stages,
            "capsules": v,
        }

    def infer_capsules(self, images: tf.Tensor) -> tf.Tensor:
        """In inference a batch norm is affine, so the unpadded convolution after it absorbs it."""
        description = self.description
        if (description.normalisation, description.norm_order) != ("batch", "after-activation"):
            return super().infer_capsules(images)
        activate = ACTIVATIONS[description.activation]
        convolutions, norms = zip(*self.stem, strict=True)
        x = activate(convolutions[0](images))
        for norm, conv in zip(norms[:-1], convolutions[1:], strict=True):
            scale, offset = norm.inference_affine()  # (maps in,)
            kernel = conv.kernel * scale[:, None]
            bias = conv.bias + tf.reduce_sum(conv.kernel * offset[:, None], axis=(0, 1, 2))
            x = activate(tf.nn.bias_add(conv.convolution_op(x, kernel), bias))
        scale, offset = norms[-1].inference_affine()
        kernel = self.primary.kernel * scale
        bias = self.primary.bias + tf.reduce_sum(self.primary.kernel * offset, axis=(0, 1, 2))
        return self._capsule_stages(self.primary.convolve(x, kernel, bias))["capsules"]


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
    """Returns the class capsules before their squash, and the stages on the way."""

    def __init__(self, description: EfficientCapsNetDescription, **options: Any) -> None:
        super().__init__(**options)
        self.description = description

    def build(self, input_shape: Shape) -> None:
        _, i, d = input_shape
        j, e = self.description.classes, self.description.class_dimension
        self.w = self.add_weight((j, i, d, e), "zeros", name="weights")
        if self.description.log_priors:
            self.b = self.add_weight((j, i, 1), "zeros", name="log_priors")

    def call(self, u: tf.Tensor) -> tuple[tf.Tensor, Stages]:
        description = self.description
        u_hat = tf.einsum("bid,jide->bjie", u, self.w)  # (B, j, i, e), eq. 3
        stages = {"routing.predictions": u_hat}
        if description.coupling == "attention":
            # Eq. 4 summed over its second capsule, which needs no Gram matrix.
            total = tf.reduce_sum(u_hat, axis=2, keepdims=True)  # (B, j, 1, e)
            a = tf.reduce_sum(u_hat * total, axis=3) / description.agreement_divisor  # (B, j, i)
            stages["routing.agreement"] = a
            c = tf.nn.softmax(tf.stop_gradient(a) if description.stop_gradient else a, 1)  # eq. 5
        else:
            c = tf.ones(tf.shape(u_hat)[:3], u.dtype) / description.classes
        stages["routing.coupling"] = c  # (B, j, i)
        shares = c[..., None] + self.b if description.log_priors else c[..., None]
        return tf.reduce_sum(shares * u_hat, axis=2), stages  # (B, j, e), eq. 6
