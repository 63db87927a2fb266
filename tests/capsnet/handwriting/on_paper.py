"""MNIST's test digits on the paper that people write on: ruled, shaded, boxed, or with others."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from tests.capsnet.handwriting.pasted import painted

PENS = ([20, 20, 20], [25, 45, 150], [170, 30, 30], [95, 95, 100])
RULES = ([165, 195, 230], [230, 140, 140], [150, 150, 150], [120, 180, 130], [40, 40, 40])


def one_of(options, random):
    return options[random.integers(len(options))]


def ink_on(size, digit, side, corner):
    sheet = Image.new("L", size)
    sheet.paste(Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC), corner)
    return np.asarray(sheet) / 255


def somewhere(digit, random):
    size = random.integers(160, 700, 1) * random.uniform(0.8, 1.2, 2)
    side = int(size.min() * random.uniform(0.4, 0.85))
    corner = random.uniform(0.1, 0.9, 2) * (size - side)
    return ink_on(size.astype(int).tolist(), digit, side, corner.astype(int).tolist())


def written(ink, paper, random):
    """Over `paper`, with a scanner's blur and grain."""
    pixels = np.asarray(painted(ink, one_of(PENS, random), np.asarray(paper)))
    blurred = Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(random.uniform(0, 0.7)))
    noisy = np.asarray(blurred) + random.normal(0, random.uniform(0, 3), pixels.shape)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def blank(shape, random):
    return Image.new("RGB", shape[::-1], tuple(random.integers(228, 256, 3).tolist()))


def ruling(shape, random, turns):
    y, x = np.indices(shape)
    slant, spacing = np.radians(random.uniform(-25, 25)), max(shape) * random.uniform(0.035, 0.35)
    width, lines = max(1, max(shape) * random.uniform(0.003, 0.009)), np.zeros(shape)
    for angle in slant + np.radians(turns):
        offset = (y * np.cos(angle) + x * np.sin(angle) + random.uniform(0, spacing)) % spacing
        lines = np.maximum(lines, (width / 2 + 0.5 - np.abs(offset - spacing / 2)).clip(0, 1))
    return painted(lines, one_of(RULES, random), np.asarray(blank(shape, random)))


def ruled(digit, random):
    ink = somewhere(digit, random)
    return written(ink, ruling(ink.shape, random, [one_of([0, 0, 90], random)]), random)


def squared(digit, random):
    ink = somewhere(digit, random)
    return written(ink, ruling(ink.shape, random, [0, 90]), random)


def shaded(digit, random):
    """Under a straight or a round shadow, sharp or soft, and sometimes on ruled paper."""
    ink = somewhere(digit, random)
    paper = ruling(ink.shape, random, [0]) if random.random() < 0.3 else blank(ink.shape, random)
    y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in ink.shape), indexing="ij")
    angle, at = random.uniform(0, 2 * np.pi), random.uniform(-0.5, 0.6)
    along, across = x * np.cos(angle) + y * np.sin(angle), x * np.sin(angle) - y * np.cos(angle)
    depth = along - at - one_of([0, 0.7], random) * across**2
    light = 1 - random.uniform(0.2, 0.55) * (depth / one_of([0.005, 0.05, 0.2], random)).clip(0, 1)
    pixels = np.asarray(written(ink, paper, random)) * light[..., None]
    return Image.fromarray(pixels.astype(np.uint8))


def boxed(digit, random):
    """Cut from a form, with slanted and broken parts of up to three sides of its box."""
    size = np.array([90, 130]) * random.uniform(0.7, 2.5)
    side = int(size[0] * random.uniform(0.8, 1.2))
    corner = (size - side) / 2 + random.uniform(-0.1, 0.1, 2) * size
    ink = ink_on(size.astype(int).tolist(), digit, side, corner.astype(int).tolist())
    paper, grey = blank(ink.shape, random), int(random.integers(0, 130))
    for edge in random.permutation(4)[: random.integers(1, 4)]:
        inset = (random.uniform(0, 0.06) + random.uniform(-0.015, 0.015, 2)).clip(0)
        span = [one_of([0, random.uniform(0, 0.5)], random), 1]
        ends = np.array(
            [
                inset if edge % 2 else 1 - inset,
                span if random.random() < 0.5 else 1 - np.array(span),
            ]
        )
        ends = ends[:: 1 if edge < 2 else -1].T * size
        gap = random.uniform(0.2, 0.8) + np.array([0, one_of([0, 0.06], random)])
        for part in ([0, gap[0]], [gap[1], 1]):
            points = ends[0] + np.outer(part, ends[1] - ends[0])
            ImageDraw.Draw(paper).line(points.ravel().tolist(), (grey,) * 3, round(size[0] / 40))
    return written(ink, paper, random)


def soft_edged(digit, random):
    """A layer whose outermost pixels are partly or wholly transparent."""
    side, fringe = int(one_of([28, 56, 200], random)), random.integers(1, 3)
    sheet = written(ink_on((side, side), digit, side, (0, 0)), blank((side, side), random), random)
    alpha = np.full((side - 2 * fringe,) * 2, 255, np.uint8)
    ramp = np.pad(alpha, fringe, "linear_ramp", end_values=random.integers(0, 240, (2, 2)))
    sheet.putalpha(Image.fromarray(ramp))
    return sheet


def several(digits, random):
    """In a row, a column, two rows or a diagonal, with clear paper between them."""
    cells = one_of(
        [[(0, 0), (1, 0)], [(0, 0), (0, 1)], [(0, 0), (0, 1), (0, 2)], [(0, 0), (1, 1)],
         [(x, y) for x in range(3) for y in range(2)]],
        random,
    )  # fmt: skip
    side, pitch = int(random.integers(50, 140)), random.uniform(0.8, 1.5)
    corners = (side * (0.2 + pitch * np.array(cells))).astype(int)
    size = (corners.max(axis=0) + 1.2 * side).astype(int).tolist()
    inks = [ink_on(size, d, side, at.tolist()) for d, at in zip(digits, corners, strict=False)]
    return written(np.max(inks, axis=0), blank(inks[0].shape, random), random)


PAPERS = (ruled, squared, shaded, boxed, soft_edged)
