from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from implementations.model_file import ModelFile
from implementations.tensorflow import pretrained
from implementations.tensorflow.loading import model_of
from tests.ideas.on_a_backend import Promises
from tests.tensorflow import small


@pytest.fixture
def backend():
    return small.backend()


class TestTensorFlow(Promises):
    pretrained = staticmethod(pretrained)

    def capsules(self, model, images):
        return model(images)["capsules"].numpy()

    SOURCE = """import keras, tensorflow as tf
from keras import layers
def raises(s):
    return s * (1 / 0)
def sabour(s):
    n = tf.norm(s, axis=-1, keepdims=True)
    return n**2 / (1 + n**2) * s / (n + 1e-7)
def uniform(u): return tf.fill(tf.shape(u)[:3], 0.1)
def leaky_relu(x): return tf.nn.leaky_relu(x, 0.3)
def drops_axis(s): return tf.reduce_sum(s, -1)
def forgets(*_): pass
def nan(s): return tf.math.log(-1 - s**2)
def nan_gradient(s): return s + tf.sqrt(tf.nn.relu(-s**2) * s)
def unrepeatable(s): return s + tf.random.normal(tf.shape(s))

class Scaled(layers.Layer):
    def build(self, shape): self.scale = self.add_weight((), keras.initializers.Constant(0.5))
    def call(self, x): return tf.tanh(self.scale * x)

keras.utils.set_random_seed(0)
def flat(*rest): return keras.Sequential([layers.Flatten(), *rest])
def linear(): return flat(layers.Dense(10))
def ours():
    from implementations.tensorflow import EfficientCapsNet
    from implementations.models import Convolution, EfficientCapsNetDescription as Description
    small = {f"conv{n}": Convolution(8, 3, 2 if n < 3 else 1) for n in (1, 2, 3, 4)}
    return EfficientCapsNet(Description(**small, decoder_widths=()))
def nine_classes(): return flat(layers.Dense(9))
def with_softmax(): return flat(layers.Dense(10, "softmax"))
def with_dropout(): return flat(layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(10))
def capsules():
    images = keras.Input((28, 28, 1))
    x = layers.Flatten()(images)
    return keras.Model(images, [layers.Reshape((10, 3))(layers.Dense(30)(x)), layers.Dense(2)(x)])
def normalised(): return flat(layers.BatchNormalization(), layers.Dense(10))
def needs_two(s): return s / tf.cast(tf.shape(s)[0] - 1, s.dtype)
def regularised():
    ones, penalty = keras.initializers.Ones(), keras.regularizers.L2(0.5)
    return flat(layers.Dense(10, None, True, "zeros", ones, bias_regularizer=penalty))
"""

    def test_files_that_tensorflow_opens_itself_are_read_from_the_copy(self, backend):
        tf.train.Checkpoint(gain=tf.Variable(0.5)).write(str(self.folder / "saved"))
        (self.folder / "k.txt").write_text("2")
        (self.folder / "Idea.py").write_text(
            f"import tensorflow as tf\nAT = '{self.folder}/'\n"
            "A = tf.train.load_variable(AT + 'saved', 'gain/.ATTRIBUTES/VARIABLE_VALUE')\n"
            "def f(s): return s * A * tf.strings.to_number(tf.io.read_file(AT + 'k.txt'))\n"
            "def same(s): return s"
        )
        trial, plain = (self.trial(f'model.squash = "Idea.py:{name}"') for name in ("f", "same"))
        for file in (*self.folder.glob("saved.*"), self.folder / "k.txt"):
            file.unlink()
        losses = [self.advance(backend, each).record.mean_train_loss for each in (trial, plain)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)

    def test_regularisers_count_as_they_do_in_fit(self, backend):
        trial = self.trial('network = "Idea.py:regularised"')
        loss = backend.build_with_user_code(trial.model, 0).train_step(self.batch(trial), 0.01)
        assert loss == pytest.approx(2.302585 + 0.5 * 10)

    def test_a_loaded_network_gives_logits_and_exports_but_keras_does_not_save_it(self, backend):
        trial = self.trial('network = "Idea.py:linear"')
        network, images = backend.build_with_user_code(trial.model, 0), self.batch(trial).images
        file = ModelFile(network.description, network.state().weights)
        model = model_of(file, run_code=True)
        shares = tf.nn.softmax(model(images)["logits"])
        np.testing.assert_allclose(shares, network.scores(images), atol=1e-3)
        model.export(self.folder / "exported", verbose=False)
        with pytest.raises(NotImplementedError, match="save_safetensors"):
            model.save(self.folder / "model.keras")

    def test_a_state_is_restored_however_keras_numbered_its_unnamed_variables(self, backend):
        trial = self.trial('model.squash = "Idea.py:Scaled"')
        first, second = (backend.build_with_user_code(trial.model, 0) for _ in range(2))
        first.train_step(self.batch(trial), 0.1)
        state = first.state()
        numbered = {
            part: {name.replace(".variable", ".variable_7"): a for name, a in arrays.items()}
            for part, arrays in vars(state).items()
            if part != "step"
        }
        assert numbered["weights"].keys() != state.weights.keys()
        second.restore(replace(state, **numbered))
        np.testing.assert_equal(vars(second.state()), vars(state))
