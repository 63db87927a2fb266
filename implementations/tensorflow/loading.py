"""Trained models from safetensors files."""

from implementations.model_file import FilePath, read_pretrained
from implementations.tensorflow.backend import MODELS
from implementations.tensorflow.capsule_model import CapsuleModel


def pretrained(path: FilePath | None = None) -> CapsuleModel:
    """The model in `path`, or the packaged one. MNIST's take pixels / 256."""
    file = read_pretrained(path)
    return MODELS[type(file.description)](file.description, weights=file.weights)
