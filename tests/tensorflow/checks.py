"""Checks that need TensorFlow. Run as a script, it prints each one's failure, or null, as JSON."""

import json
import sys
import tempfile
import traceback
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from implementations.interface import Batch, DeviceError, State
from implementations.models import (
    MNIST,
    CapsNetDescription,
    Convolution,
    EfficientCapsNetDescription,
)
from implementations.registry import open_backend

SMALL = EfficientCapsNetDescription(
    image_side=14,
    classes=4,
    conv1=Convolution(4, 3, 1),
    conv2=Convolution(6, 3, 1),
    conv3=Convolution(6, 3, 1),
    conv4=Convolution(16, 3, 2),
    decoder_widths=(12,),
)
SMALL_CAPSNET = CapsNetDescription(
    image_side=14, classes=4, stem_maps=6, stem_kernel=3, primary_types=2, decoder_widths=(12,)
)
RATE = 1e-2

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


@cache
def backend():
    return open_backend("tensorflow", "cpu", 1)


def build(description=SMALL, precision="float32", seed=0):
    return backend().build(description, description.initial_weights(seed), precision)


def random_batch(description=SMALL, size=6, seed=0):
    random = np.random.default_rng(seed)
    targets = random.random((size, description.objects, *description.image_shape), np.float32)
    labels = random.integers(description.classes, size=(size, description.objects))
    return Batch(targets.mean(axis=1), labels, targets)


def train(network, description=SMALL, sizes=(6, 6, 3)):
    return [
        network.train_step(random_batch(description, size, seed), RATE / (1 + seed))
        for seed, size in enumerate(sizes)
    ]


def assert_same_state(first, second):
    assert first.step == second.step
    for part in ("weights", "first_moments", "second_moments"):
        np.testing.assert_equal(dict(getattr(first, part)), dict(getattr(second, part)))


@check
def environment_names_what_changes_results():
    environment = backend().environment()
    assert list(environment) == ["tensorflow", "keras", "device", "threads", "onednn"]
    assert [environment[key] for key in ("device", "threads", "onednn")] == ["cpu", "1", "1"]


@check
def missing_cuda_is_a_device_error():
    with pytest.raises(DeviceError, match="no CUDA device"):
        open_backend("tensorflow", "cuda", 1)
    assert open_backend("tensorflow", "auto", 1).environment()["device"] == "cpu"


@check
def unknown_description_is_refused():
    with pytest.raises(NotImplementedError, match="no TensorFlow model for object"):
        backend().build(object(), {})


@check
def default_model_is_the_mnist_network():
    from implementations.tensorflow import EfficientCapsNet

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


@check
def compile_and_fit_train_as_the_backend_does():
    import keras

    from implementations.tensorflow import EfficientCapsNet, margin_loss, reconstruction_mse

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


@check
def gradient_tape_gives_the_backends_gradients():
    import tensorflow as tf

    from implementations.tensorflow import CapsNet

    batch, model = random_batch(SMALL_CAPSNET), CapsNet(SMALL_CAPSNET)
    with tf.GradientTape() as tape:
        outputs = model((batch.images, batch.labels), training=True)
        loss = model.loss_terms(outputs, batch.labels, batch.targets)["loss"]
    gradients = tape.gradient(loss, model.named_weights())
    for name, expected in build(SMALL_CAPSNET).gradients(batch).items():
        assert expected.any(), name
        assert_array_equal(gradients[name], expected)


@check
def keras_weight_files_round_trip():
    from implementations.tensorflow import EfficientCapsNet

    saved, loaded = EfficientCapsNet(SMALL, seed=1), EfficientCapsNet(SMALL, seed=2)
    with tempfile.TemporaryDirectory() as folder:
        saved.save_weights(Path(folder, "model.weights.h5"))
        loaded.load_weights(Path(folder, "model.weights.h5"))
    np.testing.assert_equal(loaded.get_weights(), saved.get_weights())


@check
def squashes_follow_their_equations_and_stay_finite():
    import tensorflow as tf

    from implementations.tensorflow.squash import SQUASHES

    lengths_at_five = {"exponential": 1 - np.exp(-5), "sabour": 25 / 26}
    direction = np.array([0.6, -0.8])
    for name, squash in SQUASHES.items():
        for dtype in (np.float32, np.float64):
            limits = np.finfo(dtype)
            norms = np.array([0, limits.tiny, 1e-21, 5, 1e25, limits.max])
            s = tf.constant(np.outer(norms, direction), dtype)
            with tf.GradientTape() as tape:
                tape.watch(s)
                v = squash(s)
            expected = np.outer([0, 0, 0, lengths_at_five[name], 1, 1], direction)
            assert_allclose(v, expected, atol=1e-6, err_msg=f"{name} in {dtype}")
            assert np.isfinite(tape.gradient(v, s)).all(), (name, dtype)
            assert np.isnan(squash(tf.constant([np.nan, 1], dtype))).all()


@check
def nan_weights_reach_the_loss_and_the_capsules():
    leaky = replace(SMALL, activation="leaky-relu", norm_order="before-activation", decoder="none")
    for description in (SMALL, leaky, SMALL_CAPSNET):
        network, batch = build(description), random_batch(description)
        for name in (p.name for p in description.parameters() if p.trainable):
            weights = description.initial_weights(0)
            weights[name].flat[0] = np.nan
            network.restore(State(weights))
            if not name.startswith("decoder"):
                assert np.isnan(network.predict(batch.images)).any(), name
            assert np.isnan(network.train_step(batch, RATE)), name


