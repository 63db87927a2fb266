"""Arrays as inline pictures and SVG paths. Colours are left to the style sheet."""

import io
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.special import ndtr

Values = NDArray[Any]

HISTOGRAM_HEIGHT = 40
SCATTER_SIDE = 190
_SHADES = 4


def picture(pixels: Values) -> str:
    """Bytes (height, width), or in colour (height, width, 3), as a `data:` address."""
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "PNG")
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def within_decoder_range(pixels: Values, input_range: Values) -> Values:
    """An input picture as the best possible decoder would draw it."""
    low, high = input_range
    clipped: Values = np.rint(255 * (low + (high - low) * (pixels / 255)).clip(0, 1))
    return clipped


def sheet(pictures: Values) -> str:
    """Pictures (rows, columns, …) as one."""
    rows, columns, height, width, *colours = pictures.shape
    return picture(pictures.swapaxes(1, 2).reshape(rows * height, columns * width, *colours))


def histogram(counts: Values) -> str:
    """A filled outline, one unit wide for each bin, with its tallest bin at full height."""
    heights = np.ceil(HISTOGRAM_HEIGHT * (counts / max(1, counts.max()))).astype(int)
    starts = np.flatnonzero(np.diff(heights, prepend=-1))
    steps = zip(heights[starts], [*starts[1:], len(heights)], strict=True)
    return "M0 0" + "".join(f"V{-height}H{end}" for height, end in steps) + "V0z"


def normal_curve(counts: Values, edges: Values) -> str:
    """What a standard normal would put in each bin, on the scale of `histogram(counts)`."""
    expected = np.diff(ndtr(edges)) * counts.sum() / max(1, counts.max())
    heights = np.rint(HISTOGRAM_HEIGHT * expected).astype(int)
    return "M" + " ".join(f"{n}.5 {-height}" for n, height in enumerate(heights))


def strengths(values: Values, centre: float) -> Values:
    """From −1 at the least value, through 0 at the centre, to 1 at the greatest."""
    offsets = values - centre
    reach = np.where(offsets > 0, offsets.max(), -offsets.min())
    # Equal shares differ from the centre by float32's rounding, which must not be given a colour.
    scaled: Values = offsets / np.maximum(reach, 1e-6)
    return scaled


@dataclass(frozen=True)
class Plane:
    """A square, with one scale on both axes, that holds the origin and some points."""

    middle: Values
    side: float

    def place(self, points: Values | tuple[float, float]) -> Values:
        places: Values = np.rint((points - self.middle) / self.side * SCATTER_SIDE) * (1, -1)
        return places.astype(int)


def plane(points: Values) -> Plane:
    flat = points.reshape(-1, 2)
    low, high = flat.min(axis=0, initial=0), flat.max(axis=0, initial=0)
    return Plane((low + high) / 2, float((high - low).max()) or 1.0)


def scatter(places: Values, strengths: Values) -> Iterator[tuple[float, str]]:
    """A path for each shade, so that the page stays small and the strongest are drawn last."""
    shades = np.rint(strengths * _SHADES).astype(int)
    for shade in sorted(set(shades.tolist()), key=lambda shade: (abs(shade), shade)):
        distinct = np.unique(places[shades == shade], axis=0)
        yield shade / _SHADES, "".join(f"M{x} {y}h0" for x, y in distinct)
