"""The backend's side of the interface."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch

from implementations.interface import Batch, DeviceError, State
from implementations.models import CAPSNET, MNIST, MULTIMNIST, SMALLNORB, Convolution
from implementations.registry import open_backend

RATE = 1e-2


def narrow(description, **changes):
    convs = {f"conv{n}": replace(c, maps=8 * n) for n, c in enumerate(description.stem, start=1)}
    return replace(description, **convs | {"decoder_widths": (24,)} | changes)


SMALL = narrow(MNIST)
SMALL_CAPSNET = replace(CAPSNET, stem_maps=8, primary_types=2, decoder_widths=(24,))
DESCRIPTIONS = {
    "mnist": SMALL,
    "multimnist": narrow(MULTIMNIST, decoder_mask="predicted"),
    "smallnorb": narrow(SMALLNORB, decoder="dense"),
    "norm-first": narrow(MNIST, norm_order="before-activation", activation="leaky-relu"),
    "bare": narrow(MNIST, coupling="uniform", log_priors=False, decoder="none"),
    "one-pixel-map": narrow(MNIST, conv4=Convolution(8, 20, 1), decoder_widths=(1,)),
    "capsnet": SMALL_CAPSNET,
    "no-routing": replace(SMALL_CAPSNET, routing_iterations=0, decoder_mask="none"),
}


@pytest.fixture(params=DESCRIPTIONS)
def description(request):
    return DESCRIPTIONS[request.param]


def build(description, seed=0, precision="float32"):
    return open_backend("torch").build(description, description.initial_weights(seed), precision)


def batch(description, size=4, seed=0):
    random = np.random.default_rng(seed)
    targets = random.random((size, description.objects, *description.image_shape))
    labels = random.integers(description.classes, size=(size, description.objects))
    return Batch(targets.mean(axis=1), labels, targets)


def train(network, description):
    """The last batch has one image, as an epoch's last may."""
    return [network.train_step(batch(description, size, size), RATE) for size in (4, 3, 1)]


def assert_same_future(first, second, description):
    assert train(first, description) == train(second, description)
    np.testing.assert_equal(asdict(first.state()), asdict(second.state()))


def test_a_restored_network_continues_bit_for_bit(description):
    original, restored = build(description), build(description, seed=1)
    train(original, description)
    restored.restore(original.state())
    assert_same_future(original, restored, description)


def test_a_reused_network_equals_a_fresh_one(description):
    reused = build(description, seed=1)
    train(reused, description)
    reused.predict(batch(description).images)
    reused.restore(State(description.initial_weights(0)))
    assert_same_future(reused, build(description), description)


def test_inspection_changes_nothing(description):
    inspected, data = build(description), batch(description)
    inspected.gradients(data)
    inspected.stages(data, training=True)
    inspected.stages(data, training=False)
    inspected.predict(data.images)
    assert_same_future(inspected, build(description), description)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_predict_follows_training(description, precision, tolerance):
    network, data = build(description, precision=precision), batch(description, size=35)
    network.predict(data.images)
    train(network, description)
    expected = network.stages(data, training=False)["capsules"]
    assert expected.dtype == precision
    np.testing.assert_allclose(network.predict(data.images), expected, rtol=0, atol=tolerance)


def test_no_images_give_no_results(description):
    network = build(description)
    capsules = network.predict(np.zeros((0, *description.image_shape)))
    assert capsules.shape == (0, description.classes, description.class_dimension)
    if description.decoder != "none":
        assert network.decode(capsules).shape == (0, *description.image_shape)


def test_the_decoder_is_masked_by_the_label():
    description = narrow(SMALLNORB)
    network, data = build(description), batch(description, size=1)
    stages = network.stages(data, training=False)
    masked = stages["capsules"] * np.eye(description.classes)[data.labels[:, 0], :, None]
    np.testing.assert_array_equal(network.decode(masked), stages["reconstructions"][:, 0])


@pytest.mark.parametrize("size", [1, 4])
def test_the_float32_dense_layers_have_the_gradients_of_float64(size):
    data = batch(SMALL, size)
    fast, exact = (build(SMALL, precision=p).gradients(data) for p in ("float32", "float64"))
    for name in (name for name in exact if name.startswith("decoder.")):
        assert np.abs(fast[name] - exact[name]).max() < 1e-4 * np.abs(exact[name]).max(), name


def test_adam_has_the_form_of_keras():
    network, data = build(SMALL, precision="float64"), batch(SMALL)
    name = "decoder.layer1.kernel"  # Its gradients are small enough for ε to matter.
    expected, m, v = network.state().weights[name], 0, 0
    for step in (1, 2, 3):
        gradient = network.gradients(data)[name]
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        expected -= RATE * np.sqrt(1 - 0.999**step) / (1 - 0.9**step) * m / (np.sqrt(v) + 1e-7)
        network.train_step(data, RATE)
    np.testing.assert_allclose(network.state().weights[name], expected, rtol=0, atol=1e-13)


def test_float64_weights_are_not_rounded():
    weights = {name: w.astype("f8") + 1e-12 for name, w in SMALL.initial_weights(0).items()}
    network = open_backend("torch").build(SMALL, weights, "float64")
    np.testing.assert_equal(network.state().weights, weights)


def test_a_state_is_a_copy():
    network = build(SMALL)
    state = network.state()
    train(network, SMALL)
    np.testing.assert_equal(asdict(state), asdict(State(SMALL.initial_weights(0))))


def test_an_unknown_description_is_refused():
    with pytest.raises(NotImplementedError, match="cannot build object"):
        open_backend("torch").build(object(), {})


def test_without_cuda_auto_falls_back_and_cuda_fails(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    environment = open_backend("torch", "auto").environment()
    assert (environment["device"], environment["threads"]) == ("cpu", "1")
    with pytest.raises(DeviceError, match="no CUDA device"):
        open_backend("torch", "cuda")
