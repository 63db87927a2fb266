"""Which layers PyTorch's compiled kernels serve. A plan asks this without loading PyTorch."""

from implementations.models.base import CapsuleNetwork
from implementations.models.efficient_capsnet import EfficientCapsNetDescription

# The floats in the widest vector. Asking it of every processor makes the choice the same on all.
_LANES = 16


def serves_stem(description: EfficientCapsNetDescription) -> bool:
    return (
        description.normalisation == "batch"
        and all(conv.kernel == 3 and conv.stride <= 2 for conv in description.stem[1:])
        and all(conv.maps % _LANES == 0 for conv in description.stem)
    )


def serves_routing(description: CapsuleNetwork) -> bool:
    return description.class_dimension % _LANES == 0


def serves_head(description: CapsuleNetwork) -> bool:
    widths = description.decoder_widths if description.decoder == "dense" else ()
    return (
        description.decoder in ("dense", "none")
        and serves_routing(description)
        and all(width % _LANES == 0 for width in widths)
    )
