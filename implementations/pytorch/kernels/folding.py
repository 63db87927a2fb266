"""Shortcuts through a stem with batch norm, which at inference is only a scale and a shift."""

from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from implementations.models import EfficientCapsNetDescription

if TYPE_CHECKING:
    from implementations.pytorch.base import CapsuleModel


def predictor(model: "CapsuleModel") -> Callable[[Tensor], Tensor]:
    """The model's `forward` in evaluation mode, with the shortcuts if it has such a stem."""
    description = model.description
    if (
        not isinstance(description, EfficientCapsNetDescription)
        or description.normalisation != "batch"
    ):
        return model
    stem, *rest = map(model.get_submodule, ("stem", "primary", "routing"))
    layers, side = nn.Sequential(_folded(stem, description), *rest), _visible_side(description)

    def predict(images: Tensor) -> Tensor:
        model.check_size(images.shape)
        capsules: Tensor = layers(images[:, :, :side, :side])
        return capsules

    return predict


def _visible_side(description: EfficientCapsNetDescription) -> int:
    """The side of the image's top-left square, outside which no pixel reaches the capsules."""
    side = description.primary_side
    for conv in reversed(description.stem):
        side = (side - 1) * conv.stride + conv.kernel
    return side


def _folded(stem: nn.Module, description: EfficientCapsNetDescription) -> nn.Module:
    """A copy of the stem for inference, in which convolutions absorb the norms next to them."""
    stem = deepcopy(stem).requires_grad_(False)
    into_next = description.norm_order == "after-activation"
    for n in range(1, len(description.stem) + 1):
        conv = getattr(stem, f"conv{n + 1}" if into_next else f"conv{n}", None)
        if conv is None:
            break
        scale, shift = _scale_and_shift(stem.get_submodule(f"norm{n}"))
        if into_next:
            # Exact only because the convolutions have no padding.
            conv.bias.add_((conv.weight * shift[:, None, None]).sum(dim=(1, 2, 3)))
            conv.weight.mul_(scale[:, None, None])
        else:
            conv.bias.mul_(scale).add_(shift)
            conv.weight.mul_(scale[:, None, None, None])
        stem.add_module(f"norm{n}", nn.Identity())
    return stem


def _scale_and_shift(norm: nn.Module) -> tuple[Tensor, Tensor]:
    assert isinstance(norm, nn.BatchNorm2d)
    scale = norm.weight / torch.sqrt(norm.get_buffer("running_var") + norm.eps)
    return scale, norm.bias - scale * norm.get_buffer("running_mean")
