"""Takes away ruled lines and what is left of a form's box: thin, straight, and cut by the edge."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from audit.capsnet.prediction.handwriting.ink import LEAST_CONTRAST
from audit.capsnet.prediction.handwriting.planes import (
    Mask,
    NoDigitError,
    Plane,
    connected,
    edges_reached,
    is_tight,
    rim,
)

_SEARCHED_SIDE = 200
# In a smaller picture a line is as wide as a stroke.
_LEAST_SIDE = 40
_ANGLES = np.radians(np.arange(-45, 135, 0.4))
# The share of its way across the picture that a line covers: anywhere, and along an edge.
_ACROSS, _ALONG_AN_EDGE = 0.88, 0.5
_EDGE_ZONE, _EDGE_SLANT, _PARALLEL = 0.14, np.radians(7), np.radians(2)
# As shares of the picture's longer side.
_WIDEST, _SHORTEST = 0.045, 0.15
# Of a fine ruling with the picture's edge.
_MANY_TOUCHES = 36
# Of one digit that run all the way across it, as in a square 5.
_MOST_STROKES = 3


@dataclass(frozen=True)
class _Line:
    """The band in which x cos(angle) + y sin(angle), from the centre, lies between two offsets."""

    angle: float
    low: float
    high: float
    covered: float
    by_edge: bool
    whole: bool
    """Whether it runs all the way across, and not just over a corner."""


def without_ruling(distance: Plane, grain: float) -> Plane:
    """Strokes that cross a line stay whole."""
    if min(distance.shape) < _LEAST_SIDE:
        return distance
    floor = max(LEAST_CONTRAST, 4 * grain)
    distance = _without_lines(_without_fine_ruling(distance, floor), floor)
    # In a dense or blurred ruling, only the lines' cores are apart.
    return _without_lines(distance, max(LEAST_CONTRAST, distance.max() / 2))


def _without_fine_ruling(distance: Plane, floor: float) -> Plane:
    """Lines too close to be found one by one go together, if the pen is broader or stronger."""
    edge = rim(distance)
    touches, count = ndimage.label(edge > floor)
    if count < _MANY_TOUCHES:
        return distance
    level = np.percentile(ndimage.maximum(edge, touches, np.arange(count) + 1), 75)
    # Wider than where two lines cross.
    size = round(1.5 * float(np.median(np.bincount(touches)[1:]))) + 2
    broad = ndimage.grey_opening(distance, (size, size))
    pen = np.where(distance > 1.3 * level + LEAST_CONTRAST, distance, broad)
    strong = pen > max(floor, pen.max() / 2)
    tallest = max((rows.stop - rows.start for rows, _ in connected(strong)[1]), default=0)
    if tallest < min(distance.shape) / 6:
        return distance
    return np.asarray(pen * ndimage.maximum_filter(strong, size), np.float32)


def _without_lines(distance: Plane, floor: float) -> Plane:
    marked = distance > floor
    if not (edges_reached(marked, _margin(marked)) and (lines := _lines(marked))):
        return distance
    rest, whole = _erased(distance, lines), [line for line in lines if line.whole]
    inner = [line for line in whole if not line.by_edge]
    corner = len({line.angle < np.pi / 4 for line in whole if line.by_edge}) == 2
    # A digit that was cut out tightly has strokes of its own from edge to edge.
    tight = is_tight(distance > distance.max() / 2) and not _any_parallel(inner)
    if _holds_a_digit(rest, lines, distance.max()):
        return distance if tight and not (corner or len(whole) > _MOST_STROKES) else rest
    if _any_parallel(whole) and not tight:
        raise NoDigitError("is blank, but for ruled lines")
    return distance


def _margin(plane: Plane | Mask) -> int:
    return max(1, max(plane.shape) // 50)


def _holds_a_digit(rest: Plane, lines: list[_Line], strongest: float) -> bool:
    """Whether more is left than the lines' stumps, which are small or keep to the edges."""
    marks, boxes = connected(rest > max(LEAST_CONTRAST, strongest / 8, rest.max() / 2))
    least, inset = 2 * np.median([line.high - line.low for line in lines]), min(rest.shape) // 10
    return any(
        rest[boxes[number - 1]].shape[0] > least and edges_reached(marks == number) < 2
        for number in np.unique(marks[inset:-inset, inset:-inset])
        if number
    )


def _lines(marked: Mask) -> list[_Line]:
    """Each once. One that only cuts a corner must be parallel to a long one."""
    width = 2 + round(_WIDEST * max(marked.shape))
    strokes = ndimage.grey_opening(marked, (width, width), mode="constant")
    unexplained = marked.copy()
    lines: list[_Line] = []
    # Twice, since a line under the digit is known only by the others that it is parallel to.
    for line in 2 * _hough_peaks(marked):
        long = [other for other in lines if other.whole and _parallel(line, other)]
        if not (line.whole or line.by_edge or long):
            continue
        band = _band(marked.shape, line)
        own = marked & band
        new = unexplained[own].sum() > 0.4 * own.sum()
        thin = (
            line.high - line.low <= width + 3
            and strokes[band].sum() < 0.6 * line.covered * band.sum()
        )
        if new and (thin or len(long) > 1) and edges_reached(own, _margin(marked)):
            lines.append(_fitted(line, marked & ~strokes))
            unexplained &= ~band
    return lines


def _parallel(line: _Line, other: _Line) -> bool:
    return bool(abs(np.sin(line.angle - other.angle)) < _PARALLEL)


