"""Trained models from safetensors files."""

import torch

from implementations.model_file import FilePath, read_pretrained
from implementations.pytorch.backend import MODELS
from implementations.pytorch.base import CapsuleModel


def pretrained(path: FilePath | None = None) -> CapsuleModel:
    """The model in `path`, or the packaged one, in evaluation mode. MNIST's take pixels / 256."""
    file = read_pretrained(path)
    model = MODELS[type(file.description)](file.description, weights=file.weights)
    # `torch.export.save` and safetensors object to the channels-last kernels that training uses.
    for tensor in model.parameters():
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return model.eval()
