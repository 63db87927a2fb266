"""Models with a user's code in them. All of the user's variables are under `user.`."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, TypeVar

import keras
import tensorflow as tf

from implementations.interface import Array
from implementations.model_file import check_fit
from implementations.models import EfficientCapsNetDescription, UserNetworkDescription
from implementations.randomness import random_stream, seed_global_generators
from implementations.tensorflow.capsule_model import CapsuleModel
from implementations.tensorflow.efficient_capsnet import EfficientCapsNet
from implementations.tensorflow.taps import Stages
from implementations.user_code import UserCode, UserCodeError

T = TypeVar("T")


class Part(keras.layers.Layer):
    """A function, or a class of which each place in the network gets its own instance."""

    def __init__(self, role: str, code: UserCode, found: Callable[..., Any]) -> None:
        super().__init__()
        self.role, self.code = role, code
        self.function = found() if isinstance(found, type) else found

    def build(self, input_shape: object) -> None:
        """Without this, Keras would try the code on symbols first and warn of any failure."""

    def call(self, x: tf.Tensor) -> tf.Tensor:
        y = tensor_from(self.code, self.function(x))
        # A graph knows less of the shapes, and they were seen when the model was made.
        if tf.executing_eagerly():
            self.code.check_shape(self.role, tuple(x.shape), tuple(y.shape))
        return y


class _WithUsersVariables(CapsuleModel):
    def named_weights(self) -> dict[str, keras.Variable]:
        return super().named_weights() | _named(getattr(self, "user", {}))

    def assign_weights(self, weights: Mapping[str, Array]) -> None:
        weights = without_numbering(weights)
        check_fit({name: tuple(w.shape) for name, w in self.named_weights().items()}, weights)
        super().assign_weights(weights)


class WithUserParts(_WithUsersVariables, EfficientCapsNet):
    """Our own variables start as the baseline's do, so that the two stay paired."""

    def __init__(self, description: EfficientCapsNetDescription, seed: int) -> None:
        super().__init__(description.without_user_code(), seed)
        places = {
            "squash": ["primary_squash", "class_squash"],
            "coupling": ["coupling"],
            "activation": [f"activation{n + 1}" for n in range(len(description.stem))],
        }
        parts: dict[str, Part] = {}
        for role, code in description.user_code.items():
            found = loaded(code, seed)
            parts |= {place: Part(role, code, found) for place in places[role]}
        if "coupling" in parts:
            # Not `setattr`, which has Keras track the layer a second time.
            object.__setattr__(self.routing, "coupling", parts["coupling"])
        self.user = parts
        self.class_capsules(_trial_images(description))

    def class_capsules(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        def at(place: str, ours: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
            return self.user[place](x, training=training) if place in self.user else ours(x)

        x = self.checked(images)
        for n, (convolve, normalise) in enumerate(self.stem, start=1):
            place, x = f"activation{n}", convolve(x)
            if self.description.norm_order == "after-activation":
                x = normalise(at(place, self.activate, x), training=training)
            else:
                x = at(place, self.activate, normalise(x, training=training))
        u = at("primary_squash", self.squash, self.primary(x))
        return at("class_squash", self.squash, self.routing(u, training=training))

    def infer_capsules(self, images: tf.Tensor) -> tf.Tensor:
        return self.class_capsules(images)


class UserModel(_WithUsersVariables):
    description: UserNetworkDescription

    def __init__(self, description: UserNetworkDescription, seed: int) -> None:
        code = description.network
        found = code.load(file := _run(code, seed))
        network = found if isinstance(found, keras.layers.Layer) else found()
        if not isinstance(network, keras.layers.Layer):
            raise UserCodeError(f"{code} returns a {type(network).__name__}, not a Keras model")
        images = _trial_images(description)
        output = tensor_from(code, network(images, training=False))
        super().__init__(description.fitted(output.numpy(), len(images)), seed)
        self.user, self.file = {"network": network}, file

    def build_classifier(self) -> None:
        """The user's network has built itself."""

    def class_capsules(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        output = self.user["network"](images, training=training)
        return tensor_from(self.description.network, output)

    def call(self, inputs: tf.Tensor | Sequence[tf.Tensor], training: bool = False) -> Stages:
        outputs = super().call(inputs, training)
        return {"logits": outputs["capsules"]} if self.description.returns_logits else outputs

    def infer_capsules(self, images: tf.Tensor) -> tf.Tensor:
        self.description.check_capsules()
        return self.class_capsules(images)

    def loss_terms(self, outputs: Stages, labels: tf.Tensor, targets: tf.Tensor) -> Stages:
        if self.description.returns_logits:
            chosen = tf.gather(tf.nn.log_softmax(outputs["logits"]), labels, batch_dims=1)
            terms = {"loss": -tf.reduce_mean(chosen)}
        else:
            terms = super().loss_terms(outputs, labels, targets)
        # As `fit` would add them: its regularisers, and what it gave to `add_loss`.
        return terms | {"loss": sum(self.user["network"].losses, terms["loss"])}


def _named(layers: Mapping[str, keras.layers.Layer]) -> dict[str, keras.Variable]:
    """By position, since Keras numbers its layers through the process. Dropout's seed is one."""
    once = {
        id(variable): (f"user.{place}.{n}.{variable.name}", variable)
        for place, layer in layers.items()
        for n, variable in enumerate(layer.variables)
    }
    return without_numbering(dict(once.values()))


def without_numbering(named: Mapping[str, T]) -> dict[str, T]:
    """Keras numbers unnamed variables through the process. Earlier releases stored the numbers."""
    return {re.sub(r"\.variable_\d+$", ".variable", name): each for name, each in named.items()}


def loaded(code: UserCode, seed: int, model: CapsuleModel | None = None) -> Callable[..., Any]:
    """The network's file is not run again, so that `isinstance` knows its classes."""
    if isinstance(model, UserModel) and model.description.network.sha256 == code.sha256:
        return code.load(_run(code, seed, model.file))
    return code.load(_run(code, seed))


def _run(code: UserCode, seed: int, module: ModuleType | None = None) -> ModuleType:
    # Keras would otherwise rewrite the user's exceptions, and their tracebacks.
    keras.config.disable_traceback_filtering()
    keras.utils.set_random_seed(seed_global_generators(seed, "loading"))
    module = module or code.run()
    # Again, because a file that fixes a seed of its own would make every trial start alike.
    keras.utils.set_random_seed(seed_global_generators(seed, "initial"))
    return module


def _trial_images(description: EfficientCapsNetDescription | UserNetworkDescription) -> tf.Tensor:
    return tf.constant(random_stream(0, "shapes").random((3, *description.image_shape), "f4"))


def tensor_from(code: UserCode, output: object) -> tf.Tensor:
    if isinstance(output, Mapping):
        output = output.get("capsules", output)
    first = output[0] if isinstance(output, tuple | list) and output else output
    if not tf.is_tensor(first):
        raise UserCodeError(f"{code} returns a {type(first).__name__}, not a tensor")
    return first
