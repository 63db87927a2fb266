import numpy as np
import pytest
from scipy.ndimage import zoom

from audit.capsnet.data.smallnorb import SmallNorbSettings
from audit.data.registry import DATASETS
from tests.data.collect import pipeline, same_batch, same_view, scored, trained_on
from tests.data.synthetic import mat_bytes, smallnorb_path, write_smallnorb


@pytest.fixture
def arrays(tmp_path):
    return write_smallnorb(tmp_path)


@pytest.fixture
def norb(arrays, tmp_path):
    return lambda **settings: pipeline("smallnorb", tmp_path, **settings)


def standardised(images, by, axes):
    return (images - by.mean(axes, keepdims=True)) / by.std(axes, keepdims=True)


def resized(images):
    small = [
        zoom(pair, (1, 2 / 3, 2 / 3), output=float, order=1, mode="nearest", grid_mode=True)
        for pair in images
    ]
    return np.stack(small).transpose(0, 2, 3, 1)


def expected_images(arrays, split, level):
    """The definition, in its own order: standardise, then resize, unless it is per image."""
    images = arrays[f"{split}_dat"]
    if level == "per-image":
        small = resized(images)
        return standardised(small, small, (1, 2))
    by = arrays["train_dat"] if level == "training-split" else images
    return resized(standardised(images, by, (0, 2, 3)))


def find_crop(crop, images):
    """The (example, row, column) that it was cut from."""
    starts = np.lib.stride_tricks.sliding_window_view(images[:, :17, :24, 0], 8, axis=2)
    example, row, column = np.argwhere(abs(starts - crop[0, :8, 0]).max(axis=-1) < 1e-5)[0]
    source = images[example, row : row + 48, column : column + 48]
    np.testing.assert_allclose(crop, source, atol=1e-5)
    return example, row, column


@pytest.mark.parametrize("level", ["per-split", "per-image", "training-split"])
def test_standardisation_follows_its_definition_and_changes_no_draw(level, arrays, norb):
    data = norb(standardisation=level, augmentation="crop")
    images, labels = scored(data.views["test"])
    centres = expected_images(arrays, "test", level)[:, 8:56, 8:56]
    np.testing.assert_allclose(images[:, 0], centres, atol=1e-5)
    assert np.array_equal(labels[:, 0], arrays["test_cat"])

    code, sources = (expected_images(arrays, "train", each) for each in ("per-split", level))
    places = [find_crop(crop, code) for crop in trained_on(norb(augmentation="crop")).images[:8]]
    assert [find_crop(crop, sources) for crop in trained_on(data).images[:8]] == places


def test_an_epoch_crops_every_example_once_anywhere(arrays, norb):
    batch = trained_on(norb(augmentation="crop"))
    sources = expected_images(arrays, "train", "per-split")
    places = np.array([find_crop(crop, sources) for crop in batch.images])
    assert sorted(places[:, 0]) == list(range(50))
    assert np.array_equal(batch.labels[:, 0], arrays["train_cat"][places[:, 0]])
    assert set(places[:, 1:].ravel()) == set(range(17))


def test_the_code_adds_one_brightness_and_one_contrast_to_the_same_crops(norb):
    code, cropping = norb(), norb(augmentation="crop")
    lit, plain = trained_on(code).images, trained_on(cropping).images
    offsets = lit.mean(axis=(1, 2)) - plain.mean(axis=(1, 2))
    factors = lit.std(axis=(1, 2)) / plain.std(axis=(1, 2))
    means = plain.mean(axis=(1, 2), keepdims=True)
    expected = (plain - means) * factors[:, None, None, :1] + means + offsets[:, None, None, :1]
    np.testing.assert_allclose(lit, expected, atol=1e-4)
    assert -2 < offsets.min() < -1.6 < 1.6 < offsets.max() < 2
    assert 0.5 < factors.min() < 0.6 < 1.4 < factors.max() < 1.5
    assert same_view(code.views["test"], cropping.views["test"])


def test_shuffle_first_acts_in_the_second_epoch_and_only_on_the_order(norb):
    once, always = norb(), norb(shuffle="every-epoch")
    assert same_batch(trained_on(once), trained_on(always))
    kept, reshuffled = trained_on(once, epoch=1), trained_on(always, epoch=1)
    assert np.array_equal(kept.labels, trained_on(once).labels)
    assert not np.array_equal(kept.labels, reshuffled.labels)
    assert sorted(map(bytes, kept.images)) == sorted(map(bytes, reshuffled.images))

    settings, data = SmallNorbSettings(shuffle="every-epoch"), DATASETS["smallnorb"].identify(None)
    assert settings.acting(data, 1) == SmallNorbSettings()
    assert settings.acting(data, 2) == settings


def test_patches_are_an_extra_view_of_random_crops(arrays, norb):
    code, patched = norb(), norb(test_patches=60)
    assert set(code.views) == {"test"}
    assert same_view(code.views["test"], patched.views["test"])
    assert same_batch(trained_on(code), trained_on(patched))
    view = patched.views["patches"]
    assert (view.examples, view.chunks) == (20, 2)
    images, labels = view.chunk(1)
    assert images.shape == (4, 60, 48, 48, 2)
    assert np.array_equal(labels[:, 0], arrays["test_cat"][16:])
    sources = expected_images(arrays, "test", "per-split")
    places = {find_crop(crop, sources) for crop in images[0]}
    assert {example for example, _, _ in places} == {16}
    assert len(places) > 45


def test_the_holdout_is_toy_9_with_the_training_statistics(arrays, norb):
    images, _ = scored(norb(holdout=True).views["validation"])
    expected = expected_images(arrays, "train", "per-split")[arrays["train_info"][:, 0] == 9]
    np.testing.assert_allclose(images[:, 0], expected[:, 8:56, 8:56], atol=1e-5)


@pytest.mark.parametrize("level", ["per-split", "per-image"])
def test_blank_images_become_zero(level, arrays, norb, tmp_path):
    blank = np.full_like(arrays["test_dat"], 7)
    smallnorb_path(tmp_path, "test_dat").write_bytes(mat_bytes(blank))
    assert not scored(norb(standardisation=level).views["test"])[0].any()
