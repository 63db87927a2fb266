"""Tells ink from paper: ink is whatever differs from it, in any colour or in opacity."""

import numpy as np
from PIL import Image
from scipy import ndimage

from audit.capsnet.prediction.handwriting.planes import (
    NoDigitError,
    Plane,
    edges_reached,
    extent,
    rim,
)

_SAMPLES = 48
# Ink stands out by this many grey levels, and by this many times the paper's grain.
LEAST_CONTRAST, _LEAST_OVER_GRAIN = 12, 6
# A shadow is at least this share of the picture's side broad, and this many grey levels deep.
_SHADOW, _FAINTEST_SHADOW = 0.12, 6
_SHADED_RIM = 0.33
# As a share of the side: ruled lines are thinner.
_THINNEST = 0.025


def without_soft_edge(picture: Image.Image) -> Image.Image:
    """In RGBA. Around a sheet that has writing on it, transparency is no ink."""
    if picture.getchannel("A").getextrema()[0] == 255:
        return picture
    pixels = np.asarray(picture)
    solid = pixels[..., 3] >= max(1, int(pixels[..., 3].max()) - 4)
    if not solid.any() or np.ptp(pixels[solid][:, :3], axis=0).max() < 2 * LEAST_CONTRAST:
        return picture
    box = extent(pixels[..., 3] > 0)
    pixels, solid = pixels[box], solid[box]
    if ndimage.distance_transform_cdt(np.pad(solid, 1)).max() < 0.2 * max(solid.shape):
        return picture  # Strokes of several colours, and no sheet.
    nearest = ndimage.distance_transform_edt(~solid, return_distances=False, return_indices=True)
    return Image.fromarray(pixels[tuple(nearest)][..., :3]).convert("RGBA")


def contrast(pixels: Plane) -> tuple[Plane, float]:
    """How far each pixel is from the paper's colour, and how far the paper's grain takes one."""
    distance = np.abs(pixels - _even_paper(pixels)).max(axis=2)
    if _is_shaded(distance):
        distance = _against_shaded_paper(pixels)
    return distance, float(min(np.median(rim(distance)), np.median(distance[::3, ::3])))


def ink_of(distance: Plane, grain: float) -> Plane:
    """From 0 on the paper to 1 in the strokes."""
    smooth = ndimage.uniform_filter(distance, 2)
    if smooth.max() < max(LEAST_CONTRAST, _LEAST_OVER_GRAIN * grain):
        raise NoDigitError("is blank: nothing stands out from the background")
    full = np.percentile(distance[distance > smooth.max() / 2], 90)
    floor = min(3 * grain + 0.5, full / 2)
    ink: Plane = ((distance - floor) / (full - floor)).clip(0, 1)
    return ink


def _even_paper(pixels: Plane) -> Plane:
    """Its colour everywhere: a quadratic surface, since light seldom falls evenly."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in pixels.shape[:2]), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=2)
    colour = np.median(rim(pixels), axis=0)
    within = pixels[::3, ::3].reshape(-1, 4)
    middle = np.median(within, axis=0)
    # Thin strokes can make up most of a tight crop's rim.
    if (np.abs(within - middle).max(axis=1) < 1).mean() > 0.8 and (middle != colour).any():
        return np.broadcast_to(middle, pixels.shape)
    if (np.abs(rim(pixels) - colour).max(axis=1) < 1).mean() > 0.5:
        return np.broadcast_to(colour, pixels.shape)
    steps = tuple(slice(None, None, -(-n // _SAMPLES)) for n in x.shape)
    at, seen = terms[steps].reshape(-1, 6), pixels[steps].reshape(-1, 4)
    misfit, share = np.abs(seen - colour).max(axis=1), 0.3
    for _ in range(8):
        bare = misfit <= max(np.quantile(misfit, share), 2)
        surface = np.linalg.lstsq(at[bare], seen[bare])[0]
        misfit, share = np.abs(seen - at @ surface).max(axis=1), 0.5
    return np.asarray(terms @ surface, np.float32)


def _is_shaded(distance: Plane) -> bool:
    """Whether a broad patch reaches the picture's edge, and is no tightly cropped digit."""
    side = max(distance.shape)
    patches = ndimage.grey_opening(distance, (max(5, round(_SHADOW * side)),) * 2, mode="constant")
    if rim(patches).max() < _FAINTEST_SHADOW:
        return False
    # A digit that fills the picture meets each edge only here and there.
    strong = distance > ndimage.uniform_filter(distance, 2).max() / 2
    strokes = ndimage.grey_opening(strong, (max(1, round(_THINNEST * side)),) * 2)
    seldom = rim(strong).mean() < _SHADED_RIM
    return not (seldom and edges_reached(strokes, max(2, side // 10)) == 4)


def _against_shaded_paper(pixels: Plane) -> Plane:
    """The paper is the median around each place, which keeps a shadow's edge and loses strokes."""
    step = -(-max(pixels.shape[:2]) // _SAMPLES)
    samples = pixels[step // 2 :: step, step // 2 :: step]
    window = max(samples.shape[:2]) // 6 * 2 + 1
    paper = ndimage.median_filter(samples, (window, window, 1), mode="nearest")
    rows, columns = (
        np.minimum(np.arange(full) // step, few - 1)
        for full, few in zip(pixels.shape[:2], paper.shape[:2], strict=True)
    )
    # A pixel near a shadow's edge may be on either side of it.
    darkest, lightest = (
        bound(paper, (3, 3, 1))[rows][:, columns]
        for bound in (ndimage.minimum_filter, ndimage.maximum_filter)
    )
    beyond = pixels - pixels.clip(darkest, lightest)
    strength = np.abs(beyond).max(axis=2)
    pen = beyond[strength >= strength.max() / 2].sum(axis=0)
    # Strokes shift the median's edge, always so that the paper errs away from the pen's colour.
    distance = (beyond * np.sign(pen)).max(axis=2).clip(min=0)
    # Less light leaves less contrast.
    light = darkest[..., :3].max(axis=2) + LEAST_CONTRAST
    return np.asarray(distance * np.minimum(light.max() / light, 3), np.float32)
