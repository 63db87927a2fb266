"""How bright a set's images are, leaving out alpha and a sensor's hot pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.data.images.scale import BYTE, OUTLIER_ABOVE, Ranges

Measures = NDArray[np.float64]
"""(images, `COLUMNS`). A speck is a few pixels that far outshine the rest of their image."""
DARKEST, BRIGHTEST, WITHOUT_SPECK, SPECK_PLACE = range(COLUMNS := 4)
RGBA = 4

_SPECK_ONE_IN = 200
_MOST_HOT_PLACES = 8


def measure(images: NDArray[Any]) -> Measures:
    """`images` are (n, height, width, channels)."""
    channels = images.shape[3]
    if channels == RGBA:
        return np.concatenate([_measure(_shown_values(image)[None], 1) for image in images])
    return _measure(images.reshape(len(images), -1), channels)


def ranges_of(measures: Measures) -> Ranges:
    """Specks that keep their place are the sensor's. Those that move could be the subject."""
    specks = measures[measures[:, WITHOUT_SPECK] < measures[:, BRIGHTEST]]
    # In 8 bits, a few fixed dots are more likely drawn.
    most = _MOST_HOT_PLACES if (specks[:, BRIGHTEST] > BYTE).all() else 1
    hot = len(np.unique(specks[:, SPECK_PLACE])) <= most
    return measures[:, [DARKEST, WITHOUT_SPECK if hot else BRIGHTEST]]


def _shown_values(image: NDArray[Any]) -> NDArray[Any]:
    """Alpha counts only where it draws the picture, as in ink on a clear ground."""
    solid = image[..., 3] == image[..., 3].max()
    colours = image[..., :3]
    if solid.all():
        return colours.ravel()
    seen = colours[solid]
    if 2 * len(seen) < solid.size or (seen == seen[0]).all():
        return image.ravel()
    return np.where(solid[..., None], colours, seen.min()).ravel()


def _measure(values: NDArray[Any], channels: int) -> Measures:
    darkest, brightest = values.min(axis=1).astype(float), values.max(axis=1).astype(float)
    with np.errstate(invalid="ignore"):  # Infinite values are refused later.
        bright = values > (darkest + (brightest - darkest) / OUTLIER_ABOVE)[:, None]
    counts = np.count_nonzero(bright, axis=1)
    rest, place = brightest.copy(), np.zeros(len(values))
    for n in np.flatnonzero(counts <= max(3, values.shape[1] // _SPECK_ONE_IN)):
        # On an even ground, the speck is all there is to see.
        if (others := values[n][~bright[n]].max()) > darkest[n]:
            rest[n], place[n] = others, values[n].argmax() // channels
    return np.stack([darkest, brightest, rest, place], axis=1)
