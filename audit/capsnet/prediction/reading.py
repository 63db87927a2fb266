"""From the paths that `audit predict` is given to the pixels that a network takes."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from audit.capsnet.prediction.files import pictures_in
from audit.capsnet.prediction.handwriting import read_digit
from audit.capsnet.weights.reading import Weights
from audit.data.files import blaming
from audit.data.images.lone_picture import prepared_picture
from audit.data.images.source import Pixels
from audit.data.mnist.dataset import Mnist
from audit.errors import InputError
from audit.runner.workers.hardware import usable_cores
from audit.runner.workers.second_process import gathered, later, second_process

Preparer = Callable[[Path], Pixels]

_AT_ONCE = 16
# With fewer, the pictures are read before the framework has loaded.
_MANY = 4 * _AT_ONCE


def read_pictures(
    paths: Sequence[str], weights: Weights, saving_to: Path | None
) -> tuple[list[str], dict[str, Pixels], dict[str, str]]:
    """The pictures, with folders opened; and by picture its pixels, or else why it has none."""
    images, errors = [], {}
    for path in paths:
        try:
            with blaming(path):
                images += pictures_in(Path(path), saving_to) if Path(path).is_dir() else [path]
        except InputError as error:
            images.append(path)
            errors[path] = str(error)
    unread = list(dict.fromkeys(image for image in images if image not in errors))
    found = dict(zip(unread, _read_all(unread, _preparer(weights)), strict=True))
    errors |= {image: why for image, why in found.items() if isinstance(why, str)}
    return images, {image: x for image, x in found.items() if not isinstance(x, str)}, errors


def _preparer(weights: Weights) -> Preparer:
    """Gives (side, side, channels), as the network's training images were prepared."""
    if weights.dataset == Mnist.name:
        return read_digit
    shape = weights.settings.model.image_shape
    return partial(prepared_picture, trained_on=weights.trained_on, image_shape=shape)


def _read_all(images: list[str], prepare: Preparer) -> list[Pixels | str]:
    if len(images) < _MANY or usable_cores() == 1:
        return [_read(image, prepare) for image in images]
    with second_process():
        blocks = (images[n : n + _AT_ONCE] for n in range(0, len(images), _AT_ONCE))
        read = gathered(later(partial(_read_block, block, prepare)) for block in blocks)
    found = zip(images, chain.from_iterable(read), strict=True)
    # A path such as /dev/stdin means something else to that process.
    return [_read(image, prepare) if isinstance(own, str) else own for image, own in found]


def _read_block(images: list[str], prepare: Preparer) -> list[Pixels | str]:
    return [_read(image, prepare) for image in images]


def _read(image: str, prepare: Preparer) -> Pixels | str:
    try:
        with blaming(image):
            Path(image).lstat()  # Says so if there is no such file.
            return prepare(Path(image))
    except InputError as error:
        return str(error)
