"""A network that trains with a user's optimiser, loss, or both."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from implementations.interface import Batch, State, UserTraining
from implementations.tensorflow.capsule_model import CapsuleModel
from implementations.tensorflow.network import KerasNetwork, to_numpy
from implementations.tensorflow.taps import Stages
from implementations.tensorflow.user_models import UserModel, loaded, tensor_from
from implementations.tensorflow.user_optimiser import make_optimiser, scheduled_rate
from implementations.user_code import UserCode, UserCodeError


class UserTrainedNetwork(KerasNetwork):
    def __init__(self, model: CapsuleModel, seed: int, training: UserTraining) -> None:
        self._training = training
        self._user_loss = _loss(training.loss, seed, model) if training.loss else None
        self._optimiser, self._schedulers = None, []
        if code := training.optimiser:
            self._optimiser, *self._schedulers = _optimiser(code, seed, model)
        # Only now, since the function that makes the optimiser may freeze layers.
        super().__init__(model)
        self._variables = [w for w in model.named_weights().values() if w.trainable]
        if self._optimiser:
            self._optimiser.build(self._variables)
        self._held = self._optimiser.variables if self._optimiser else []
        self._held_at_first = self._held_arrays()

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        epoch, position = divmod(self._step, self._training.steps_per_epoch)
        if self._optimiser and self._schedulers and position == 0:
            rate = float(self._optimiser.learning_rate)
            self._optimiser.learning_rate = scheduled_rate(self._schedulers, epoch, rate)
        return super().train_step(batch, learning_rate)

    def state(self) -> State:
        if not self._optimiser:
            return super().state()
        return State(to_numpy(self._weights), self._step, user_training=self._held_arrays())

    def restore(self, state: State) -> None:
        if not self._optimiser:
            super().restore(state)
            return
        self._model.assign_weights(state.weights)
        saved = state.user_training or self._held_at_first
        for n, variable in enumerate(self._held):
            variable.assign(np.array(saved[str(n)]))
        self._step = state.step

    def _held_arrays(self) -> dict[str, NDArray[Any]]:
        return to_numpy({str(n): variable for n, variable in enumerate(self._held)})

    def _apply(self, gradients: dict[str, tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> None:
        if not self._optimiser:
            super()._apply(gradients, rate, step)
            return
        # An optimiser that scales the loss expects gradients that are scaled too.
        scaled = (self._optimiser.scale_loss(gradients[name]) for name in self._trainable)
        self._optimiser.apply_gradients(zip(scaled, self._variables, strict=True))

    def _loss(self, outputs: Stages, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        if self._user_loss is None or (code := self._training.loss) is None:
            return super()._loss(outputs, labels, targets)
        own_labels = labels[:, 0] if self.description.objects == 1 else labels
        output = outputs["logits" if self.description.returns_logits else "capsules"]
        loss = tensor_from(code, self._user_loss(output, own_labels))
        self._training.check_loss(tuple(loss.shape) if loss.shape.rank else ())
        loss = tf.cast(tf.reshape(loss, ()), self._dtype)
        if self._model.decoder:
            error = self._model.loss_terms(outputs, labels, targets)["reconstruction_mse"]
            loss += self.description.reconstruction_weight * error
        return sum(self._model.losses, loss)


def _loss(code: UserCode, seed: int, model: CapsuleModel) -> Callable[..., Any]:
    found = loaded(code, seed, model)
    loss: Callable[..., Any] = found() if isinstance(found, type) else found
    if not isinstance(loss, keras.losses.Loss):
        return loss
    if model.description.returns_logits and not loss.get_config().get("from_logits", True):
        raise UserCodeError(f"{code} would take logits for probabilities; set from_logits=True")
    # Keras's own take the labels first.
    return lambda output, labels: loss(labels, output)


def _optimiser(code: UserCode, seed: int, model: CapsuleModel) -> Sequence[Any]:
    """A user's network is handed over as they wrote it, unless a decoder trains beside it."""
    own = model.user["network"] if isinstance(model, UserModel) and not model.decoder else model
    made = make_optimiser(loaded(code, seed, model), own, str(code))
    # Only `fit` puts the average in the weights' place when training ends.
    if getattr(made[0], "use_ema", False) and not made[0].ema_overwrite_frequency:
        raise UserCodeError(
            f"{code}: the average that use_ema keeps would never be scored; "
            "set ema_overwrite_frequency, or leave it out"
        )
    return made
