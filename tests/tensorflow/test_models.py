"""The Keras models, used on their own."""

import re
from dataclasses import replace

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from audit.capsnet.weights.reading import load_weights
from audit.errors import InputError
from implementations.models import CAPSNET, MNIST, MULTIMNIST, SMALLNORB
from implementations.tensorflow import CapsNet, EfficientCapsNet, margin_loss, reconstruction_mse
from tests.capsnet.files import random_weights
from tests.tensorflow.small import (
    RATE,
    SMALL,
    SMALL_CAPSNET,
    build,
    random_batch,
)


def test_default_model_is_the_mnist_network():
    model = EfficientCapsNet(seed=3)
    weights = {name: weight.numpy() for name, weight in model.named_weights().items()}
    np.testing.assert_equal(weights, MNIST.initial_weights(3))
    assert model.count_params() == sum(p.size for p in MNIST.parameters())
    outputs = model(random_batch(MNIST, 2).images)
    assert {name: tuple(output.shape) for name, output in outputs.items()} == {
        "capsules": (2, 10, 16),
        "lengths": (2, 10),
        "reconstructions": (2, 1, 28, 28, 1),
    }


def test_compile_and_fit_train_as_the_backend_does():
    batch, network, model = random_batch(), build(), EfficientCapsNet(SMALL)
    model.compile(
        keras.optimizers.Adam(RATE),
        loss={"lengths": margin_loss, "reconstructions": reconstruction_mse},
        loss_weights={"lengths": 1.0, "reconstructions": SMALL.reconstruction_weight},
    )
    labels = batch.labels[:, 0]
    truth = {"lengths": labels, "reconstructions": batch.images}
    history = model.fit((batch.images, labels), truth, epochs=3, shuffle=False, verbose=0).history
    assert_allclose(history["loss"], [network.train_step(batch, RATE) for _ in range(3)], 1e-3)


def test_gradient_tape_gives_the_backends_gradients():
    batch, model = random_batch(SMALL_CAPSNET), CapsNet(SMALL_CAPSNET)
    with tf.GradientTape() as tape:
        outputs = model((batch.images, batch.labels), training=True)
        loss = model.loss_terms(outputs, batch.labels, batch.targets)["loss"]
    gradients = tape.gradient(loss, model.named_weights())
    for name, expected in build(SMALL_CAPSNET).gradients(batch).items():
        assert expected.any(), name
        assert_array_equal(gradients[name], expected)


def test_keras_weight_files_round_trip(tmp_path):
    saved, loaded = EfficientCapsNet(SMALL, seed=1), EfficientCapsNet(SMALL, seed=2)
    saved.save_weights(tmp_path / "model.weights.h5")
    loaded.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_equal(loaded.get_weights(), saved.get_weights())


@pytest.mark.parametrize(
    ("model", "description", "layers"),
    [
        (
            EfficientCapsNet,
            SMALL,
            {"primary_capsules", "self_attention_routing"}
            | {
                f"{kind}{n}"
                for kind in ("conv2d", "batch_normalisation")
                for n in ("", "_1", "_2", "_3")
            },
        ),
        (CapsNet, SMALL_CAPSNET, {"conv2d", "convolutional_capsules", "dynamic_routing"}),
    ],
)
def test_weight_files_keep_their_released_layout(tmp_path, model, description, layers):
    """Keras files tensors under the names of attributes and classes, so those must not change."""
    model(description).save_weights(tmp_path / "model.weights.h5")
    with h5py.File(tmp_path / "model.weights.h5") as file:
        assert set(file["layers"]) == layers
        assert set(file["decoder"]) == {"dense", "dense_1"}


@pytest.mark.parametrize("shape", [(2, 64, 64, 1), (2, 14, 15, 1), (2, 1, 14, 14), (14, 14, 1)])
def test_images_of_another_size_are_refused(shape):
    images = np.zeros(shape, np.float32)
    for model in (EfficientCapsNet(SMALL), CapsNet(SMALL_CAPSNET)):
        for run in (model, model.stages, model.infer_capsules):
            with pytest.raises(ValueError, match=f"takes 14×14 images.*{re.escape(str(shape))}"):
                run(images)


def test_a_graph_for_any_size_refuses_the_wrong_one_as_it_runs():
    any_size = tf.TensorSpec((None, None, None, 1))
    run = tf.function(EfficientCapsNet(SMALL), input_signature=[any_size], autograph=False)
    assert run(tf.zeros((2, 14, 14, 1)))["lengths"].shape == (2, 4)
    with pytest.raises(tf.errors.InvalidArgumentError, match="2,64,64,1"):
        run(tf.zeros((2, 64, 64, 1)))


def test_stages_are_those_of_a_plain_call_and_leave_no_tap_behind():
    model, images = EfficientCapsNet(SMALL), random_batch().images
    stages = model.stages(images)
    routing = ["routing.predictions", "routing.agreement", "routing.coupling"]
    inner = [*(f"stem.block{n}" for n in (1, 2, 3, 4)), "primary.convolution", "primary.capsules"]
    assert list(stages) == [*inner, *routing, "capsules", "lengths", "reconstructions"]
    for name, output in model(images).items():
        assert_array_equal(stages[name], output)
    assert_array_equal(model.primary(stages["stem.block4"]), stages["primary.convolution"])
    assert_array_equal(tf.nn.softmax(stages["routing.agreement"], 1), stages["routing.coupling"])
    assert "coupling" not in vars(model.routing)


@pytest.mark.parametrize(
    ("model", "description", "dataset"),
    [
        (EfficientCapsNet, replace(MNIST, decoder_widths=(8,)), "mnist"),
        (EfficientCapsNet, replace(MULTIMNIST, decoder="none", log_priors=False), "multimnist"),
        (EfficientCapsNet, SMALLNORB, "smallnorb"),
        (CapsNet, replace(CAPSNET, decoder="none"), "mnist"),
    ],
)
def test_the_audit_reads_what_save_weights_wrote(tmp_path, model, description, dataset):
    arrays = random_weights(description)
    saved = model(description, weights=arrays)
    saved.compile("adam")
    saved.optimizer.build(saved.trainable_variables[:2])
    saved.save_weights(path := tmp_path / "model.weights.h5")
    weights = load_weights(path, dataset)
    assert weights.settings.model == description
    np.testing.assert_equal(weights.arrays, arrays)


def test_weights_of_another_keras_model_are_called_that(tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save_weights(
        path := tmp_path / "other.weights.h5"
    )
    with pytest.raises(InputError, match="Keras 3 weights, but not"):
        load_weights(path, "mnist")
