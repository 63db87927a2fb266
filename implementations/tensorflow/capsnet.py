"""CapsNet with dynamic routing (Sabour, Frosst and Hinton, 2017). Equation numbers are theirs.

In shapes, B is the batch; i counts the lower capsules, of dimension d; and j counts the class
capsules, of dimension e.
"""

from typing import Any

import keras
import tensorflow as tf

from implementations.models import CAPSNET, CapsNetDescription
from implementations.tensorflow.capsule_model import CapsuleModel, build_chain
from implementations.tensorflow.layers import Shape, relu
from implementations.tensorflow.squash import sabour_squash


@keras.saving.register_keras_serializable("capsnet_audit")
class CapsNet(CapsuleModel):
    """By default, the MNIST baseline. `CapsuleModel` shows how to call and train it."""

    description: CapsNetDescription

    def __init__(
        self, description: CapsNetDescription = CAPSNET, seed: int = 0, **options: Any
    ) -> None:
        super().__init__(description, seed, **options)

    def build_classifier(self) -> None:
        description = self.description
        self.stem = keras.layers.Conv2D(
            description.stem_maps,
            description.stem_kernel,
            activation=relu,
            kernel_initializer="zeros",
            name="stem.conv1",
            dtype=self.dtype,
        )
        self.primary = ConvolutionalCapsules(description, name="primary", dtype=self.dtype)
        self.routing = DynamicRouting(description, name="routing", dtype=self.dtype)
        build_chain([self.stem, self.primary], description.image_shape)
        self.routing.build((None, description.primary_capsules, description.primary_dimension))

    def class_capsules(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        x = self.stem(self.checked(images))  # (B, side, side, maps)
        u = sabour_squash(self.primary(x))  # (B, i, d), eq. 1
        return self.routing(u)  # (B, j, e)


class ConvolutionalCapsules(keras.layers.Layer):
    """A convolution whose maps are grouped into capsules, in (row, column, type) order."""

    def __init__(self, description: CapsNetDescription, **options: Any) -> None:
        super().__init__(**options)
        self.description = description

    def build(self, input_shape: Shape) -> None:
        side = self.description.primary_kernel
        types, d = self.description.primary_types, self.description.primary_dimension
        kernel_shape = (side, side, input_shape[-1], types * d)
        self.kernel = self.add_weight(kernel_shape, "zeros", name="kernel")
        self.bias = self.add_weight((types, d), "zeros", name="bias")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.description.primary_capsules, self.description.primary_dimension

    def call(self, x: tf.Tensor) -> tf.Tensor:
        types, d = self.bias.shape
        maps = tf.nn.conv2d(x, self.kernel, self.description.primary_stride, "VALID")
        s = tf.reshape(maps, (-1, types, d)) / types + self.bias  # (B·positions, types, d)
        return tf.reshape(s, (-1, self.description.primary_capsules, d))  # (B, i, d)


class DynamicRouting(keras.layers.Layer):
    """Procedure 1: from the lower capsules to the class capsules."""

    def __init__(self, description: CapsNetDescription, **options: Any) -> None:
        super().__init__(**options)
        self.description = description

    def build(self, input_shape: Shape) -> None:
        _, i, d = input_shape
        j, e = self.description.classes, self.description.class_dimension
        self.w = self.add_weight((i, d, j * e), "zeros", name="weights")
        self.bias = self.add_weight((j, e), "zeros", name="bias")

    def call(self, u: tf.Tensor) -> tf.Tensor:
        iterations = self.description.routing_iterations
        u_hat = self.predictions(u)  # (B, j, i, e)
        if not iterations:
            return sabour_squash(tf.reduce_sum(u_hat, axis=2) + self.bias)
        logits = tf.zeros(tf.shape(u_hat)[:3], u.dtype)  # (B, j, i)
        for iteration in range(1, iterations + 1):
            c = self.coupling(logits)  # (B, j, i)
            s = tf.linalg.matvec(u_hat, c, transpose_a=True) + self.bias  # (B, j, e), eq. 2
            v = sabour_squash(s)  # (B, j, e), eq. 1
            if iteration < iterations:
                logits += tf.linalg.matvec(u_hat, v)
        return v

    def predictions(self, u: tf.Tensor) -> tf.Tensor:
        w = tf.reshape(self.w, (*self.w.shape[:2], *self.bias.shape))  # (i, d, j, e)
        return tf.einsum("bid,idje->bjie", u, w)  # eq. 2

    def coupling(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits, axis=1)  # eq. 3
