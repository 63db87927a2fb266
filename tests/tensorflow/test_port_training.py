"""`crosscheck --module` on what changes a Keras port's training, and no output."""

import keras
import pytest
import tensorflow as tf
from keras import layers

from tests.capsnet.port.reports import assert_leaves, assert_names, examined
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


class Dormant(layers.Layer):
    def call(self, x):
        self.add_loss(tf.constant(0.0))
        return x


def beyond_the_probe(weights):
    return tf.reduce_sum(tf.nn.relu(tf.abs(weights) - 1e6))


class Clipping(layers.Layer):
    def call(self, x):
        return tf.custom_gradient(lambda x: (x, lambda g: tf.clip_by_value(g, -100, 100)))(x)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: classifier(bias_regularizer="l1"), "primary/bias … no such term"),
        (lambda: classifier(activity_regularizer="l2"), "adds a term"),
        (lambda: classifier(Penalised()), "adds a term"),
        (lambda: classifier(bias_regularizer=beyond_the_probe), "primary/bias; the code"),
        (lambda: classifier(Dormant()), "`add_loss` … no such term"),
    ],
    ids=["weights", "activity", "add_loss", "no gradient", "no tensor"],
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
        "primary/kernel: … constraint (MaxNorm)",
        "the gradient is clipped",
        "adds a term",
        "multiplied by 2;",
        "gradient_accumulation_steps is 4",
        "use_ema is True",
    )


def test_a_wrapped_optimiser_is_read_through_its_wrapper():
    model = classifier()
    inner = keras.optimizers.Adam(1e-3, clipnorm=1.0)
    model.compile(keras.optimizers.LossScaleOptimizer(inner), margin_loss)
    assert_names(examined(model), "LossScaleOptimizer", "clipnorm is 1.0", "starts at 1e-3")


def test_several_optimisers_in_one_fail():
    def make():
        adam = keras.optimizers.Adam(5e-4, clipnorm=1.0)
        return keras.optimizers.MultiOptimizer(keras.optimizers.OptimizerMap(adam))

    report = examined(classifier, optimiser=make)
    assert_names(report, "it is MultiOptimizer")
    assert_leaves(report, "the optimisers in MultiOptimizer")


def test_a_layer_that_the_optimisers_maker_freezes_fails():
    def make(model):
        model.layers[1].get_layer("primary").trainable = False
        return keras.optimizers.Adam(5e-4)

    assert_names(examined(classifier, optimiser=make), "frozen")


class Counting(layers.Layer):
    def __init__(self):
        super().__init__(name="counting")
        self.steps = 0
        self.count = self.add_weight((), "zeros", "int32", trainable=False)

    def call(self, x, training=False):
        if training:
            self.steps += 1
            self.count.assign_add(1)
        return x


def test_state_that_a_training_call_changes_is_listed_and_none_of_keras_own():
    def kept(model):
        return [text for text in examined(model).not_checked if "keeps in" in text]

    assert kept(classifier(Penalised())) == []
    [text] = kept(classifier(Counting()))
    assert text.endswith("counting/count, counting/steps")


class OwnTraining(keras.Model):
    def train_step(self, data):
        raise NotImplementedError

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        raise NotImplementedError


def test_what_is_not_run_is_listed():
    model = classifier(kind=OwnTraining)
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
