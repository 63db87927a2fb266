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
SCATTER_RADIUS = 95
_SHADES = 4


def number(value: float, decimals: int = 2) -> str:
    """With a true minus sign, and none before a zero."""
    return f"{value:z.{decimals}f}".replace("-", "−")


def picture(pixels: Values) -> str:
    """Grey bytes (height, width) as a `data:` address."""
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "PNG")
    return f"data:image/png;base64,{b64encode(buffer.getvalue()).decode()}"


def sheet(pictures: Values) -> str:
    """Pictures (rows, columns, height, width) as one."""
    rows, _, height, _ = pictures.shape
    return picture(pictures.swapaxes(1, 2).reshape(rows * height, -1))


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


def reach(values: Values, centre: float) -> float:
    """The distance from the centre that gets the full colour."""
    return float(np.abs(values - centre).max()) or 1.0


@dataclass(frozen=True)
class Dots:
    strength: float
    """From −1 to 1: how far below or above the centre their values lie."""
    path: str


def scatter(
    points: Values, extent: float, values: Values, centre: float, full: float
) -> Iterator[Dots]:
    """Points (n, 2) within ±`extent`, grouped by shade so that the strongest are drawn last."""
    places = np.rint(points / extent * SCATTER_RADIUS).astype(int)
    shades = np.rint((values - centre) / full * _SHADES).astype(int)
    for shade in sorted(set(shades.tolist()), key=lambda shade: (abs(shade), shade)):
        distinct = np.unique(places[shades == shade], axis=0)
        yield Dots(shade / _SHADES, "".join(f"M{x} {-y}h0" for x, y in distinct))
