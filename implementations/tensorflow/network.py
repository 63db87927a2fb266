"""A Keras model and its optimiser behind the NumPy interface."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

import numpy as np
import tensorflow as tf

from implementations.interface import Array, Batch, State, capsule_lengths, probability_scores
from implementations.parameters import Layer
from implementations.tensorflow.adam import Adam
from implementations.tensorflow.capsule_model import CapsuleModel
from implementations.tensorflow.taps import Stages
from implementations.tensorflow.user_models import without_numbering

TensorFunction = Callable[..., tf.Tensor]

# Inference goes in chunks, sized so that the widest layer puts out about this many values.
CHUNK_VALUES = 4_000_000


def chunks(count: int, size: int) -> list[slice]:
    """A lone last input joins the chunk before: on AVX2, oneDNN is very slow on a batch of one."""
    starts = [start for start in range(0, count, size) if start == 0 or start < count - 1]
    return [slice(start, stop) for start, stop in pairwise([*starts, count])]


def to_numpy(tensors: Mapping[str, tf.Tensor]) -> dict[str, Array]:
    return {name: np.array(tensor.numpy()) for name, tensor in tensors.items()}


class KerasNetwork:
    def __init__(self, model: CapsuleModel) -> None:
        self._model = model
        self.description = model.description
        self._dtype = np.dtype(model.dtype)
        named = model.named_weights()
        self._weights = {name: weight.value for name, weight in named.items()}
        self._trainable = {name: w.value for name, w in named.items() if w.trainable}
        self._step = 0

    @cached_property
    def _adam(self) -> Adam:
        with tf.init_scope():
            return Adam(self._trainable)

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        rate, step = self._tensor(learning_rate), self._tensor(self._step + 1)
        loss = self._run_update(*self._batch_tensors(batch), rate, step)
        self._step += 1
        return float(loss)

    def scores(self, images: Array) -> Array:
        if not self.description.returns_logits:
            return capsule_lengths(self.predict(images))
        layers, shape = self.description.classifier_layers(), (self.description.classes,)
        return probability_scores(self._in_chunks(self._run_softmax, images, layers, shape))

    def predict(self, images: Array) -> Array:
        layers = self.description.classifier_layers()
        return self._in_chunks(self._run_inference, images, layers, layers[-1].output_shape)

    def decode(self, capsules: Array) -> Array:
        layers, shape = self.description.decoder_layers(), self.description.image_shape
        if not layers:
            raise ValueError("this network has no decoder")
        return self._in_chunks(self._model.decode, capsules, layers, shape)

    def stages(self, batch: Batch, training: bool) -> dict[str, Array]:
        images, labels, targets = self._batch_tensors(batch)
        with self._statistics_kept():
            stages = self._model.stages(images, labels, training)
        return to_numpy(stages | self._model.loss_terms(stages, labels, targets))

    def gradients(self, batch: Batch) -> dict[str, Array]:
        with self._statistics_kept():
            _, gradients = self._loss_and_gradients(*self._batch_tensors(batch))
        return to_numpy(gradients)

    def state(self) -> State:
        weights = to_numpy(self._weights)
        if self._step == 0:
            return State(weights)
        first, second = to_numpy(self._adam.first_moments), to_numpy(self._adam.second_moments)
        return State(weights, self._step, first, second)

    def restore(self, state: State) -> None:
        self._model.assign_weights(state.weights)
        for moments, saved in (
            (self._adam.first_moments, without_numbering(state.first_moments)),
            (self._adam.second_moments, without_numbering(state.second_moments)),
        ):
            for name, moment in moments.items():
                kept = state.step and saved
                moment.assign(self._tensor(saved[name]) if kept else tf.zeros_like(moment))
        self._step = state.step

    def to_onnx(self, pixel_scale: int) -> bytes:
        from implementations.tensorflow.onnx_export import to_onnx  # It needs the extra.

        return to_onnx(self._model, pixel_scale)

    def _loss(self, outputs: Stages, labels: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return self._model.loss_terms(outputs, labels, targets)["loss"]

    def _apply(self, gradients: dict[str, tf.Tensor], rate: tf.Tensor, step: tf.Tensor) -> None:
        self._adam.apply(gradients, rate, step)

    def _loss_and_gradients(
        self, images: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        with tf.GradientTape() as tape:
            outputs = self._model.call((images, labels), training=True)
            loss = self._loss(outputs, labels, targets)
        return loss, tape.gradient(loss, self._trainable, unconnected_gradients="zero")

    def _update(
        self,
        images: tf.Tensor,
        labels: tf.Tensor,
        targets: tf.Tensor,
        rate: tf.Tensor,
        step: tf.Tensor,
    ) -> tf.Tensor:
        loss, gradients = self._loss_and_gradients(images, labels, targets)
        self._apply(gradients, rate, step)
        return loss

    @cached_property
    def _run_update(self) -> TensorFunction:
        image, objects = self.description.image_shape, self.description.objects
        images = tf.TensorSpec((None, *image), self._dtype)
        labels = tf.TensorSpec((None, objects), tf.int64)
        targets = tf.TensorSpec((None, objects, *image), self._dtype)
        scalar = tf.TensorSpec((), self._dtype)
        return self._traced(self._update, images, labels, targets, scalar, scalar)

    @cached_property
    def _run_inference(self) -> TensorFunction:
        images = tf.TensorSpec((None, *self.description.image_shape), self._dtype)
        return self._traced(self._model.infer_capsules, images)

    @cached_property
    def _run_softmax(self) -> TensorFunction:
        images = tf.TensorSpec((None, *self.description.image_shape), self._dtype)
        return self._traced(lambda x: tf.nn.softmax(self._model.class_capsules(x)), images)

    def _traced(self, function: TensorFunction, *signature: tf.TensorSpec) -> TensorFunction:
        """One graph for any batch size. Float64 serves checks, too short to repay the tracing."""
        if self._dtype == np.float32:
            function = tf.function(function, autograph=False).get_concrete_function(*signature)
        return function

    def _in_chunks(
        self,
        function: TensorFunction,
        inputs: Array,
        layers: Sequence[Layer],
        output_shape: tuple[int, ...],
    ) -> Array:
        size = math.ceil(CHUNK_VALUES / max(math.prod(layer.output_shape) for layer in layers))
        outputs = np.empty((len(inputs), *output_shape), self._dtype)
        for chunk in chunks(len(inputs), size):
            outputs[chunk] = function(self._tensor(inputs[chunk])).numpy()
        return outputs

    @contextmanager
    def _statistics_kept(self) -> Iterator[None]:
        """Undo what a pass in training mode does to the moving statistics."""
        statistics = self._model.non_trainable_weights
        saved = [variable.numpy() for variable in statistics]
        try:
            yield
        finally:
            for variable, value in zip(statistics, saved, strict=True):
                variable.assign(value)

    def _tensor(self, values: Array | float) -> tf.Tensor:
        # A copy, because TensorFlow may adopt an array's memory.
        return tf.convert_to_tensor(np.array(values, self._dtype))

    def _batch_tensors(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        labels = tf.convert_to_tensor(np.array(batch.labels, np.int64))
        return self._tensor(batch.images), labels, self._tensor(batch.targets)
