"""Picks, among a picture's marks, those that make up its one digit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from audit.capsnet.prediction.handwriting.planes import (
    BOX,
    MARKED,
    Box,
    Mask,
    NoDigitError,
    Plane,
    connected,
    extent,
    is_tight,
    rim,
)

_MOST_SURROUNDS = 4
_FAINT = 0.45
# A mark is a speck below this share of the largest one's ink, or farther off than this much of
# its size.
_SPECK_SHARE, _SPECK_DISTANCE = 0.04, 0.5
# More than these are the paper's own dots, however near the digit.
_MOST_SPECKS = 15
# A second digit is at least this share of the first one's size.
_SMALLEST = 0.3
# A scrap of a form's box lies within this share of the picture from its edge.
_SCRAP_ZONE = 0.1
# Marks are one digit's pieces across a gap of this share of the largest one's size.
_BREAK, _SKIP = 0.25, 0.04
# No line through a digit meets more strokes, bar a few.
_MOST_CROSSINGS = 4


def without_specks(ink: Plane) -> Plane:
    """And without frames, scraps along the edges, and faint marks."""
    marked = ink > MARKED
    inner = _without_surrounds(ink, marked)
    # A dry pen leaves a stroke in pieces.
    reach = round(_SKIP * max(max(ink[box].shape) for box in connected(inner)[1]))
    marks = connected(ndimage.maximum_filter(inner, 2 * reach + 1))[0] * inner
    sides = np.array([max(ink[box].shape) for box in ndimage.find_objects(marks)])
    amounts = np.bincount(marks.ravel(), ink.ravel())[1:]
    strong = np.bincount(marks[ink > 0.6], minlength=len(sides) + 1)[1:] > 0
    main = (amounts * strong if strong.any() else amounts).argmax()
    away = ndimage.distance_transform_edt(marks != main + 1)
    gaps = ndimage.minimum(away, marks, np.arange(len(sides)) + 1) / sides[main]
    shares = amounts / amounts[main]
    piece = (shares >= _SPECK_SHARE) & (gaps <= np.where(strong, _SPECK_DISTANCE, _BREAK / 2))
    other_digit = (shares >= 0.5) | ((shares >= _SPECK_SHARE) & (sides >= sides[main] * _SMALLEST))
    kept = np.r_[False, piece | other_digit][marks]
    # With the faint edges of the strokes.
    edge = max(1, round(max(ink[extent(kept)].shape) / BOX))
    cleaned: Plane = ink * (ndimage.maximum_filter(kept, 2 * edge + 1) & (inner | ~marked))
    cleaned /= cleaned.max()
    return cleaned


def _without_surrounds(ink: Plane, marked: Mask) -> Mask:
    marks, boxes = connected(marked)
    amounts = np.bincount(marks.ravel(), ink.ravel())[1:]
    sides = np.array([max(ink[box].shape) for box in boxes])
    for n in np.argsort(-amounts)[:_MOST_SURROUNDS]:
        rest = amounts * (np.arange(len(boxes)) != n)
        beside_a_digit = rest.any() and sides[rest.argmax()] > sides[n] / 8
        if beside_a_digit and _is_surround(marks == n + 1, boxes[n]):
            amounts = rest
    # What is left of a ruled line or a shadow's edge is much fainter than the pen.
    peaks = ndimage.maximum(ink, marks, np.arange(len(boxes)) + 1)
    amounts = amounts * (peaks > _FAINT * peaks[amounts > 0].max())
    small = amounts[(amounts > 0) & (amounts < amounts.max() / 10)]
    if len(small) > _MOST_SPECKS:
        amounts = amounts * (amounts > 2 * np.median(small))
    inner = amounts * ~_scraps(marks, len(boxes))
    digit = np.r_[False, inner > inner.max() / 10][marks]
    # In a tight crop, what lies along the edges is the digit's own.
    if digit.any() and not is_tight(marked):
        amounts = inner if max(ink[extent(digit)].shape) > min(ink.shape) / 10 else amounts
    return np.asarray(np.r_[False, amounts > 0][marks])


def _scraps(marks: NDArray[Any], count: int) -> Mask:
    """By mark: whether it comes to the picture's edge, and keeps close to it."""
    close, zone = (max(1, round(share * min(marks.shape))) for share in (0.04, _SCRAP_ZONE))
    total, far, inside = (
        np.bincount(part.ravel(), minlength=count + 1)[1:]
        for part in (marks, marks[close:-close, close:-close], marks[zone:-zone, zone:-zone])
    )
    return np.asarray((far < total) & (inside <= 0.1 * total))


