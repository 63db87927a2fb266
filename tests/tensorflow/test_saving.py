"""Trained models in and out of Keras."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from audit.capsnet.weights.reading import load_weights
from audit.errors import InputError
from implementations.tensorflow import CapsNet, EfficientCapsNet, margin_loss, pretrained
from tests.capsnet.commands import command
from tests.capsnet.files import SMALL_MNIST, random_weights
from tests.capsnet.packaged import mistakes_of, recorded_outcome
from tests.tensorflow.small import SMALL, SMALL_CAPSNET, random_batch


@pytest.mark.parametrize(
    ("kind", "description"),
    [(EfficientCapsNet, replace(SMALL, squash="sabour")), (CapsNet, SMALL_CAPSNET)],
)
def test_both_kinds_of_file_give_the_same_model_again(tmp_path, kind, description):
    model = kind(description, weights=random_weights(description))
    model.save(tmp_path / "model.keras")
    model.save_safetensors(tmp_path / "model.safetensors")
    images = random_batch(description).images
    whole = keras.saving.load_model(tmp_path / "model.keras")
    for loaded in (whole, pretrained(tmp_path / "model.safetensors")):
        assert loaded.description == description
        for name, output in model(images).items():
            assert_array_equal(loaded(images)[name], output)


def test_the_packaged_model_makes_its_recorded_mistakes_after_saving(tmp_path):
    pretrained().save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    found = mistakes_of(lambda images: model.predict_on_batch(images[..., None])["lengths"])
    assert found == recorded_outcome().wrong


def test_a_compiled_model_keeps_its_loss_and_optimiser(tmp_path):
    model, batch = EfficientCapsNet(replace(SMALL, decoder="none")), random_batch()
    model.compile("adam", loss={"lengths": margin_loss}, run_eagerly=True)
    example = batch.images, {"lengths": batch.labels}
    model.train_on_batch(*example)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(*example)
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())


def test_the_audit_reads_a_whole_model_of_ours_with_its_switches(tmp_path):
    description = replace(SMALL_MNIST, coupling="uniform")
    arrays, path = random_weights(description), tmp_path / "model.keras"
    EfficientCapsNet(description, weights=arrays).save(path)
    weights = load_weights(path, "mnist")
    assert weights.settings.model == description
    np.testing.assert_equal(weights.arrays, arrays)
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save(path)
    with pytest.raises(InputError, match=r"not a model from .*: it is a whole Keras model"):
        load_weights(path, "mnist")


def test_the_audit_reads_an_unzipped_model_with_its_switches(tmp_path):
    description = replace(SMALL_MNIST, coupling="uniform")
    arrays, folder = random_weights(description), tmp_path / "model"
    EfficientCapsNet(description, weights=arrays).save(folder, zipped=False)
    for path in (folder, folder / "config.json", folder / "model.weights.h5"):
        weights = load_weights(path, "mnist")
        assert weights.settings.model == description
        np.testing.assert_equal(weights.arrays, arrays)
    assert command("export", "--weights", folder, "--out", tmp_path / "out").exit_code == 0
    (folder / "config.json").unlink()
    assert load_weights(folder / "model.weights.h5", "mnist").settings.model == SMALL_MNIST
    with pytest.raises(InputError, match=r"has no config\.json"):
        load_weights(folder, "mnist")


def test_the_audit_reads_shards_by_their_index_or_any_one_of_them(tmp_path):
    arrays, index = random_weights(SMALL_MNIST), tmp_path / "m.weights.json"
    hashes = set()
    for values in (SMALL_MNIST.initial_weights(0), arrays):
        # Just the largest kernel's size, so that its bias falls into the next shard.
        size = arrays["stem.conv4.kernel"].nbytes / 2**30
        EfficientCapsNet(SMALL_MNIST, weights=values).save_weights(index, max_shard_size=size)
        hashes.add(load_weights(index, "mnist").file.sha256)
    first, *others = sorted(tmp_path.glob("*.h5"))
    assert (len(hashes), len(others)) == (2, 3)
    for path in (index, first, *others):
        np.testing.assert_equal(load_weights(path, "mnist").arrays, arrays)

    others[0].unlink()
    with pytest.raises(InputError, match=others[0].name):
        load_weights(index, "mnist")
    index.write_text(index.read_text().replace(first.name, f"../{tmp_path.name}/{first.name}"))
    with pytest.raises(InputError, match="no Keras shard beside it"):
        load_weights(index, "mnist")
    index.unlink()
    with pytest.raises(InputError, match=index.name):
        load_weights(first, "mnist")
    EfficientCapsNet(SMALL_MNIST, weights=arrays).save_weights(first)
    np.testing.assert_equal(load_weights(first, "mnist").arrays, arrays)
