"""A user's Keras model behind the interface of `implementations.port`.

Keras is not imported here, so that models of Keras 3 and of `tf_keras` are treated alike.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework import op_callbacks

from implementations.interface import Array
from implementations.port import (
    IMAGES,
    Attachment,
    Convolved,
    Copier,
    Held,
    Labels,
    OperationKind,
    Optimiser,
    Penalty,
    Trace,
    TracedStep,
    Value,
    attributes,
    label_argument,
    snapshot,
    users_line,
)
from implementations.tensorflow.user_optimiser import make_optimiser, scheduled_rate
from implementations.user_code import UserCodeError

_LAYOUT = "Reshape Squeeze ExpandDims Transpose Identity IdentityN Cast Tile Pack Unpack ConcatV2"
_KINDS: dict[str, OperationKind] = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative"), "convolution"),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV3"), "normalisation"),
    **dict.fromkeys(("Mul", "RealDiv", "DivNoNan"), "product"),
    **dict.fromkeys(("Add", "AddV2", "Sub", "BiasAdd"), "sum"),
    **dict.fromkeys((*_LAYOUT.split(), "StridedSlice", "BroadcastTo"), "layout"),
}
# These take only a shape from their operand, or no value at all.
_SHAPE_ONLY = ("Shape", "Size", "Rank", "ZerosLike", "OnesLike", "ReadVariable", "Assign")
_OPTIONS = (
    *("weight_decay", "decay", "amsgrad", "use_ema", "gradient_accumulation_steps"),
    *("clipnorm", "clipvalue", "global_clipnorm", "loss_scale_factor"),
)
_TRAINING_METHODS = ("fit", "make_train_function", "train_on_batch", "train_step", "compute_loss")
# A call's penalties, which are checked as such, and TensorFlow's bookkeeping for checkpoints.
_KERAS_STATE = re.compile(r"_losses|_loss_ids|_thread_local|_self_.+")
_UPDATE_METHODS = ("apply_gradients", "apply", "update_step", "minimize")


class Recorder:
    """TensorFlow can read a variable unseen, so a held tensor is recognised by its value."""

    def __init__(self, named: Mapping[str, Array]) -> None:
        self.steps: list[TracedStep] = []
        self._named, self._copier = named, Copier()
        # With the tensor, since a freed one's identity would be used again.
        self._known: dict[int, tuple[object, Value]] = {}

    def value(self, tensor: tf.Tensor) -> Value:
        if id(tensor) not in self._known:
            array = _array(tensor)
            same = (name for name, held in self._named.items() if np.array_equal(held, array))
            self._known[id(tensor)] = tensor, self._copier.value(array, frozenset(same))
        return self._known[id(tensor)][1]

    def __call__(
        self, operation: str | bytes, inputs: Any, flat: Any, outputs: Any, *_: Any, **more: Any
    ) -> None:
        name: str = tf.compat.as_str(operation)
        if more.get("graph") is not None or name.startswith(_SHAPE_ONLY):
            return
        operands = tuple(map(self.value, _numeric(inputs)))
        sources = frozenset().union(*(operand.sources for operand in operands))
        results = []
        for tensor in _numeric(outputs):
            results.append(self._copier.value(_array(tensor), sources))
            self._known[id(tensor)] = tensor, results[-1]
        kind: OperationKind = "random" if "Random" in name else _KINDS.get(name, "other")
        convolved = None
        if kind == "convolution":
            attributes = dict(zip(flat[::2], flat[1::2], strict=True))
            maps, kernel = (operand.array for operand in operands)
            if name != "Conv2D":
                kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
            stride, dilation = (
                tuple(attributes.get(key) or (1, 1, 1, 1))[1:3] for key in ("strides", "dilations")
            )
            convolved = Convolved(maps, kernel, results[0].array, stride, dilation, False)
        line = users_line(__file__)
        self.steps.append(TracedStep(name, kind, operands, tuple(results), line, convolved))


class ModelPort:
    framework = "Keras"

    def __init__(self, model: Any) -> None:
        if not hasattr(model, "trainable_weights"):
            raise UserCodeError(
                f"--module: NAME returned {type(model).__name__}, not a Keras model"
            )
        self._model = model
        self._inputs = list(getattr(model, "inputs", None) or ())
        self._label = None if self._inputs else label_argument(model.call)
        self._variables: dict[str, Any] = {}
        self._returned: Any = None

    def image_shape(self) -> tuple[int, ...] | None:
        shapes = (tuple(given.shape[1:]) for given in self._inputs if len(given.shape) == 4)
        return next((shape for shape in shapes if None not in shape), None)

    def build(self, images: Array, labels: Labels | None) -> dict[str, Held]:
        self._call(tf.constant(images), labels, training=False)
        # A Sequential model has its inputs only now.
        self._inputs = list(getattr(self._model, "inputs", None) or ())
        trained = set(map(id, self._model.trainable_weights))
        held, seen, self._variables = {}, set(), {}
        for name, variable, layer in _held_variables(self._model):
            if id(variable) in seen or "float" not in str(variable.dtype):
                continue
            seen.add(id(variable))
            name += f"#{len(seen)}" if name in held else ""
            buffer = "moving_" in name or (layer.trainable and not variable.trainable)
            held[name] = Held(_array(variable), id(variable) in trained, buffer)
            self._variables[name] = variable
        return held

    def after_training_call(self, images: Array, labels: Labels | None) -> dict[str, Array]:
        self._call(tf.constant(images), labels, training=True)
        return self._read()

    def _read(self) -> dict[str, Array]:
        return {name: _array(variable) for name, variable in self._variables.items()}

    def state(self) -> dict[str, object]:
        held = set(map(id, self._variables.values()))

        def contents(value: Any) -> object:
            if not (tf.is_tensor(value) and hasattr(value, "numpy")):
                return None
            return "held" if id(value) in held else np.array(value.numpy()).tobytes()

        return {
            f"{layer.name}/{name}": snapshot(value, contents)
            for layer in self._model._flatten_layers()
            for name, value in attributes(layer).items()
            if not _KERAS_STATE.fullmatch(name)
        }

    def write(self, values: Mapping[str, Array]) -> None:
        for name, value in values.items():
            self._variables[name].assign(value.astype(_array(self._variables[name]).dtype))

    def takes_labels(self) -> Literal["no", "perhaps", "always"]:
        if self._inputs:
            return "always" if len(self._inputs) > 1 else "no"
        # A subclass may expect the pair (images, labels), which no signature shows.
        return "always" if self._label and self._label[1] else "perhaps"

    def trace(self, images: Array, labels: Labels | None, training: bool) -> Trace:
        recorder = Recorder({IMAGES: images, **self._read()})
        was_eager = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        op_callbacks.add_op_callback(recorder)
        try:
            outputs = self._call(tf.constant(images), labels, training)
        finally:
            op_callbacks.remove_op_callback(recorder)
            tf.config.run_functions_eagerly(was_eager)
        return Trace(recorder.steps, [recorder.value(output) for output in outputs])

    def gradients(
        self, images: Array, labels: Labels | None, training: bool, output: int, weights: Array
    ) -> dict[str, Array]:
        with tf.GradientTape() as tape:
            result = self._call(tf.constant(images), labels, training)[output]
            total = tf.reduce_sum(result * tf.constant(weights, result.dtype))
        return self._gradients(tape, total)

    def _gradients(self, tape: tf.GradientTape, total: tf.Tensor) -> dict[str, Array]:
        trained = {name: v for name, v in self._variables.items() if v.trainable}
        found = tape.gradient(total, trained).items()
        return {name: _array(tf.convert_to_tensor(g)) for name, g in found if g is not None}

    def penalties(self, images: Array, labels: Labels | None) -> list[Penalty]:
        with tf.GradientTape(persistent=True) as tape:
            self._call(tf.constant(images), labels, training=True)
            terms = [tf.reduce_sum(term) for term in self._model.losses]
        return [Penalty(float(term), list(self._gradients(tape, term))) for term in terms]

    def attachments(self) -> list[Attachment]:
        found = []
        for name, variable in self._variables.items():
            if variable.trainable and (limit := variable.constraint) is not None:
                kind = getattr(limit, "__name__", type(limit).__name__)
                found.append(Attachment(name, f"a constraint ({kind})", True))
            if getattr(variable, "overwrite_with_gradient", False):
                found.append(Attachment(name, "`overwrite_with_gradient`", True))
        what = "the model's own methods for training, which may use another loss or update"
        return found + [Attachment(m, what, False) for m in _own(self._model, _TRAINING_METHODS)]

    def evaluate(self, function: Callable[..., Any], arguments: Sequence[NDArray[Any]]) -> Array:
        return _array(_numeric(function(*map(tf.constant, arguments)))[0])

    def compiled_loss(self) -> Callable[[Sequence[Array], Sequence[Array]], float] | None:
        if not getattr(self._model, "loss", None):
            return None

        def loss(targets: Sequence[Array], outputs: Sequence[Array]) -> float:
            y, y_pred = (
                tf.nest.pack_sequence_as(
                    self._returned, [tf.constant(a, "float32") for a in arrays]
                )
                for arrays in (targets, outputs)
            )
            if _own(self._model, ["compute_loss"]):
                return float(self._model.compute_loss(None, y, y_pred))
            # Keras 3's, or else Keras 2's. `compute_loss` would add the penalties.
            compiled = getattr(self._model, "_compile_loss", None) or self._model.compiled_loss
            return float(compiled(y, y_pred))

        return loss

    def make_optimiser(self, make: Callable[..., Any]) -> Sequence[Any]:
        return make_optimiser(make, self._model, "--optimiser: NAME")

    def optimiser(
        self, made: Sequence[Any] | None, epochs: int, steps_per_epoch: int
    ) -> Optimiser | None:
        outermost, *callbacks = made or [getattr(self._model, "optimizer", None)]
        if outermost is None:
            return None
        *wrappers, optimiser = nested = list(_nested(outermost))
        # From attributes, since a wrapper's or a subclass's `get_config` may leave them out.
        extras = {key: on for o in nested for key in _OPTIONS if (on := getattr(o, key, None))}
        extras |= {f"the wrapper {type(wrapper).__name__}": "on" for wrapper in wrappers}
        kind = type(optimiser)
        schedule = getattr(optimiser, "_learning_rate", None)
        first = schedule(0) if callable(schedule) else getattr(optimiser, "learning_rate", None)
        rate = None if first is None else float(first)
        rates, steady = None, True
        if callable(schedule):
            rates = [float(schedule(epoch * steps_per_epoch)) for epoch in range(epochs)]
            halfway = (float(schedule((2 * e + 1) * steps_per_epoch // 2)) for e in range(epochs))
            steady = rates == list(halfway)
        if rate is not None and callbacks:
            rates = [rate := scheduled_rate(callbacks, epoch, rate) for epoch in range(epochs)]
        stock = kind.__name__ in ("Adam", "AdamW") and _is_keras(kind)
        return Optimiser(
            kind.__name__,
            rates[0] if rates else rate,
            (float(optimiser.beta_1), float(optimiser.beta_2), optimiser.epsilon)
            if stock
            else None,
            corrects_epsilon=False,
            extras=extras,
            rates=rates,
            steady=steady,
            unchecked=[f"the optimiser's own {m}" for m in _own(optimiser, _UPDATE_METHODS)],
        )

    def _call(self, images: tf.Tensor, labels: Labels | None, training: bool) -> list[tf.Tensor]:
        inputs, named = images, {}
        if labels is not None and self._label:
            named = {self._label[0]: tf.constant(labels)}
        elif labels is not None and self._inputs:
            # In a functional model's own structure, which may be a dictionary.
            inputs = tf.nest.map_structure(
                lambda given: images if len(given.shape) == 4 else tf.constant(labels),
                self._model.input,
            )
        elif labels is not None:
            inputs = (images, tf.constant(labels))
        self._returned = self._model(inputs, training=training, **named)
        return _numeric(self._returned)


def _is_keras(definition: object) -> bool:
    return str(definition.__module__).partition(".")[0] in ("keras", "tf_keras")


def _own(instance: object, methods: Sequence[str]) -> list[str]:
    """Those that a subclass overrides, or that were replaced on the instance."""
    owners = [instance, *(kind for kind in type(instance).__mro__ if not _is_keras(kind))]
    return [method for method in methods if any(method in vars(owner) for owner in owners)]


def _nested(optimiser: Any) -> Iterator[Any]:
    """From the outermost wrapper to the optimiser that makes the update."""
    while optimiser is not None:
        yield optimiser
        optimiser = getattr(optimiser, "inner_optimizer", None)


def _held_variables(model: Any) -> Iterator[tuple[str, Any, Any]]:
    """With each its layer. Also a plain `tf.Variable`, which Keras 3 does not train."""
    layers = list(model._flatten_layers())
    owners = {id(variable): layer for layer in layers for variable in layer.weights}
    for variable in model.weights:
        yield getattr(variable, "path", variable.name), variable, owners[id(variable)]
    for layer in layers:
        for name, member in vars(layer).items():
            if isinstance(member, tf.Variable):
                yield f"{layer.name}/{name}", member, layer


def _numeric(structure: Any) -> list[tf.Tensor]:
    tensors = filter(tf.is_tensor, tf.nest.flatten(structure))
    return [t for t in tensors if t.dtype.is_floating or t.dtype.is_integer or t.dtype.is_bool]


def _array(tensor: Any) -> Array:
    array: Array = np.array(tensor.numpy())
    if "float16" in array.dtype.name:
        raise UserCodeError(f"the model computes in {array.dtype}; the check needs float32")
    return array