def _is_surround(mark: Mask, box: Box) -> bool:
    """Whether it is a ruled frame, or something dark along a whole edge of the picture."""
    edges = (mark[0], mark[-1], mark[:, 0], mark[:, -1])
    if mark[box].mean() > 0.9:
        return any(edge.all() for edge in edges)
    return bool(mark[box].mean() < 0.3 and _is_ruled(mark[box]))


def _is_ruled(mark: Mask) -> bool:
    """Whether a straight line runs along each side of its extent, with or without ticks."""
    lines = (np.flatnonzero(mark.mean(axis=axis) > 0.9) / mark.shape[1 - axis] for axis in (0, 1))
    return all(len(places) and places[0] < 0.1 and places[-1] > 0.9 for places in lines)


def card_of(ink: Plane, box: Box) -> Box | None:
    """The mark's extent if it is itself a piece of paper, such as a plot's black square."""
    side, solid = max(ink[box].shape), ink > 0.5
    # Without any ticks along its sides.
    rows, columns = (solid.sum(axis=axis) > 0.45 * side for axis in (1, 0))
    if not (rows.any() and columns.any()):
        return None
    card, inset = extent(np.outer(rows, columns)), max(1, side // 50)
    if min(ink[card].shape) < max(BOX, side / 2) or ink[card].size < 0.8 * ink[box].size:
        return None
    return card if rim(solid[card][inset:-inset, inset:-inset]).mean() > 0.9 else None


def check_one_digit(ink: Plane) -> None:
    """`ink` is cut to its extent."""
    # Skips of the pen are no gaps between digits.
    marked = ndimage.maximum_filter(ink > MARKED, max(1, max(ink.shape) // 40))
    if _apart(marked) or _abreast(marked) or _stacked(marked):
        raise NoDigitError("has several digits or marks; give one digit in each picture")
    for lines in (marked, marked.T):
        crossings = np.diff(lines, prepend=False, append=False).sum(axis=1) // 2
        if (crossings > _MOST_CROSSINGS).mean() > 0.15:
            raise NoDigitError("has more strokes than one digit; give one digit, on plain paper")


def _apart(marked: Mask) -> bool:
    """Whether two marks of a digit's height lie farther apart than a broken digit's pieces do."""
    _, boxes = connected(marked)
    gap = _BREAK * max(max(marked[box].shape) for box in boxes)
    groups, boxes = connected(ndimage.distance_transform_edt(~marked) <= gap / 2)
    heights = [marked[extent(marked & (groups == n + 1))].shape[0] for n in range(len(boxes))]
    return sum(height > _SMALLEST * max(heights) for height in heights) > 1


def _abreast(marked: Mask) -> bool:
    """Whether tall marks stand side by side, and are together wider than a digit is."""
    height, width = marked.shape
    tall = (part.any(axis=0).mean() > 0.6 for part in _between_gaps(marked.T))
    return width > 0.9 * height and sum(tall) > 1


def _stacked(marked: Mask) -> bool:
    """Whether tall marks stand one above another. A broken digit's pieces are wide, or close."""
    parts = [part[extent(part)] for part in _between_gaps(marked)]
    tall = [p for p in parts if len(p) > max(0.7 * p.shape[1], 0.6 * max(map(len, parts)))]
    return len(tall) > 1 and bool((~marked.any(axis=1)).mean() > _SKIP / 4)


def _between_gaps(marked: Mask) -> list[Mask]:
    """The stretches of rows that have clear paper between them."""
    stretches = ndimage.find_objects(ndimage.label(marked.any(axis=1))[0])
    return [marked[rows] for (rows,) in stretches]
