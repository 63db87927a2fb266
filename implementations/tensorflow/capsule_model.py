"""What the Keras models share: class scores, the decoder, the loss and named weights."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self, cast

import keras
import numpy as np
import tensorflow as tf

from implementations.interface import Array
from implementations.model_file import FilePath, ModelFile, description_from
from implementations.models import Description
from implementations.models.base import CapsuleNetwork
from implementations.tensorflow.decoders import DECODERS, decoder_masks
from implementations.tensorflow.folding import folded_capsules
from implementations.tensorflow.losses import margin_loss, reconstruction_mse
from implementations.tensorflow.taps import Stages, tapped


def build_chain(layers: Sequence[keras.layers.Layer], shape: tuple[int, ...]) -> None:
    """Create the weights of layers that feed one another, without running them."""
    input_shape = (None, *shape)
    for layer in layers:
        layer.build(input_shape)
        input_shape = layer.compute_output_shape(input_shape)


def lengths(capsules: tf.Tensor) -> tf.Tensor:
    """The class scores (batch, classes) of capsules (batch, classes, dimension)."""
    return tf.sqrt(tf.reduce_sum(tf.square(capsules), axis=-1) + 1e-7)


class CapsuleModel(keras.Model):
    """A capsule classifier with its decoder. Subclasses build and run the classifier.

    Call it on images, or on `(images, labels)` to show the decoder the true classes. It returns
    `capsules`, `lengths` and, with a decoder, `reconstructions`. To train it:

        model.compile(
            "adam",
            loss={"lengths": margin_loss, "reconstructions": reconstruction_mse},
            loss_weights={"lengths": 1.0, "reconstructions": 0.392},
        )
        model.fit((images, labels), {"lengths": labels, "reconstructions": images})

    It starts from `weights` if they are given, otherwise from `description.initial_weights(seed)`.
    """

    loaded_from: ModelFile | None = None

    def __init__(
        self,
        description: CapsuleNetwork,
        seed: int = 0,
        weights: Mapping[str, Array] | None = None,
        **options: Any,
    ) -> None:
        if (backend := keras.backend.backend()) != "tensorflow":
            raise RuntimeError(f"Keras is running on {backend}; set KERAS_BACKEND=tensorflow")
        super().__init__(**options)
        self.description = description
        self.build_classifier()
        self.decoder = []
        if description.decoder != "none":
            self.decoder = DECODERS[description.decoder](description, self.dtype)
            build_chain(self.decoder, (description.classes * description.class_dimension,))
        self.built = True
        self.assign_weights(description.initial_weights(seed) if weights is None else weights)

    def get_config(self) -> dict[str, Any]:
        for code in self._model_file().description.user_code.values():
            raise NotImplementedError(f"Keras would save this without {code}; use save_safetensors")
        options = {"name": self.name, "trainable": self.trainable, "dtype": self.dtype}
        return {"description": asdict(self.description), **options}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        model = cls(**{**config, "description": description_from(config["description"])})
        model.build((None, *model.description.image_shape))
        return model

    def build(self, input_shape: object) -> None:
        """The weights exist. Keras notes the shape, for LiteRT's converter, and locks the model."""

    def export(
        self,
        filepath: FilePath,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        """Keras learns the inputs as it builds a model, and this one is built from the start."""
        images = tf.TensorSpec((None, *self.description.image_shape), self.dtype, name="images")
        super().export(filepath, format, verbose, input_signature or [images], **options)

    def build_classifier(self) -> None:
        """Create and build the layers, named as in the description's parameter table."""
        raise NotImplementedError

    def class_capsules(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Run the classifier: (batch, classes, dimension)."""
        raise NotImplementedError

    def call(self, inputs: tf.Tensor | Sequence[tf.Tensor], training: bool = False) -> Stages:
        images, labels = inputs if isinstance(inputs, Sequence) else (inputs, None)
        capsules = self.class_capsules(images, training)
        outputs = {"capsules": capsules, "lengths": lengths(capsules)}
        if self.decoder:
            masks = decoder_masks(self.description, outputs["lengths"], labels)
            drawn = self.decode(masks[..., None] * capsules[:, None])
            shape = (-1, self.description.objects, *self.description.image_shape)
            outputs["reconstructions"] = tf.reshape(drawn, shape)
        return outputs

    def checked(self, images: tf.Tensor) -> tf.Tensor:
        """Refuse images of another size, of which the convolutions would silently use a corner."""
        shape = tf.TensorShape((None, *self.description.image_shape))
        if not shape.is_compatible_with(images.shape):
            height, width, channels = self.description.image_shape
            raise ValueError(
                f"this model takes {height}×{width} images, as (batch, {height}, {width}, "
                f"{channels}), but was given the shape {tf.TensorShape(images.shape)}"
            )
        # A graph may learn the size only as it runs.
        return tf.ensure_shape(images, shape)

    def decode(self, capsules: tf.Tensor) -> tf.Tensor:
        """Images from masked capsules (n, classes, dimension)."""
        if not self.decoder:
            raise ValueError("this network has no decoder")
        x = tf.reshape(capsules, (-1, self.description.classes * self.description.class_dimension))
        for layer in self.decoder:
            x = layer(x)
        return tf.reshape(x, (-1, *self.description.image_shape))

    def infer_capsules(self, images: tf.Tensor) -> tf.Tensor:
        """The class capsules in inference mode, by the fastest way."""
        return folded_capsules(self, images)

    def stages(
        self, images: tf.Tensor, labels: tf.Tensor | None = None, training: bool = False
    ) -> Stages:
        """Every stage from the images up to `reconstructions`."""
        return tapped(self, lambda: self.call((images, labels), training))

    def loss_terms(self, outputs: Stages, labels: tf.Tensor, targets: tf.Tensor) -> Stages:
        """The batch's `margin_loss`, its `reconstruction_mse` if any, and their total, `loss`."""
        margin = tf.reduce_mean(margin_loss(labels, outputs["lengths"]))
        if not self.decoder:
            return {"margin_loss": margin, "loss": margin}
        error = tf.reduce_mean(reconstruction_mse(targets, outputs["reconstructions"]))
        total = margin + self.description.reconstruction_weight * error
        return {"margin_loss": margin, "reconstruction_mse": error, "loss": total}

    def named_weights(self) -> dict[str, keras.Variable]:
        """The variables, by the names and in the order of `description.parameters()`."""
        found = {f"{layer.name}.{w.name}": w for layer in self.layers for w in layer.weights}
        return {p.name: found[p.name] for p in self.description.parameters()}

    def assign_weights(self, weights: Mapping[str, Array]) -> None:
        for name, variable in self.named_weights().items():
            # A copy, because TensorFlow may adopt an array's memory.
            variable.assign(np.array(weights[name], variable.dtype))

    def save_safetensors(self, path: FilePath) -> None:
        """With its description, for `pretrained(path)` on either backend."""
        weights = {name: variable.numpy() for name, variable in self.named_weights().items()}
        Path(path).write_bytes(self._model_file().with_weights(weights).to_bytes())

    @property
    def class_names(self) -> tuple[str, ...]:
        """By label. A class without a name goes by its number."""
        return self._model_file().class_names

    def _model_file(self) -> ModelFile:
        return self.loaded_from or ModelFile(cast(Description, self.description), {})
