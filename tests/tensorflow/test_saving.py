"""Trained models in and out of Keras."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from audit.errors import InputError
from audit.probes.weights import load_weights
from implementations.tensorflow import CapsNet, EfficientCapsNet, margin_loss, pretrained
from tests.probes.files import SMALL_MNIST, random_weights
from tests.probes.packaged import mistakes_of, recorded_outcome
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
