"""The last check of a prepared picture: the packaged model must be able to draw it again."""

import numpy as np
from numpy.typing import NDArray

from audit.capsnet.prediction.handwriting.planes import extent
from audit.capsnet.probes.live_decoder import masked
from implementations.interface import Array, Network, capsule_lengths

# The squared error of the reconstruction, over the image's own. docs/model.md has the measurements.
MOST_ERROR = 0.6
# Few digits are this much wider than tall, and two that touch mostly are.
_WIDE, _MOST_ERROR_IF_WIDE = 1.2, 0.35


def lengths_and_errors(network: Network, images: Array) -> list[tuple[Array, float]]:
    """Each image's capsule lengths, and the error with which its longest capsule is drawn."""
    capsules = network.predict(images)
    lengths = capsule_lengths(capsules)
    labels = lengths.argmax(axis=1)
    longest = capsules[np.arange(len(labels)), labels]
    drawn = network.decode(masked(longest, labels, capsules.shape[1]))
    errors = np.square(drawn - images).sum((1, 2, 3)) / np.square(images).sum((1, 2, 3))
    return list(zip(lengths, errors.tolist(), strict=True))


def doubt(image: NDArray[np.uint8], error: float) -> str | None:
    """Why it is not taken for one digit, if it is not."""
    height, width = image[extent(image[..., 0] > 0)].shape[:2]
    if width >= _WIDE * height and error > _MOST_ERROR_IF_WIDE:
        return "seems to have several digits that touch; give one digit in each picture"
    if error > MOST_ERROR:
        return "has no mark that looks like one handwritten digit; --save-inputs shows the marks"
    return None
