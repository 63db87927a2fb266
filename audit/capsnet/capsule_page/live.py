"""What the page's script needs to run a decoder, as JSON data."""

import zlib
from base64 import b64encode
from typing import Any

from numpy.typing import NDArray

from audit.capsnet.stored import CapsuleViews
from audit.store.archives import Arrays
from implementations.models import Description


def live_decoder_data(
    model: Description, views: CapsuleViews, decoder: Arrays
) -> dict[str, object]:
    return {
        "kind": model.decoder,
        "side": model.image_side,
        "channels": model.image_channels,
        "means": _floats(views.means),
        "deviations": _floats(views.deviations),
        "components": _floats(views.components),
        "layers": [
            {
                "kernel": _whole_numbers(decoder[f"{layer.name}.kernel"]),
                "scale": _floats(decoder[f"{layer.name}.scale"]),
                "bias": _floats(decoder[f"{layer.name}.bias"]),
            }
            for layer in model.decoder_layers()
        ],
    }


def _floats(values: NDArray[Any]) -> dict[str, str]:
    return _packed(values.astype("<f4"), "Float32Array")


def _whole_numbers(values: NDArray[Any]) -> dict[str, str]:
    if values.itemsize == 1:
        return _packed(values, "Int8Array")
    return _packed(values.astype("<i2"), "Int16Array")


def _packed(values: NDArray[Any], array_type: str) -> dict[str, str]:
    return {"type": array_type, "deflated": b64encode(zlib.compress(values.tobytes())).decode()}
