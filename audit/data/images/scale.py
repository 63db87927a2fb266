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

FRACTION, BYTE, WORD = 1, 255, 65_535
# A usual white stands if the brightest value reaches this. 14 bits in 16 do not.
_REACHED_FROM = {FRACTION: 1 / 8, BYTE: 32, WORD: 2**14}
# A hot pixel or a stray picture must not darken all the others.
_TYPICAL_QUANTILE, OUTLIER_ABOVE = 0.99, 4
_UNDERSHOOT = 0.1  # as resampling leaves
_LEAST_CONTRAST, _LEAST_SHALLOW_CONTRAST = 1 / 8, 1 / 32
_OTHER_SCALE = 12  # four more bits are 16 times as bright


def black_and_white(ranges: Ranges, usual: Sequence[int]) -> tuple[float, float]:
    """From 0 to one of the `usual` whites, unless that would clip the images or leave them dim."""
    check_from_zero(ranges)
    darkest, peaks = float(ranges.min()), ranges[:, 1]
    if not len(peaks := peaks[peaks > 0]):
        return 0, usual[-1]
    typical = np.quantile(peaks, _TYPICAL_QUANTILE, method="higher")
    brightest = float(peaks[peaks <= OUTLIER_ABOVE * typical].max())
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
