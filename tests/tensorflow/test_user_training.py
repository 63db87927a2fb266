import numpy as np
import pytest

from audit.runner.trial.building import build_with_user_code
from implementations.user_code import UserCodeError
from tests.ideas.user_training import AUGMENTATIONS, NETWORK, TrainingPromises, keys
from tests.tensorflow import small

OWN = """import keras, tensorflow as tf
def raises(*_): 1 / 0
from keras import layers, optimizers
from keras.callbacks import LearningRateScheduler
def forgets(*_): pass
def linear(): return keras.Sequential([layers.Flatten(), layers.Dense(10)])
def mlp():
    return keras.Sequential([layers.Flatten(), layers.Dense(9), layers.Dropout(0.5), linear()])
def constrained():
    dense = keras.layers.Dense(10, kernel_constraint=keras.constraints.NonNeg())
    return keras.Sequential([keras.layers.Flatten(), dense])
def penalised():
    return keras.Sequential([layers.Flatten(), layers.Dense(10, kernel_regularizer="l2")])

def rmsprop(): return optimizers.RMSprop()
def momentum(): return optimizers.SGD(0.1, momentum=0.9)
def scheduled(): return optimizers.Nadam(), LearningRateScheduler(lambda epoch, rate: rate / 2)
def halving(): return optimizers.SGD(), LearningRateScheduler(lambda epoch: 0.1 / 2**epoch)
def by_step(): return optimizers.Adam(optimizers.schedules.CosineDecay(0.01, 5), weight_decay=0.1)
def scaling(): return optimizers.LossScaleOptimizer(momentum(), dynamic_growth_steps=2)
def averaging(): return optimizers.Adam(use_ema=True)
def freezing(model):
    model.layers[1].trainable = False
    return momentum()
def with_a_number(): return momentum(), 0.1
def exploding(): return optimizers.SGD(float("inf"))
def bad_schedule(): return momentum(), LearningRateScheduler(lambda epoch: 0.1 / (1 - epoch))
class Own(keras.Sequential):
    def __init__(self): super().__init__([linear()])
def for_own(model): return isinstance(model, Own) and momentum()

class ByHand(optimizers.Optimizer):
    def __init__(self): super().__init__(0.1)
    def build(self, variables):
        super().build(variables)
        self.sums = [self.add_variable_from_reference(v) for v in variables]
    def update_step(self, gradient, variable, rate):
        self.assign_add(total := self.sums[self._get_variable_index(variable)], gradient)
        self.assign_sub(variable, rate * total / tf.cast(self.iterations + 1, "float32"))

smoothed = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
of_probabilities = keras.losses.SparseCategoricalCrossentropy
def of_capsules(output, labels): return -tf.reduce_mean(tf.gather(output, labels, batch_dims=1)**2)
def each(output, labels): return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, output)
def detached(output, labels): return smoothed(labels, tf.stop_gradient(output))
"""


@pytest.fixture
def backend():
    return small.backend()


class TestTensorFlow(TrainingPromises):
    SOURCE = OWN + AUGMENTATIONS

    @pytest.mark.parametrize("name", ["scheduled", "by_step", "scaling"])
    def test_it_trains_as_fit_does(self, backend, name):
        trial = self.steps(
            6, 'network = "Idea.py:penalised"', *keys(optimiser=name, loss="smoothed")
        )
        network, batch = build_with_user_code(backend, trial), self.batch(trial)
        exec(self.SOURCE, file := {})
        (model := file["penalised"]()).build(batch.images.shape)
        model.set_weights(list(network.state().weights.values()))
        optimiser, *callbacks = made if isinstance(made := file[name](), tuple) else (made,)
        model.compile(optimiser, file["smoothed"])
        twice = (np.concatenate([array] * 2) for array in (batch.images, batch.labels))
        model.fit(*twice, 16, epochs=3, callbacks=callbacks, shuffle=False, verbose=0)
        for _ in range(6):
            network.train_step(batch, 0)
        for ours, theirs in zip(network.state().weights.values(), model.get_weights(), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6)

    def test_what_the_optimisers_function_freezes_stays_as_it_is(self, backend):
        trial = self.trial(NETWORK, *keys(optimiser="freezing"))
        network = build_with_user_code(backend, trial)
        before = network.state().weights
        network.train_step(self.batch(trial), 0)
        after = network.state().weights
        kernels = [name for name in before if name.endswith("kernel")]
        assert [np.array_equal(before[name], after[name]) for name in kernels] == [True, False]

    @pytest.mark.parametrize(
        ("line", "message"),
        [
            ({"loss": "of_probabilities"}, "from_logits=True"),
            ({"optimiser": "averaging"}, "use_ema"),
        ],
    )
    def test_what_would_not_train_as_meant_is_refused(self, backend, line, message):
        with pytest.raises(UserCodeError, match=message):
            self.advance(backend, self.trial(NETWORK, *keys(**line)), preflight=True)

    def test_a_constraint_acts_with_a_keras_optimiser_and_is_refused_with_ours(self, backend):
        own = 'network = "Idea.py:constrained"'
        for lines in ([], keys(loss="smoothed")):
            with pytest.raises(UserCodeError, match="has a constraint"):
                build_with_user_code(backend, self.trial(own, *lines))
        trial = self.trial(own, *keys(optimiser="rmsprop"))
        network = build_with_user_code(backend, trial)
        network.train_step(self.batch(trial), 0)
        assert next(iter(network.state().weights.values())).min() == 0
