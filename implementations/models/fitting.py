"""The authors' networks, carried over to images of another size and other classes."""

import math
from dataclasses import asdict
from typing import Any

from implementations.models import (
    SMALLNORB,
    CapsNetDescription,
    Description,
    EfficientCapsNetDescription,
)

# Above each of these sides the maps are halved once more, so that work stays near MNIST's.
_HALVED_ABOVE = (40, 80)
# Below these sides the authors' kernels would leave one position, or none.
_EFFICIENT_FROM, _CAPSNET_FROM = 13, 19
_MOST_OUTPUT_WEIGHTS = 2**22
_CAPSNET_GRID = 6


def fitted(network: Description, image_shape: tuple[int, int, int], classes: int) -> dict[str, Any]:
    """A patch to its fields. For MNIST's shape, MNIST's networks stay as they are."""
    side, _, channels = image_shape
    *inner, last = network.decoder_widths
    while last * math.prod(image_shape) > _MOST_OUTPUT_WEIGHTS:
        last //= 2
    changes: dict[str, Any] = {
        "image_side": side,
        "image_channels": channels,
        "classes": classes,
        "decoder": "dense",
        "decoder_widths": (*inner, last),
    }
    if isinstance(network, EfficientCapsNetDescription):
        if side < _EFFICIENT_FROM:
            changes |= {f"conv{n}": {"kernel": 2, "stride": 1} for n in (2, 3, 4)}
            changes["conv1"] = {"kernel": 3}
        if side > _HALVED_ABOVE[0]:
            changes["conv1"] = asdict(SMALLNORB.conv1)
        if side > _HALVED_ABOVE[1]:
            changes["conv2"] = {"stride": 2}
    elif isinstance(network, CapsNetDescription) and side < _CAPSNET_FROM:
        changes["stem_kernel"] = changes["primary_kernel"] = side // 3 + 1
    elif isinstance(network, CapsNetDescription):
        room = side - network.stem_kernel - network.primary_kernel + 1
        stride = min(room // (_CAPSNET_GRID - 1), network.primary_kernel)
        changes["primary_stride"] = max(network.primary_stride, stride)
    return changes
