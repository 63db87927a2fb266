"""MNIST's test digits, as people have pictures of digits."""

import io

import numpy as np
from PIL import Image

from audit.data.mnist.source import load_digits


def strokes(digit, random, margin=(0.1, 1.5)):
    """Enlarged 1 to 14 times, and off centre in a picture of any shape: ink from 0 to 1."""
    side = random.integers(28, 400)
    enlarged = np.asarray(Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC))
    return np.pad(enlarged, (side * random.uniform(*margin, (2, 2))).astype(int)) / 255


def painted(ink, pen, paper):
    pixels = ink[..., None] * np.array(pen) + (1 - ink[..., None]) * np.array(paper)
    return Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))


def dark_on_light(digit, random):
    return painted(strokes(digit, random), [0, 0, 0], [255, 255, 255])


def light_on_dark(digit, random):
    return painted(strokes(digit, random), random.integers(170, 256, 3), random.integers(0, 80, 3))


def coloured(digit, random):
    """Any two colours that differ, though perhaps not in brightness."""
    pen, paper = random.integers(0, 256, (2, 3))
    channel = random.integers(3)
    pen[channel] = (paper[channel] + 128) % 256
    return painted(strokes(digit, random), pen, paper)


def transparent(digit, random):
    pen = [[0, 0, 0], [255, 255, 255], random.integers(0, 256, 3)][random.integers(3)]
    return painted(strokes(digit, random), [*pen, 255], [*pen, 0])


def screenshot(digit, random):
    """The digit's black square, on a white or transparent page."""
    square = painted(strokes(digit, random, (0, 0)), [255] * 4, [0, 0, 0, 255])
    page = Image.new("RGBA", (2 * square.width,) * 2, (255, 255, 255, 255 * random.integers(2)))
    page.paste(square, tuple(random.integers(3, square.width - 3, 2).tolist()))
    return page


def cropped(digit, random):
    """With no paper around it."""
    ink = strokes(digit, random)
    rows, columns = np.nonzero(ink > 0.1)
    return painted(
        ink[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1], [20] * 3, [250] * 3
    )


def photographed(digit, random):
    """A simulation: uneven light, grain, a few specks, and JPEG."""
    ink = strokes(digit, random)
    for row, column in random.integers(0, ink.shape, (4, 2)):
        ink[row : row + 1 + len(ink) // 300, column : column + 1 + len(ink) // 300] = 1
    y, x = np.meshgrid(*(np.linspace(0, 1, n) for n in ink.shape), indexing="ij")
    light = 1 - 0.25 * np.hypot(x - random.uniform(), y - random.uniform()) ** 2
    pixels = np.asarray(painted(ink, [40, 50, 110], [225, 215, 195])) * light[..., None]
    pixels = (pixels + random.normal(0, 5, pixels.shape)).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=70)
    return Image.open(buffer)


STYLES = (dark_on_light, light_on_dark, coloured, transparent, screenshot, cropped, photographed)


def first_digits(count, start=0):
    test = load_digits(None).test
    return test.images[start : start + count], test.labels[start : start + count]


def write_pasted(folder, digits, styles=STYLES):
    """The styles take turns."""
    random, paths = np.random.default_rng(0), []
    for n, digit in enumerate(digits):
        paths.append(folder / f"{n}.png")
        styles[n % len(styles)](digit, random).save(paths[-1], compress_level=1)
    return paths