def _any_parallel(lines: list[_Line]) -> bool:
    return any(_parallel(*pair) for pair in combinations(lines, 2))


def _hough_peaks(marked: Mask) -> list[_Line]:
    """The longest first. They are sought in a smaller copy, widened to allow for a slight bend."""
    step = -(-max(marked.shape) // _SEARCHED_SIDE)
    small = ndimage.maximum_filter(marked, 3 * step)[step // 2 :: step, step // 2 :: step]
    offsets, chords, covered = _coverage(small)
    long = chords > 0.9 * min(small.shape)
    slant = np.abs((_ANGLES + np.pi / 4) % (np.pi / 2) - np.pi / 4)[:, None]
    depth = np.array(small.shape)[(np.pi / 4 > _ANGLES).astype(int), None]
    by_edge = (slant < _EDGE_SLANT) & (np.abs(offsets) > depth * (0.5 - _EDGE_ZONE))
    by_edge &= chords > 0.6 * min(small.shape)
    enough = covered > np.where(by_edge, _ALONG_AN_EDGE, _ACROSS)
    peaks, boxes = connected(enough & (chords > _SHORTEST * max(small.shape)))
    found = []
    for number, box in enumerate(boxes, start=1):
        lengths = np.where(peaks[box] == number, covered[box] * chords[box], 0)
        best = int(np.square(lengths).sum(axis=1).argmax())
        row = box[0].start + best
        band = box[1].start + np.flatnonzero(lengths[best] > 0.7 * lengths[best].max())
        low, high = step * (offsets[band[[0, -1]]] + [-0.5, 0.5])
        share = covered[row, band].max()
        whole = share > _ACROSS and long[row, band].any()
        line = _Line(_ANGLES[row], low, high, share, by_edge[row, band].any(), whole)
        found.append((-lengths.max(), number, line))
    return [line for *_, line in sorted(found)]


def _fitted(line: _Line, thin: Mask) -> _Line:
    """With its band made to hold the pixels themselves, as the search is coarse."""
    wider = _band(thin.shape, replace(line, low=line.low - 2, high=line.high + 2))
    y, x = (np.argwhere(thin & wider) - (np.array(thin.shape) - 1) / 2).T
    if len(x) < _LEAST_SIDE:
        return line
    cos, sin = np.cos(line.angle), np.sin(line.angle)
    slope, middle = np.polyfit(y * cos - x * sin, x * cos + y * sin, 1)
    half = (line.high - line.low) / 2
    return replace(line, angle=line.angle - slope, low=middle - half, high=middle + half)


def _coverage(mask: Mask) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]:
    """The offsets; and by angle and offset, each chord's length and the share of it in the mask."""
    height, width = mask.shape
    reach = int(np.hypot(height, width) / 2) + 2
    offsets, cos, sin = np.arange(-reach, reach + 1), np.cos(_ANGLES), np.sin(_ANGLES)
    y, x = (np.argwhere(mask) - (np.array(mask.shape) - 1) / 2).T.astype(np.float32)
    counts = np.array(
        [
            np.bincount((x * c + y * s + (reach + 0.5)).astype(np.intp), minlength=len(offsets))
            for c, s in zip(cos.tolist(), sin.tolist(), strict=True)
        ]
    )
    # Seen from any angle, a rectangle's chords make a trapezium.
    spans = np.sort(np.abs([width * cos, height * sin]), axis=0)[..., None] + 1e-9
    slope = ((spans.sum(axis=0) / 2 - np.abs(offsets)) / spans[0]).clip(0, 1)
    chords = slope * height * width / spans[1]
    # Near the diagonals, the pixels' grid fills neighbouring offsets unevenly.
    counts = ndimage.uniform_filter1d(counts.astype(float), 2, axis=1)
    covered = counts / np.maximum(ndimage.uniform_filter1d(chords, 2, axis=1), 1)
    return offsets, chords, covered.clip(max=1)


def _band(shape: tuple[int, ...], line: _Line) -> Mask:
    y, x = (np.arange(n, dtype=np.float32) - (n - 1) / 2 for n in shape)
    offset = x * np.float32(np.cos(line.angle)) + y[:, None] * np.float32(np.sin(line.angle))
    return np.asarray((line.low - 0.5 <= offset) & (offset <= line.high + 0.5))


def _erased(distance: Plane, lines: list[_Line]) -> Plane:
    """Within a band, ink is what is clearly stronger than the line, or bridges it."""
    ruled, level = np.zeros(distance.shape, bool), np.zeros_like(distance)
    for line in lines:
        band = _band(distance.shape, line)
        level[band] = np.maximum(level[band], _strength(distance, band, line))
        ruled |= band
    widest = round(max(line.high - line.low for line in lines)) + 3
    kept = np.where(ruled & (distance < 1.4 * level + LEAST_CONTRAST), 0, distance)
    bridged = np.minimum(ndimage.grey_closing(kept, (widest, widest), mode="constant"), distance)
    return np.asarray(np.where(ruled, np.maximum(kept, bridged), distance), np.float32)


def _strength(distance: Plane, band: Mask, line: _Line) -> float:
    """The median, along the line, of its core. Strokes cross only a part of it."""
    places = np.nonzero(band)[0 if line.angle < np.pi / 4 else 1]
    cores = np.zeros(places.max(initial=0) + 1, np.float32)
    np.maximum.at(cores, places, distance[band])
    return float(np.median(cores[cores >= min(LEAST_CONTRAST, cores.max())]))
