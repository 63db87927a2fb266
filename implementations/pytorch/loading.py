"""Trained models from safetensors files."""

from implementations.model_file import FilePath, read_pretrained
from implementations.pytorch.backend import MODELS
from implementations.pytorch.base import CapsuleModel


def pretrained(path: FilePath | None = None) -> CapsuleModel:
    """The model in `path`, or the packaged one, in evaluation mode. MNIST's take pixels / 256."""
    file = read_pretrained(path)
    model = MODELS[type(file.description)](file.description, weights=file.weights)
    return model.eval()
