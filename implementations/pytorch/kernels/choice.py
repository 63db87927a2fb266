"""Which kernels a model runs on."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from implementations.interface import Array
from implementations.models import Description, EfficientCapsNetDescription
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels import onednn
from implementations.pytorch.kernels.compiled_network import CompiledTorchNetwork
from implementations.pytorch.kernels.library import load_library
from implementations.pytorch.network import TorchNetwork

# The floats in the widest vector. Asking it of every processor makes the choice the same on all.
_LANES = 16


def on_stock_kernels(model: CapsuleModel) -> TorchNetwork:
    return TorchNetwork(with_fast_dense_layers(model))


def with_fast_dense_layers(model: CapsuleModel) -> CapsuleModel:
    weight = next(model.parameters())
    if model.decoder and weight.is_cpu and weight.dtype == torch.float32 and onednn.is_available():
        for name, layer in list(model.decoder.named_children()):
            if isinstance(layer, nn.Linear):
                model.decoder.add_module(name, onednn.OneDnnLinear(layer))
    return model


def on_compiled_kernels(
    description: Description, weights: Mapping[str, Array], cache: Path
) -> CompiledTorchNetwork | None:
    if type(description) is not EfficientCapsNetDescription or not _is_served(description):
        return None
    library = load_library(cache)
    return CompiledTorchNetwork(EfficientCapsNet(description, weights=weights), library)


def _is_served(description: EfficientCapsNetDescription) -> bool:
    widths = [description.class_dimension, *(conv.maps for conv in description.stem)]
    if description.decoder == "dense":
        widths += description.decoder_widths
    return (
        not description.user_code
        and description.normalisation == "batch"
        and description.decoder in ("dense", "none")
        and all(conv.kernel == 3 and conv.stride <= 2 for conv in description.stem[1:])
        and all(width % _LANES == 0 for width in widths)
    )
