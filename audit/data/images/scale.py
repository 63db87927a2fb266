"""Which stored values are black and white. A file's type does not say: 16 bits often hold 12."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.data.files import BadFileError
from audit.data.images.source import Pixels
from implementations.interface import Labels

Ranges = NDArray[np.float64]
"""(images, 2): each image's darkest and brightest value."""
Measures = NDArray[np.float64]
"""(images, `COLUMNS`). A speck is a few pixels that far outshine the rest of their image."""
DARKEST, BRIGHTEST, WITHOUT_SPECK, SPECK_PLACE = range(COLUMNS := 4)
RGBA = 4

FRACTION, BYTE, WORD = 1, 255, 65_535
# A usual white stands if the brightest value reaches this. 14 bits in 16 do not.
_REACHED_FROM = {FRACTION: 1 / 8, BYTE: 32, WORD: 2**14}
# A hot pixel or a stray picture must not darken all the others.
_TYPICAL_QUANTILE, _OUTLIER_ABOVE = 0.99, 4
_UNDERSHOOT = 0.1  # as resampling leaves
_LEAST_CONTRAST, _LEAST_SHALLOW_CONTRAST = 1 / 8, 1 / 32
_OTHER_SCALE = 12  # four more bits are 16 times as bright
_SPECK_ONE_IN, _MOST_HOT_PLACES = 200, 8


def black_and_white(ranges: Ranges, usual: Sequence[int]) -> tuple[float, float]:
    """From 0 to one of the `usual` whites, unless that would clip the images or leave them dim."""
    check_from_zero(ranges)
    darkest, peaks = float(ranges.min()), ranges[:, 1]
    if not len(peaks := peaks[peaks > 0]):
        return 0, usual[-1]
    typical = np.quantile(peaks, _TYPICAL_QUANTILE, method="higher")
    brightest = float(peaks[peaks <= _OUTLIER_ABOVE * typical].max())
    white = next((top for top in usual if _REACHED_FROM[top] <= brightest <= top), brightest)
    # A sensor's offset can leave the signal a few grey levels.
    least = white * (_LEAST_CONTRAST if white > BYTE else _LEAST_SHALLOW_CONTRAST)
    # 8-bit values have no black but 0, and only floats can span less than 1.
    if 0 < brightest - darkest < (1 if white == BYTE else least):
        return darkest, brightest
    return 0, white


def first_holding(brightest: float, usual: Sequence[int]) -> float:
    """The first of the `usual` whites that clips nothing, or else the value itself."""
    return next((top for top in usual if brightest <= top), brightest)


def check_from_zero(ranges: Ranges) -> None:
    if not np.isfinite(ranges).all() or ranges.min() < -_UNDERSHOOT * ranges.max():
        raise BadFileError(
            f"its pixels run from {ranges.min():.4g} to {ranges.max():.4g}; "
            "save them as numbers from 0 up, and not standardised"
        )


def check_alike(splits: Mapping[str, Ranges]) -> None:
    """One scale cannot serve splits that were saved on two."""
    lit = {name: ranges[ranges[:, 1] > 0, 1] for name, ranges in splits.items()}
    peaks = {name: float(np.median(own)) for name, own in lit.items() if len(own)}
    if peaks and max(peaks.values()) > _OTHER_SCALE * min(peaks.values()):
        ends = " and ".join(f"{peak:.5g} in {name}" for name, peak in peaks.items())
        raise BadFileError(f"a typical image's pixels run up to {ends}; scale both alike")


def check_not_outshone(ranges: Ranges, white: float, labels: Labels) -> None:
    """One dark class can be told from the rest by its darkness. Two cannot."""
    darkest, peaks = ranges.min(), ranges[:, 1]
    brightest = min(peaks.max(), white)
    # No scale would give an empty image contrast.
    dim = (peaks > darkest) & (_OTHER_SCALE * (peaks - darkest) < brightest - darkest)
    dim_classes = 2 * np.bincount(labels, dim) > np.bincount(labels)
    if 2 * dim.sum() > len(dim) and dim_classes.sum() > 1:
        raise BadFileError(
            f"a typical image's pixels run up to {np.median(peaks):.5g}, but "
            f"{(peaks > peaks[dim].max()).sum():,} of the {len(dim):,} are much brighter, up to "
            f"{peaks.max():.5g}, which leaves the others nearly without contrast; save all on "
            "one scale, and clip any hot pixels"
        )


def check_varied(ranges: Ranges) -> None:
    if ranges.min() == ranges.max():
        raise BadFileError(
            f"every pixel of every image decodes to {ranges.max():g}, so there is nothing to "
            "learn; check how they were saved"
        )


def to_bytes(values: NDArray[Any], black: float, white: float) -> Pixels:
    if values.dtype == np.uint8 and (black, white) == (0, BYTE):
        return values
    scaled = (values.astype(np.float32) - np.float32(black)) * np.float32(BYTE / (white - black))
    pixels: Pixels = np.rint(scaled).clip(0, BYTE).astype(np.uint8)
    return pixels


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
        bright = values > (darkest + (brightest - darkest) / _OUTLIER_ABOVE)[:, None]
    counts = np.count_nonzero(bright, axis=1)
    rest, place = brightest.copy(), np.zeros(len(values))
    for n in np.flatnonzero(counts <= max(3, values.shape[1] // _SPECK_ONE_IN)):
        # On an even ground, the speck is all there is to see.
        if (others := values[n][~bright[n]].max()) > darkest[n]:
            rest[n], place[n] = others, values[n].argmax() // channels
    return np.stack([darkest, brightest, rest, place], axis=1)
