"""`crosscheck --module` on what changes a Keras port's training, and no output."""

import keras
import pytest
import tensorflow as tf
from keras import layers

from tests.crosscheck.port_reports import assert_leaves, assert_names, examined
from tests.tensorflow.test_ports import Routing, margin_loss, stem


def classifier(*between, kind=keras.Model, **primary):
    images = keras.Input((28, 28, 1))
    depthwise = layers.DepthwiseConv2D(9, name="primary", **primary)
    v = keras.Sequential([*stem(), *between, depthwise, Routing()])(images)
    return kind(images, keras.ops.norm(v, axis=-1))


class Penalised(layers.Layer):
    def call(self, x, training=False):
        if training:
            self.add_loss(1e-9 * tf.reduce_mean(x**2))
        return x


class Clipping(layers.Layer):
    def call(self, x):
        return tf.custom_gradient(lambda x: (x, lambda g: tf.clip_by_value(g, -100, 100)))(x)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: classifier(bias_regularizer="l1"), "primary/bias; the code has no such term"),
        (lambda: classifier(activity_regularizer="l2"), "adds a term"),
        (lambda: classifier(Penalised()), "adds a term"),
    ],
    ids=["weights", "activity", "add_loss"],
)
def test_a_penalty_fails_without_any_loss(make, expected):
    assert_names(examined(make), expected)


def test_each_is_named_once_in_a_compiled_model():
    model = classifier(
        Clipping(),
        depthwise_constraint=keras.constraints.MaxNorm(100),
        depthwise_regularizer=keras.regularizers.L2(1e4),
    )
    adam = keras.optimizers.Adam(5e-4, gradient_accumulation_steps=4, use_ema=True)
    model.compile(adam, margin_loss, loss_weights=[2.0])
    assert_names(
        examined(model),
        "primary/kernel: training is subject to a constraint (MaxNorm)",
        "the gradient is clipped",
        "adds a term",
        "multiplied by 2;",
        "gradient_accumulation_steps is 4",
        "use_ema is True",
    )


class OwnTraining(keras.Model):
    def train_step(self, data):
        raise NotImplementedError

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        raise NotImplementedError


def test_what_is_not_run_is_listed_and_a_penalty_of_zero_is_none():
    model = classifier(kind=OwnTraining, bias_regularizer=keras.regularizers.L2(0))
    model.compile(keras.optimizers.Adam(5e-4, clipnorm=1), margin_loss, loss_weights=[2.0])
    report = examined(model, margin_loss, lambda: keras.optimizers.Adam(5e-4))
    assert_names(report)
    assert_leaves(report, "train_step, compute_loss", "compiled loss", "compiled optimiser")


class Reconstructing(keras.Model):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight
        self.capsules = keras.Sequential([*stem(), layers.DepthwiseConv2D(9), Routing()])
        hidden = (layers.Dense(n, "relu", kernel_initializer="he_normal") for n in (512, 1024))
        last = layers.Dense(784, "sigmoid", kernel_initializer="glorot_normal")
        self.decoder = keras.Sequential([layers.Flatten(), *hidden, last])

    def call(self, images, labels):
        v = self.capsules(images)
        drawn = tf.reshape(self.decoder(v * labels[..., None]), images.shape)
        self.add_loss(self.weight * tf.reduce_mean((drawn - images) ** 2))
        return tf.norm(v, axis=-1)


@pytest.mark.parametrize(("weight", "expected"), [(0.392, []), (0.5, ["adds a term"])])
def test_the_authors_reconstruction_term_may_be_added_by_the_model(weight, expected):
    report = examined(lambda: Reconstructing(weight), margin_loss)
    assert_names(report, *expected)
    assert ("the reconstruction's error and weight" in report.checked) == (not expected)
