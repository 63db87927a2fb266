"""A picture to predict is read as the training set's were."""

import numpy as np
import pytest
from PIL import Image

from audit.data.files import BadFileError
from audit.data.images.lone_picture import prepared_picture
from audit.data.interface import DataIdentity
from tests.data.synthetic import write_pictures
from tests.data.test_images import identify

RED, WHITE, SHAPE = (200, 30, 30), (255, 255, 255), (24, 24, 3)


@pytest.fixture
def pets(tmp_path):
    write_pictures(tmp_path / "pets")
    return tmp_path / "pets"


def stored(pets, **options):
    return DataIdentity.model_validate_json(identify(pets).model_dump_json(**options))


def swatch(path, colour):
    Image.new("RGB", SHAPE[:2], colour).save(path)
    return path


@pytest.mark.parametrize(("dtype", "value"), [("u2", 51 * 257), ("f4", 0.2), ("f4", 51)])
def test_with_no_stored_scale_a_deep_picture_is_not_stretched(pets, dtype, value):
    Image.fromarray((np.tri(24) * value).astype(dtype)).save(path := pets.parent / "dim.tif")
    assert prepared_picture(path, stored(pets, exclude={"preparation"}), SHAPE).max() == 51


def test_a_flat_picture_is_blank_unless_a_class_is_flat(pets):
    red = swatch(pets.parent / "red.png", RED)
    with pytest.raises(BadFileError, match="is blank"):
        prepared_picture(red, stored(pets), SHAPE)
    for path in pets.glob("train/cat/*"):
        swatch(path, WHITE)
    for path, colour in ((red, RED), (pets / "train/cat/0.png", WHITE)):
        assert (prepared_picture(path, stored(pets), SHAPE) == colour).all()


def test_where_flatness_is_unrecorded_only_a_colourless_picture_is_blank(pets):
    data = stored(pets, exclude={"preparation"})
    assert (prepared_picture(swatch(pets / "a.png", RED), data, SHAPE) == RED).all()
    with pytest.raises(BadFileError, match="is blank"):
        prepared_picture(swatch(pets / "a.png", WHITE), data, SHAPE)
