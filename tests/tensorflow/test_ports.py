"""`crosscheck --module` on Keras ports. What is common to both frameworks is tested on PyTorch."""

import dataclasses

import keras
import pytest
import tensorflow as tf
from keras import layers

from audit.errors import InputError
from implementations.models import MNIST, MULTIMNIST, SMALLNORB
from implementations.tensorflow import EfficientCapsNet
from tests.capsnet.port.reports import assert_another_architecture, assert_names, examined

STEM = ((32, 5, 1), (64, 3, 1), (64, 3, 1), (128, 3, 2))


def squash(s):
    length = tf.norm(s, axis=-1, keepdims=True)
    return -tf.math.expm1(-length) * s / length


class Routing(layers.Layer):
    def build(self, shape):
        self.w = self.add_weight((10, 16, 8, 16), "he_normal")
        self.b = self.add_weight((10, 1, 16), "zeros")

    def call(self, x):
        u = squash(tf.reshape(x, (-1, 16, 1, 8)))
        u_hat = tf.map_fn(lambda one: tf.squeeze(one @ self.w, 2), u)
        a = tf.reduce_sum(tf.matmul(u_hat, u_hat, transpose_b=True), 2, keepdims=True)
        return squash(tf.squeeze((tf.nn.softmax(a / 4, axis=1) + self.b) @ u_hat, 2))


class Untracked(Routing):
    def build(self, shape):
        self.w = tf.Variable(keras.initializers.HeNormal()((10, 16, 8, 16)))
        self.b = self.add_weight((10, 1, 16), "zeros")


def stem(**norm):
    return [
        layer
        for sizes in STEM
        for layer in (
            layers.Conv2D(*sizes, activation="relu", kernel_initializer="he_normal"),
            layers.BatchNormalization(**norm),
        )
    ]


def margin_loss(y, lengths):
    present, absent = tf.nn.relu(0.9 - lengths) ** 2, tf.nn.relu(lengths - 0.1) ** 2
    return tf.reduce_sum(y * present + 0.5 * (1 - y) * absent, axis=1)


def with_decoder(weight=0.392, optimiser=None):
    """Functional, nested and compiled, with the labels as a second input."""
    images, labels = keras.Input((28, 28, 1)), keras.Input((10,))
    v = keras.Sequential([*stem(), layers.DepthwiseConv2D(9), Routing()])(images)
    x = layers.Flatten()(v * labels[..., None])
    for width in (512, 1024):
        x = layers.Dense(width, "relu", kernel_initializer="he_normal")(x)
    drawn = layers.Dense(784, "sigmoid", kernel_initializer="glorot_normal")(x)
    model = keras.Model([images, labels], [keras.ops.norm(v, axis=-1), drawn])
    optimiser = optimiser or keras.optimizers.Adam(5e-4)
    model.compile(optimiser, loss=[margin_loss, "mse"], loss_weights=[1, weight])
    return model


def test_a_faithful_compiled_model_passes_with_its_loss_and_optimiser():
    report = examined(with_decoder)
    assert_names(report)
    for part in (
        "mask in training",
        "reconstruction's error",
        "optimiser's",
        "through the routing",
    ):
        assert any(part in text for text in report.checked), part
    assert ["biased variance" in note for note in report.notes] == [True]


def test_a_compiled_loss_and_optimiser_are_compared():
    schedule = keras.optimizers.schedules.ExponentialDecay(1e-3, 3750, 0.96)
    report = examined(lambda: with_decoder(0.0005, keras.optimizers.Adam(schedule, clipnorm=1)))
    schedule = ("starts at 1e-3", "× 0.96", "no floor", "within an epoch")
    assert_names(report, "weight 5e-4", "clipnorm is 1", *schedule)


def test_an_unbuilt_sequential_model_with_several_differences():
    def make():
        primary = layers.Conv2D(128, 9, groups=128, activation="relu")
        norms = stem(momentum=0.9, epsilon=1e-5)
        norms[1].trainable = False
        return keras.Sequential([layers.Rescaling(1 / 255), *norms, primary, Untracked()])

    def optimiser():
        rates = keras.callbacks.LearningRateScheduler(lambda e: max(5e-4 * 0.97**e, 5e-5))
        return keras.optimizers.Adam(), rates

    assert_names(
        examined(make, margin_loss, optimiser),
        "divided by 255;",
        "stem.block1–4: batch norm's ε is 1e-5",
        "stem.block1, in training: differs",
        "stem.block1: batch norm's momentum keeps 1 ",
        "stem.block2–4: batch norm's momentum keeps 0.9 ",
        "stem.norm1.gamma, stem.norm1.beta: frozen",
        "routing.weights: frozen, or not registered",
        "primary.convolution: … followed by ReLU",
    )


@pytest.mark.parametrize("description", [SMALLNORB, MULTIMNIST], ids=["smallnorb", "multimnist"])
def test_our_own_networks_pass(description):
    assert_names(examined(lambda: EfficientCapsNet(description)))


def test_several_switches_at_once_are_found():
    changes = {"norm_order": "before-activation", "stop_gradient": True, "decoder_mask": "none"}
    report = examined(lambda: EfficientCapsNet(dataclasses.replace(MNIST, **changes)))
    assert report.switches == changes | {"stop_gradient": "on"}
    assert_names(report, "before ReLU … `norm_order`", "", "")


def test_images_of_another_size_are_refused():
    with pytest.raises(InputError, match=r"images of 32×32×3, but .* 28×28×1 \(mnist\)"):
        examined(lambda: keras.Sequential([keras.Input((32, 32, 3)), *stem()]))


class Dynamic(layers.Layer):
    def build(self, shape):
        self.w = self.add_weight((10, 72, 8, 16), "he_normal")

    def call(self, x):
        u_hat = tf.einsum("bid,jide->bjie", squash(tf.reshape(x, (-1, 72, 8))), self.w)
        logits = tf.zeros_like(u_hat[..., :1])
        for _ in range(3):
            v = squash(tf.reduce_sum(tf.nn.softmax(logits, axis=1) * u_hat, 2))
            logits += u_hat @ v[..., None]
        return v


@pytest.mark.parametrize(
    ("head", "facts"),
    [
        (lambda: [Dynamic()], "2 convolutions, 3 softmaxes and 103,200 trainable"),
        (lambda: [layers.Flatten(), layers.Dense(10)], "no class capsules and 16,810 trainable"),
    ],
)
def test_another_architecture_is_called_that_and_outlined(head, facts):
    features = [layers.Conv2D(8, 9, activation="relu"), layers.Conv2D(16, 9, 2)]
    assert_another_architecture(examined(keras.Sequential([*features, *head()])), facts)
