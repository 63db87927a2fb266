"""The backend and its networks, behind the NumPy interface."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from implementations.interface import DeviceError, State
from implementations.models import MNIST
from implementations.registry import open_backend
from implementations.tensorflow.network import chunks
from tests.tensorflow.small import (
    RATE,
    SMALL,
    SMALL_CAPSNET,
    assert_same_state,
    backend,
    build,
    random_batch,
    train,
)


def test_environment_names_what_changes_results():
    environment = backend().environment()
    assert list(environment) == ["tensorflow", "keras", "device", "threads", "onednn"]
    assert [environment[key] for key in ("device", "threads", "onednn")] == ["cpu", "1", "1"]


def test_missing_cuda_is_a_device_error():
    with pytest.raises(DeviceError, match="no CUDA device"):
        open_backend("tensorflow", "cuda", 1)
    assert open_backend("tensorflow", "auto", 1).environment()["device"] == "cpu"


def test_unknown_description_is_refused():
    with pytest.raises(NotImplementedError, match="no TensorFlow model for object"):
        backend().build(object(), {})


def test_nan_weights_reach_the_loss_and_the_capsules():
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


def test_restored_network_continues_bit_for_bit():
    for description in (SMALL, SMALL_CAPSNET):
        original, copy = build(description), build(description, seed=1)
        train(original, description)
        copy.restore(original.state())
        assert train(copy, description) == train(original, description)
        assert_same_state(copy.state(), original.state())
        assert copy.state().step == 6


def test_reused_network_equals_a_fresh_one():
    reused, fresh, images = build(seed=1), build(), random_batch().images
    train(reused)
    reused.predict(images)
    reused.restore(State(SMALL.initial_weights(0)))
    assert_same_state(reused.state(), fresh.state())
    assert train(reused) == train(fresh)
    assert_same_state(reused.state(), fresh.state())
    assert_array_equal(reused.predict(images), fresh.predict(images))


def test_arrays_are_copied_in_and_out():
    weights = SMALL.initial_weights(0)
    network = backend().build(SMALL, weights, "float32")
    for array in (*weights.values(), *network.state().weights.values()):
        array += 1
    assert_same_state(network.state(), State(SMALL.initial_weights(0)))


def test_looking_leaves_the_network_unchanged():
    network, batch = build(precision="float64"), random_batch()
    train(network, sizes=(6,))
    before = network.state()
    network.stages(batch, training=True)
    network.stages(batch, training=False)
    network.gradients(batch)
    network.decode(network.predict(batch.images))
    assert_same_state(network.state(), before)


def test_predict_equals_the_inference_stage_after_training():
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


def test_predict_takes_any_number_of_images():
    network, images = build(MNIST), random_batch(MNIST, 140).images
    capsules = network.predict(images)
    assert_array_equal(network.predict(images), capsules)
    assert_allclose(network.predict(images[-20:]), capsules[-20:], atol=1e-6)
    assert network.predict(images[:0]).shape == (0, 10, 16)


def test_chunks_cover_every_input_once_and_leave_none_alone():
    for count, sizes in ((0, []), (1, [1]), (4, [4]), (5, [5]), (6, [4, 2]), (9, [4, 5])):
        parts = [range(count)[chunk] for chunk in chunks(count, 4)]
        assert [len(part) for part in parts] == sizes
        assert [index for part in parts for index in part] == list(range(count))


def test_gradients_match_finite_differences():
    network, batch, step = build(precision="float64"), random_batch(), 1e-6
    weights, random = network.state().weights, np.random.default_rng(0)
    for name, gradient in network.gradients(batch).items():
        direction, losses = random.standard_normal(gradient.shape), []
        for shift in (step, -step):
            network.restore(State(weights | {name: weights[name] + shift * direction}))
            losses.append(network.stages(batch, training=True)["loss"])
        slope = (losses[0] - losses[1]) / (2 * step)
        assert_allclose(np.vdot(gradient, direction), slope, 1e-5, 1e-9, err_msg=name)
