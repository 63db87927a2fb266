"""Which kernels a model runs on."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from implementations.interface import Array
from implementations.models import Description, EfficientCapsNetDescription
from implementations.models.compiled_shapes import serves_head, serves_routing, serves_stem
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.decoders import ConvolutionalDecoder
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels import onednn
from implementations.pytorch.kernels.compiled_classifier import CompiledClassifier
from implementations.pytorch.kernels.compiled_decoder import CompiledDecoder
from implementations.pytorch.kernels.compiled_head import CompiledHead
from implementations.pytorch.kernels.compiled_network import CompiledTorchNetwork
from implementations.pytorch.kernels.library import load_library
from implementations.pytorch.network import TorchNetwork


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


def with_compiled_parts(network: TorchNetwork, cache: Path) -> TorchNetwork | None:
    """The same network, if the kernels serve its stem or its decoder."""
    # Code that holds the model may change its layers at any step, which C would pass over.
    if network.lends_model:
        return None
    model, decoder, parts, names = network.model, network.model.decoder, [], []
    if (
        isinstance(model, EfficientCapsNet)
        and serves_stem(model.description)
        and "activation" not in model.user_parts
    ):
        functions = load_library(cache).functions
        routes = not model.user_parts and serves_routing(model.description)
        network.classifier = CompiledClassifier(model, functions, routes)
        parts = ["stem", "routing"] if routes else ["stem"]
        if decoder and serves_head(model.description):
            optimiser = network.optimiser if network.has_our_optimiser else None
            network.head = CompiledHead(model, optimiser, functions)
            parts.append("head")
        names.append(f"{' + '.join(parts)} {CompiledTorchNetwork.VERSION}")
    if type(decoder) is ConvolutionalDecoder:
        model.decoder = CompiledDecoder(decoder, load_library(cache).functions)
        names.append(f"decoder {CompiledDecoder.VERSION}")
    if not names:
        return None
    library = load_library(cache)
    network.kernels = f"compiled {' and '.join(names)}, {library.build}"
    network.notice = library.notice
    return network


def _is_served(description: EfficientCapsNetDescription) -> bool:
    return not description.user_code and serves_stem(description) and serves_head(description)