@check
def restored_network_continues_bit_for_bit():
    for description in (SMALL, SMALL_CAPSNET):
        original, copy = build(description), build(description, seed=1)
        train(original, description)
        copy.restore(original.state())
        assert train(copy, description) == train(original, description)
        assert_same_state(copy.state(), original.state())
        assert copy.state().step == 6


@check
def reused_network_equals_a_fresh_one():
    reused, fresh, images = build(seed=1), build(), random_batch().images
    train(reused)
    reused.predict(images)
    reused.restore(State(SMALL.initial_weights(0)))
    assert_same_state(reused.state(), fresh.state())
    assert train(reused) == train(fresh)
    assert_same_state(reused.state(), fresh.state())
    assert_array_equal(reused.predict(images), fresh.predict(images))


@check
def arrays_are_copied_in_and_out():
    weights = SMALL.initial_weights(0)
    network = backend().build(SMALL, weights, "float32")
    for array in (*weights.values(), *network.state().weights.values()):
        array += 1
    assert_same_state(network.state(), State(SMALL.initial_weights(0)))


@check
def looking_leaves_the_network_unchanged():
    network, batch = build(precision="float64"), random_batch()
    train(network, sizes=(6,))
    before = network.state()
    network.stages(batch, training=True)
    network.stages(batch, training=False)
    network.gradients(batch)
    network.decode(network.predict(batch.images))
    assert_same_state(network.state(), before)


@check
def predict_equals_the_inference_stage_after_training():
    for description, precision, tolerance in (
        (SMALL, "float32", 1e-5),
        (replace(SMALL, activation="leaky-relu"), "float64", 1e-13),
        (replace(SMALL, norm_order="before-activation"), "float64", 1e-13),
        (replace(SMALL, normalisation="instance"), "float64", 1e-13),
        (SMALL_CAPSNET, "float64", 1e-13),
    ):
        network, batch = build(description, precision), random_batch(description, seed=9)
        train(network, description)
        expected = network.stages(batch, training=False)["capsules"]
        assert_allclose(network.predict(batch.images), expected, rtol=0, atol=tolerance)


@check
def predict_takes_any_number_of_images():
    network, images = build(MNIST), random_batch(MNIST, 140).images
    capsules = network.predict(images)
    assert_array_equal(network.predict(images), capsules)
    assert_allclose(network.predict(images[-20:]), capsules[-20:], atol=1e-6)
    assert network.predict(images[:0]).shape == (0, 10, 16)


@check
def chunks_cover_every_input_once_and_leave_none_alone():
    from implementations.tensorflow.network import chunks

    for count, sizes in ((0, []), (1, [1]), (4, [4]), (5, [5]), (6, [4, 2]), (9, [4, 5])):
        parts = [range(count)[chunk] for chunk in chunks(count, 4)]
        assert [len(part) for part in parts] == sizes
        assert [index for part in parts for index in part] == list(range(count))


@check
def moving_variance_follows_the_unbiased_variance():
    from implementations.tensorflow.layers import BatchNormalisation

    for values, unbiased in (([1.0, 5.0], 8), ([3.0], 0)):
        norm = BatchNormalisation(dtype="float64")
        norm(np.reshape(values, (-1, 1, 1, 1)), training=True)
        assert_allclose(norm.moving_mean.numpy(), 0.01 * 3, 1e-14)
        assert_allclose(norm.moving_variance.numpy(), 0.99 + 0.01 * unbiased, 1e-14)


@check
def gradients_match_finite_differences():
    network, batch, step = build(precision="float64"), random_batch(), 1e-6
    weights, random = network.state().weights, np.random.default_rng(0)
    for name, gradient in network.gradients(batch).items():
        direction, losses = random.standard_normal(gradient.shape), []
        for shift in (step, -step):
            network.restore(State(weights | {name: weights[name] + shift * direction}))
            losses.append(network.stages(batch, training=True)["loss"])
        slope = (losses[0] - losses[1]) / (2 * step)
        assert_allclose(np.vdot(gradient, direction), slope, 1e-5, 1e-9, err_msg=name)


@check
def float32_batch_norm_stays_accurate_on_a_blank_background():
    from implementations.tensorflow.layers import BatchNormalisation

    maps = np.full((64, 24, 24, 32), 0.1)
    maps[:, 10:14] = np.random.default_rng(0).random((64, 4, 24, 32))
    expected = (maps - maps.mean((0, 1, 2))) / np.sqrt(maps.var((0, 1, 2)) + 1e-3)
    assert_allclose(BatchNormalisation()(maps, training=True), expected, rtol=0, atol=5e-5)


@check
def predicted_mask_pairs_capsules_with_their_own_objects():
    import tensorflow as tf

    from implementations.tensorflow.decoders import decoder_masks

    description = replace(SMALL, objects=2, decoder_mask="predicted")
    labels = tf.constant([[2, 0], [0, 2], [1, 2], [1, 3], [2, 2], [0, 0]])
    lengths = tf.constant([[0.7, 0.1, 0.9, 0.2]] * 6)
    chosen = np.argmax(decoder_masks(description, lengths, labels), axis=-1)
    assert chosen.tolist() == [[2, 0], [0, 2], [0, 2], [2, 0], [2, 0], [2, 0]]


def failure(function):
    try:
        function()
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return None


if __name__ == "__main__":
    backend()
    json.dump({name: failure(function) for name, function in CHECKS.items()}, sys.stdout)
