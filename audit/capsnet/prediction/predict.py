"""Labels a user's pictures with trained weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from audit.capsnet.prediction.files import save_input
from audit.capsnet.prediction.guard import doubt, lengths_and_errors
from audit.capsnet.prediction.reading import read_pictures
from audit.capsnet.weights.permission import NO_CODE, Permission
from audit.capsnet.weights.reading import Weights, load_weights
from audit.data.images import UserImages
from audit.data.images.source import Pixels
from audit.data.mnist.dataset import Mnist
from audit.data.single_images import SingleImageSettings
from audit.errors import InputError
from audit.runner.workers.remote_backend import RemoteBackend
from implementations import model_file
from implementations.interface import Array, Device, Network, class_scores

T = TypeVar("T")

_AT_ONCE = 256


@dataclass(frozen=True)
class Prediction:
    image: str
    label: int | None = None
    name: str | None = None
    """Of the class."""
    length: float | None = None
    """Of its capsule. For a network of logits, its probability."""
    lengths: Array | None = None
    error: str | None = None
    """Why there is no label. It begins with the picture's path."""
    input: str | None = None
    """The file that holds what the model was shown, if that was saved."""


def weights_to_predict_with(path: Path | None, permission: Permission = NO_CODE) -> Weights:
    if path is None and not model_file.PACKAGED.exists():
        raise InputError(f"{model_file.NONE_PACKAGED}, or give --weights")
    weights = load_weights(path or model_file.PACKAGED, assumed=Mnist.name, permission=permission)
    if weights.dataset not in (Mnist.name, UserImages.name):
        raise InputError(
            f"{path}: these weights are for {weights.dataset}; "
            "predict needs weights for MNIST, or from a run on your own --dataset"
        )
    return weights


def predict(
    paths: Sequence[str],
    weights: Weights,
    backend: str | None = None,
    device: Device = "auto",
    save_inputs: Path | None = None,
) -> list[Prediction]:
    """One for each picture, in order. A picture that cannot be used does not stop the others."""
    # The framework loads while the pictures are read.
    with RemoteBackend(weights.backend(backend), device) as remote:
        images, prepared, errors = read_pictures(paths, weights, save_inputs)
        saved = {
            image: str(save_input(pixels, image, save_inputs))
            for image, pixels in prepared.items()
            if save_inputs
        }
        scores = {}
        if guard := _guard(weights):
            for image, (lengths, error) in _outputs(remote, guard, prepared, lengths_and_errors):
                if why := doubt(prepared[image], error):
                    errors[image] = f"{image}: {why}"
                else:
                    scores[image] = lengths
        if guard is not weights:
            usable = {image: pixels for image, pixels in prepared.items() if image not in errors}
            scores = dict(_outputs(remote, weights, usable, class_scores))
    answers = {image: _answer(image, lengths, weights) for image, lengths in scores.items()}
    answers |= {image: Prediction(image, error=error) for image, error in errors.items()}
    return [replace(answers[image], input=saved.get(image)) for image in images]


def trained_on_other_digits(weights: Weights) -> bool:
    """Such as Fashion-MNIST, for which MNIST's preparation may be wrong."""
    if weights.dataset != Mnist.name or weights.file.trial is None:
        return False
    return weights.file.trial.data_sha256 != Mnist().identify(None).sha256


def _guard(weights: Weights) -> Weights | None:
    """The packaged model judges for any weights, since theirs may draw badly or not at all."""
    if weights.dataset != Mnist.name or trained_on_other_digits(weights):
        return None
    packaged = load_weights(model_file.PACKAGED) if model_file.PACKAGED.exists() else None
    if not packaged or packaged.settings.model.decoder == "none":
        return None
    return weights if weights.file == packaged.file else packaged


def _outputs(
    remote: RemoteBackend,
    weights: Weights,
    prepared: Mapping[str, Pixels],
    measure: Callable[[Network, Array], Iterable[T]],
) -> Iterator[tuple[str, T]]:
    images = list(prepared)
    scale = np.float32(SingleImageSettings.model_validate(weights.settings.data).pixel_scale)
    network = weights.build(remote)[0].network
    for block in (images[n : n + _AT_ONCE] for n in range(0, len(images), _AT_ONCE)):
        pixels = np.array([prepared[image] for image in block], np.float32) / scale
        yield from zip(block, measure(network, pixels), strict=True)


def _answer(image: str, lengths: Array, weights: Weights) -> Prediction:
    if not np.isfinite(lengths).all():
        raise InputError(f"{weights.file.name}: these weights overflow the network")
    label, rounded = int(lengths.argmax()), lengths.astype(float).round(6)
    name = weights.trained_on.class_name(label) if weights.trained_on else str(label)
    return Prediction(image, label, name, float(rounded[label]), rounded)
