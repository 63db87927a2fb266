"""Finds the network that a stand-alone model's tensors belong to. Its files do not describe it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from audit.data.files import BadFileError
from implementations.interface import Array
from implementations.models import NETWORKS, Description

Tensors = Mapping[str, Any]
"""By canonical name. Only their shapes are looked at until they are known to fit."""
Fitted = tuple[Description, dict[str, Array]]
"""The network that a file holds, and its tensors under their canonical names."""


def first_misfit(model: Description, arrays: Tensors) -> str | None:
    """The first tensor that the model needs and the arrays cannot give."""
    for parameter in model.parameters():
        if parameter.name not in arrays:
            return f"the network needs {parameter.name}, which the weights lack"
        if (shape := arrays[parameter.name].shape) != parameter.shape:
            return f"{parameter.name} is {shape}, but the network needs {parameter.shape}"
    return None


def fit_network(tensors: Tensors, networks: Sequence[str]) -> Fitted:
    """Whichever of the `networks` the tensors are, with their values."""
    variants = {name: _variant(model, tensors) for name, model in NETWORKS.items()}
    problems = {name: _misfit(model, tensors) for name, model in variants.items()}
    fitting = [name for name, problem in problems.items() if not problem]
    if chosen := [name for name in networks if name in fitting]:
        return variants[chosen[0]], {name: as_float32(tensor) for name, tensor in tensors.items()}
    closest = min(networks, key=lambda name: len(_names(variants[name]) ^ tensors.keys()))
    hint = f". The file fits the {fitting[0]} network: check --dataset" if fitting else ""
    raise BadFileError(f"not the {closest} network: {problems[closest]}{hint}")


def as_float32(tensor: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(tensor[()]).astype(np.float32, order="C")


def _names(model: Description) -> set[str]:
    return {parameter.name for parameter in model.parameters()}


def _misfit(model: Description, tensors: Tensors) -> str | None:
    surplus = (f"it has no tensor {name!r}" for name in sorted(tensors.keys() - _names(model)))
    return first_misfit(model, tensors) or next(surplus, None)


def _variant(model: Description, tensors: Tensors) -> Description:
    """With those changes to the decoder and the log priors that the tensors show."""
    if model.kind == "efficient-capsnet":
        model = replace(model, log_priors="routing.log_priors" in tensors)
    widths: list[int] = []
    while (bias := tensors.get(f"decoder.layer{len(widths) + 1}.bias")) is not None:
        widths.append(bias.size)
    with suppress(ValueError):  # An impossible decoder is reported as a misfit.
        if not widths:
            return replace(model, decoder="none")
        if all(len(tensor.shape) <= 2 for name, tensor in tensors.items() if "decoder" in name):
            return replace(model, decoder="dense", decoder_widths=tuple(widths[:-1]))
    return model
