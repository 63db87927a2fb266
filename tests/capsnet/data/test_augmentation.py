from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from audit.capsnet.data.augmentation import Draws, augment, erase, rotate, rotated, shift, squeeze

with np.load(Path(__file__).with_name("augmentation.npz")) as archive:
    RECORDED = dict(archive)
DRAWS = Draws(**{field.name: RECORDED[field.name].astype(float) for field in fields(Draws)})


def one_draw(**values):
    return replace(DRAWS.take([0]), **{name: np.array([pair]) for name, pair in values.items()})


def inked(image):
    """The first and last row, and the first and last column, that are not blank."""
    rows, columns = np.nonzero(image)
    return rows.min(), rows.max(), columns.min(), columns.max()


@pytest.mark.parametrize(
    ("step", "before"),
    [
        (rotate, "images"),
        (shift, "after_rotate"),
        (squeeze, "after_shift"),
        (erase, "after_squeeze"),
    ],
)
def test_each_step_matches_the_authors_code(step, before):
    result = step(RECORDED[before], DRAWS, "code")
    np.testing.assert_allclose(result, RECORDED[f"after_{step.__name__}"], rtol=0, atol=2e-6)


def test_the_steps_run_in_the_authors_order():
    result = augment(RECORDED["images"], DRAWS, "code")
    np.testing.assert_allclose(result, RECORDED["after_erase"], rtol=0, atol=2e-6)


@pytest.mark.parametrize("degrees", [-29.99, 12.5, 45, 135, -135])
def test_rotation_by_any_angle_matches_scipy(degrees):
    image = np.random.default_rng(0).random((28, 28), np.float32)
    row, column = np.mgrid[-14:14, -14:14]
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    places = [14 + column * sine + row * cosine, 14 + column * cosine - row * sine]
    expected = map_coordinates(image, places, order=1, mode="grid-constant")
    np.testing.assert_allclose(rotated(image[None], np.array([degrees]))[0], expected, atol=1e-6)


@pytest.mark.parametrize(("variant", "degrees"), [("code", 7.0), ("byerly", 7.5)])
def test_only_the_code_cuts_the_angle(variant, degrees):
    image = RECORDED["images"][:1]
    result = rotate(image, one_draw(rotate_normal=(0.25, -1)), variant)
    assert np.array_equal(result, rotated(image, np.array([degrees])))


@pytest.mark.parametrize(
    ("variant", "uniform", "moved"),
    [("code", 0.1, -6), ("byerly", 0.1, -5), ("code", 0.9, 6), ("byerly", 0.9, 5)],
)
def test_shift_distances(variant, uniform, moved):
    image = np.zeros((1, 28, 28), np.float32)
    image[0, 10:18, 10:18] = 1
    draws = one_draw(shift_normal=(0.55, -0.55), shift_uniform=(uniform, uniform))
    assert inked(shift(image, draws, variant)[0]) == (10 + moved, 17 + moved) * 2


@pytest.mark.parametrize(
    ("variant", "size", "columns"),
    [
        ("code", 0.01, (1, 27)),
        ("byerly", 0.01, (0, 27)),
        ("code", 0.45, (3, 26)),
        ("byerly", 0.45, (1, 25)),
        ("byerly", 0.55, (2, 25)),
    ],
)
def test_squeeze_widths_and_places(variant, size, columns):
    result = squeeze(np.ones((1, 28, 28), "f4"), one_draw(squeeze_normal=(size, 0.9)), variant)
    assert inked(result[0]) == (0, 27, *columns)


@pytest.mark.parametrize(("variant", "column"), [("code", 22), ("byerly", 20)])
def test_erased_squares(variant, column):
    result = erase(np.ones((1, 28, 28), "f4"), one_draw(erase_uniform=(0, 0.999)), variant)
    assert inked(1 - result[0]) == (4, 7, column, column + 3)


@pytest.mark.parametrize("variant", ["code", "byerly"])
def test_blank_images_stay_blank(variant):
    assert not augment(np.zeros((64, 28, 28), np.float32), DRAWS, variant).any()


def test_draws_are_independent_and_rightly_spread():
    columns = np.hstack(list(vars(Draws.for_epoch(0, 0, 20_000)).values())).T
    normal, uniform = (0, 0.33), (0.5, 12**-0.5)
    expected = np.repeat([normal, normal, uniform, normal, uniform], 2, axis=0)
    np.testing.assert_allclose(np.c_[columns.mean(1), columns.std(1)], expected, atol=0.01)
    np.testing.assert_allclose(np.corrcoef(columns), np.eye(10), atol=0.03)
