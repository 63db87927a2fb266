import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from implementations.tensorflow import CapsNet, pretrained
from tests.capsnet.handwriting.pasted import first_digits
from tests.ideas.deployed import Deployed
from tests.manual import script
from tests.tensorflow import small

IMAGES = first_digits(50)[0][..., None] / np.float32(256)


class TestDeployed(Deployed):
    SOURCE = """
import keras
import tensorflow as tf
from keras import layers

class squash(layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight((), "ones")

    def call(self, s):
        length = tf.norm(s, axis=-1, keepdims=True)
        return tf.tanh(self.gain * length) * s / (length + 1e-7)

def coupling(predictions):
    return tf.nn.softmax(tf.norm(predictions, axis=-1), axis=1)

def activation(maps):
    return keras.activations.gelu(maps)

def logits():
    maps = [layers.Conv2D(4, 5, 3), layers.BatchNormalization(), layers.Dropout(0.5)]
    return keras.Sequential([*maps, layers.Flatten(), layers.Dense(10), layers.Rescaling(0.1)])

def capsules():
    return keras.Sequential([layers.Conv2D(40, 28, activation="tanh"), layers.Reshape((10, 4))])

def mixing():
    return keras.Sequential([layers.Lambda(lambda x: x - tf.reduce_mean(x, 0)), logits()])
"""

    @pytest.fixture
    def backend(self):
        return small.backend()


def assert_same_outputs(model, images, **converted):
    run = Interpreter(**converted).get_signature_runner()
    (name,) = run.get_input_details()
    for batch in (images[:1], images):
        found, expected = run(**{name: batch}), model(batch)
        for output in ("lengths", "capsules", "reconstructions"):
            np.testing.assert_allclose(found[output], expected[output], rtol=0, atol=1e-5)


def test_the_manuals_script_exports_the_packaged_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(script("deploying.md", "litert.py"), {})
    assert_same_outputs(model := pretrained(), IMAGES, model_path="model.tflite")
    saved = tf.saved_model.load("saved_model")
    served = saved.serve(IMAGES)["lengths"]
    np.testing.assert_allclose(served, model(IMAGES)["lengths"], rtol=0, atol=1e-5)


def test_the_converter_takes_the_packaged_model_as_it_is_loaded(tmp_path):
    pretrained().save(tmp_path / "model.keras")
    for model in (pretrained(), keras.saving.load_model(tmp_path / "model.keras")):
        content = tf.lite.TFLiteConverter.from_keras_model(model).convert()
        assert_same_outputs(model, IMAGES, model_content=content)


def test_a_new_model_exports_too(tmp_path):
    (model := CapsNet(small.SMALL_CAPSNET)).export(path := str(tmp_path / "m.tflite"), "litert")
    assert_same_outputs(model, small.random_batch(small.SMALL_CAPSNET).images, model_path=path)
