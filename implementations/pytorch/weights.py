"""Translates between PyTorch's tensors and the names and axis order of the canonical table."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from implementations.interface import Array

_NORM_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}
_KERNEL_AXES = {2: (1, 0), 4: (2, 3, 1, 0)}


class TensorPlace(NamedTuple):
    """One of a model's tensors, and the order of its axes in the canonical table."""

    tensor: Tensor
    axes: tuple[int, ...]


def slots(model: nn.Module) -> dict[str, TensorPlace]:
    """Tensors outside PyTorch's own layers must have their canonical name and shape."""
    found: dict[str, TensorPlace] = {}
    for path, tensor in model.state_dict(keep_vars=True).items():
        if path.startswith("user."):
            # A user's tensors have no canonical form. One that is tied to another counts once.
            if isinstance(tensor, Tensor) and not any(tensor is s.tensor for s in found.values()):
                found[path] = TensorPlace(tensor, tuple(range(tensor.ndim)))
            continue
        if not tensor.is_floating_point():
            continue
        layer, _, name = path.rpartition(".")
        axes = tuple(range(tensor.ndim))
        if isinstance(model.get_submodule(layer), nn.BatchNorm2d | nn.GroupNorm):
            name = _NORM_NAMES[name]
        elif name == "weight":
            name, axes = "kernel", _KERNEL_AXES[tensor.ndim]
        found[f"{layer}.{name}"] = TensorPlace(tensor, axes)
    return found


def to_array(tensor: Tensor) -> Array:
    """A C-ordered copy."""
    return np.array(tensor.numpy(force=True), order="C")


def read(source: Mapping[str, TensorPlace]) -> dict[str, Array]:
    return {name: to_array(tensor.permute(axes)) for name, (tensor, axes) in source.items()}


def write(target: Mapping[str, TensorPlace], arrays: Mapping[str, Array]) -> None:
    """Copy in place, which keeps the tensors' memory layout. Arrays that misfit change nothing."""
    views = {name: tensor.detach().permute(axes) for name, (tensor, axes) in target.items()}
    if odd := views.keys() ^ arrays.keys():
        raise ValueError(f"missing or unknown tensors: {', '.join(sorted(odd))}")
    for name, view in views.items():
        if arrays[name].shape != view.shape:
            raise ValueError(f"{name} has shape {arrays[name].shape}, not {tuple(view.shape)}")
    for name, view in views.items():
        view.copy_(torch.from_numpy(np.array(arrays[name], order="C")))
