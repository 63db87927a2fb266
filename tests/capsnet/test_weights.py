from dataclasses import replace

import h5py
import numpy as np
import pytest

from audit.capsnet.weights.reading import load_weights
from audit.errors import InputError
from implementations.models import MNIST, NETWORKS, SMALLNORB
from tests.capsnet.files import SMALL_MNIST, keras_layers, random_weights, write_keras, write_saved
from tests.words import says

BARE = replace(MNIST, decoder="none")
FIRST = "layer98/part99/w:0"


@pytest.fixture
def keras(tmp_path):
    return write_keras(tmp_path / "w.h5", keras_layers(random_weights(BARE)))


def assert_refused(path, message, dataset="mnist"):
    with pytest.raises(InputError) as caught:
        load_weights(path, dataset)
    assert says(str(caught.value), message)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("decoder", [True, False])
def test_a_keras_file_is_read_by_order_and_shape(tmp_path, network, decoder):
    model = NETWORKS[network] if decoder else replace(NETWORKS[network], decoder="none")
    random = np.random.default_rng(0)
    arrays = {p.name: random.random(p.shape, np.float32) for p in model.parameters()}
    path = write_keras(tmp_path / "w.h5", keras_layers(arrays, nested=decoder))

    weights = load_weights(path, "mnist" if network == "capsnet" else network.upper())

    assert weights.settings.model == model
    assert weights.arrays.keys() == arrays.keys()
    assert all(np.array_equal(weights.arrays[name], arrays[name]) for name in arrays)
    assert not weights.file.released


def test_a_whole_saved_model_is_read(tmp_path):
    path = write_keras(tmp_path / "w.h5", keras_layers(random_weights(BARE)), "model_weights")
    assert load_weights(path, "mnist").settings.model == BARE


def test_content_decides_the_kind_and_not_the_name(tmp_path, keras):
    assert load_weights(keras.rename(tmp_path / "k.npz"), "mnist").file.format == "keras"
    saved = load_weights(write_saved(tmp_path / "s.h5", SMALL_MNIST, pixel_scale=255))
    assert (saved.dataset, saved.settings.model) == ("mnist", SMALL_MNIST)
    assert saved.settings.data["pixel_scale"] == 255
    assert "7,500 steps (2 epochs)" in saved.file.origin


def replaced(index, values):
    return lambda tensors: [*tensors[:index], values, *tensors[index + 1 :]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            replaced(4, np.zeros((3, 3, 32, 65))),
            "tensor 5, 'layer98/part95/w:0', is (3, 3, 32, 65) … stem.conv2.kernel (3, 3, 32, 64)",
        ),
        (lambda t: t[:18], "after 18 tensors … routing.weights"),
        (lambda t: [], "ends after 0 tensors"),
        (lambda t: [*t, np.zeros(3)], "tensor 29, 'layer98/part71/w:0', is (3,)"),
        (replaced(1, np.full(32, np.nan)), "stem.conv1.bias … not finite"),
        (replaced(1, np.full(32, 1e300)), "stem.conv1.bias … not finite"),
        (replaced(1, np.zeros(32, int)), "not an array of floating-point numbers"),
        (replaced(21, -np.ones(32)), "stem.norm1.moving_variance is negative"),
    ],
)
def test_the_first_mismatch_is_named(tmp_path, change, message):
    (tensors,) = keras_layers(random_weights(BARE))
    assert_refused(write_keras(tmp_path / "w.h5", [change(tensors)]), message)


def test_a_tensor_too_many_is_named(tmp_path):
    path = write_keras(tmp_path / "w.h5", [*keras_layers(random_weights(SMALLNORB)), [np.ones(1)]])
    assert_refused(path, "tensor 31, 'layer96/part99/w:0' … after the end", "smallnorb")


def test_the_wrong_data_set_is_pointed_out(tmp_path, keras):
    assert_refused(keras, "The file fits the mnist network", "multimnist")
    assert_refused(keras, "name its data set with --dataset", None)
    saved = write_saved(tmp_path / "s.npz", SMALL_MNIST)
    assert_refused(saved, "on mnist … --dataset … smallnorb", "smallnorb")
    with pytest.raises(InputError, match="did you mean 'mnist'"):
        load_weights(keras, "minst")


@pytest.mark.parametrize("way", ["link", "linked group", "external", "virtual"])
def test_other_files_are_never_read(tmp_path, keras, way):
    other = tmp_path / "other.h5"
    other.write_bytes(keras.read_bytes())
    shape = BARE.parameters()[0].shape
    with h5py.File(keras, "a") as file:
        place = "layer98/part99" if way == "linked group" else FIRST
        del file[place]
        if way == "external":
            file.create_dataset(place, shape, "f4", external=[(str(other), 0, 3200)])
        elif way == "virtual":
            layout = h5py.VirtualLayout(shape, "f4")
            layout[:] = h5py.VirtualSource(other, place, shape)
            file.create_virtual_dataset(place, layout)
        else:
            file[place] = h5py.ExternalLink(other, place)
    assert_refused(keras, "links are not followed" if "link" in way else "in another file")


def test_an_hdf5_file_that_lacks_what_keras_writes_is_refused(keras):
    with h5py.File(keras, "a") as file:
        del file[FIRST]
    assert_refused(keras, "listed … not in the file")
    h5py.File(keras, "w").close()
    assert_refused(keras, "not Keras 2 weights")


def test_damaged_files_are_refused(tmp_path, keras):
    for path in (keras, write_saved(tmp_path / "s.npz", SMALL_MNIST)):
        path.write_bytes(path.read_bytes()[:100_000])
        assert_refused(path, "cut short or damaged")
    keras.write_text("version 1 of a pointer file")
    assert_refused(keras, "it begins with b'version 1")
    keras.write_text("")
    assert_refused(keras, "it is empty")
    np.savez(tmp_path / "plain.npz", x=np.ones(2))
    assert_refused(tmp_path / "plain.npz", "not a weights file")
    assert_refused(tmp_path / "absent.h5", "No such file")


def test_saved_weights_must_fit_their_own_trial(tmp_path):
    path = write_saved(tmp_path / "s.npz", SMALL_MNIST, arrays=random_weights(BARE))
    assert load_weights(path).settings.model.decoder == "none"
    arrays = random_weights(SMALL_MNIST)
    del arrays["decoder.layer1.kernel"]
    path = write_saved(tmp_path / "s.npz", SMALL_MNIST, arrays=arrays)
    assert_refused(path, "needs decoder.layer1.kernel, which the weights lack")
