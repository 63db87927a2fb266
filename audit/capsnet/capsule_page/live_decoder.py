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
        "means": _packed(views.means),
        "deviations": _packed(views.deviations),
        "components": _packed(views.components),
        "layers": [
            {part: _packed(decoder[f"{layer.name}.{part}"]) for part in ("kernel", "scale", "bias")}
            for layer in model.decoder_layers()
        ],
    }


def _packed(values: NDArray[Any]) -> dict[str, str]:
    """For JavaScript's Float32Array, Int8Array or Int16Array."""
    values = values.astype("<f4" if values.dtype.kind == "f" else f"<i{min(values.itemsize, 2)}")
    deflated = b64encode(zlib.compress(values.tobytes())).decode()
    return {"type": f"{values.dtype.name.title()}Array", "deflated": deflated}
