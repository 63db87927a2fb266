"""Reads a model's stages from outside, with hooks on an ordinary forward pass."""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from implementations.models import EfficientCapsNetDescription
from implementations.models.base import CapsuleNetwork

Stages = dict[str, Tensor]
_ByModule = dict[str, list[Tensor]]


def tapped_stages(model: nn.Module, description: CapsuleNetwork, images: Tensor) -> Stages:
    """With the names and in the order that `Network.stages` gives."""
    inputs, outputs = _watch(model, images)
    routing: Any = model.get_submodule("routing")
    u = outputs["primary"][0]
    u_hat = routing.predictions(u)
    inner = {}
    if isinstance(description, EfficientCapsNetDescription):
        norms = [outputs[f"stem.norm{n + 1}"][0] for n in range(len(description.stem))]
        blocks = (
            norms if description.norm_order == "after-activation" else outputs["stem.activation"]
        )
        if description.coupling == "attention":
            inner["routing.agreement"] = routing.agreement(u_hat)
        inner["routing.coupling"] = routing.coupling(u_hat)
    else:
        blocks = inputs["primary"]
        if couplings := outputs["routing.softmax"]:
            inner["routing.coupling"] = torch.stack(couplings, dim=1)
    return {
        **{f"stem.block{n}": maps for n, maps in enumerate(blocks, start=1)},
        "primary.convolution": inputs["primary.squash"][0],
        "primary.capsules": u,
        "routing.predictions": u_hat,
        **inner,
        "capsules": outputs[""][0],
    }


def _watch(model: nn.Module, images: Tensor) -> tuple[_ByModule, _ByModule]:
    """What each module took and gave, call by call."""
    inputs: _ByModule = defaultdict(list)
    outputs: _ByModule = defaultdict(list)

    def note(name: str, _: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> None:
        inputs[name].append(arguments[0])
        outputs[name].append(output)

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            hooks.enter_context(module.register_forward_hook(partial(note, name)))
        model(images)
    return inputs, outputs
