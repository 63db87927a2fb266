"""Labels a user's pictures with trained weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from audit.data.files import blaming
from audit.data.handwriting import as_mnist
from audit.data.images import UserImages
from audit.data.images.pictures import Squarer, upright_picture
from audit.data.images.source import Pixels
from audit.data.mnist import Mnist
from audit.data.single_images import SingleImageSettings
from audit.errors import InputError
from audit.probes.weights import Weights, load_weights
from audit.runner.workers.remote_backend import RemoteBackend
from implementations import model_file
from implementations.interface import Device, capsule_lengths

# A photograph is read at no less than this, which leaves even a small digit its shape.
_ENOUGH_SIDE = 1500
_AT_ONCE = 256


@dataclass(frozen=True)
class Prediction:
    image: str
    label: int | None = None
    name: str | None = None
    """Of the class."""
    length: float | None = None
    """Of its capsule."""
    lengths: list[float] | None = None
    error: str | None = None
    """Why there is no label. It begins with the picture's path."""


def weights_to_predict_with(path: Path | None) -> Weights:
    if path is None and not model_file.PACKAGED.exists():
        raise InputError(f"{model_file.NONE_PACKAGED}, or give --weights")
    weights = load_weights(path or model_file.PACKAGED, assumed=Mnist.name)
    if weights.dataset not in (Mnist.name, UserImages.name):
        raise InputError(
            f"{path}: these weights are for {weights.dataset}; "
            "predict needs weights for MNIST, or from a run on your own --dataset"
        )
    return weights


def predict(
    images: Sequence[str], weights: Weights, backend: str | None = None, device: Device = "auto"
) -> list[Prediction]:
    """One for each picture, in order. A picture that cannot be used does not stop the others."""
    model, scale = weights.settings.model, _pixel_scale(weights)
    answers: dict[str, Prediction] = {}
    prepared: dict[str, Pixels] = {}
    # The framework loads while the pictures are read.
    with RemoteBackend(backend, device) as remote:
        for image in dict.fromkeys(images):
            try:
                prepared[image] = _prepared(image, weights)
            except InputError as error:
                answers[image] = Prediction(image, error=str(error))
        network = remote.build(model, {p.name: weights.arrays[p.name] for p in model.parameters()})
        usable = list(prepared)
        for block in (usable[n : n + _AT_ONCE] for n in range(0, len(usable), _AT_ONCE)):
            pixels = np.array([prepared[image] for image in block], np.float32) / scale
            lengths = capsule_lengths(network.predict(pixels))
            if not np.isfinite(lengths).all():
                raise InputError(f"{weights.file.name}: these weights overflow the network")
            for image, own in zip(block, lengths.astype(float).round(6).tolist(), strict=True):
                label = int(np.argmax(own))
                name = weights.trained_on.class_name(label) if weights.trained_on else str(label)
                answers[image] = Prediction(image, label, name, own[label], own)
    return [answers[image] for image in images]


def trained_on_other_digits(weights: Weights) -> bool:
    """Such as Fashion-MNIST, for which MNIST's preparation may be wrong."""
    if weights.dataset != Mnist.name or weights.file.trial is None:
        return False
    return weights.file.trial.data_sha256 != Mnist().identify(None).sha256


def _pixel_scale(weights: Weights) -> np.float32:
    return np.float32(SingleImageSettings.model_validate(weights.settings.data).pixel_scale)


def _prepared(image: str, weights: Weights) -> Pixels:
    """(side, side, channels), as the network's training images were prepared."""
    path, model = Path(image), weights.settings.model
    with blaming(image):
        path.lstat()  # Says so if there is no such file.
        if weights.dataset == Mnist.name:
            with upright_picture(path, _ENOUGH_SIDE) as picture:
                decoded = picture.convert("RGBA")
            return as_mnist(decoded)[..., None]
        pixels = Squarer(model.image_side).read(path)
    if pixels.shape[2] > model.image_channels:
        pixels = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return np.broadcast_to(pixels, model.image_shape)
