import numpy as np
import pytest

from audit.data.mnist import source as digits
from audit.data.registry import DATASETS
from audit.errors import InputError
from tests.data.collect import pipeline, rows, same_view, scored, trained_on
from tests.data.synthetic import write_idx


def test_the_bundled_files_are_the_official_data():
    identity = DATASETS["mnist"].identify(None)
    assert identity == DATASETS["mnist"].identify(digits.BUNDLED)
    assert identity.canonical
    assert (identity.train_size, identity.train_size_with_holdout) == (60_000, 55_000)


def test_altered_bundled_files_are_refused(tmp_path, monkeypatch):
    write_idx(tmp_path)
    monkeypatch.setattr(digits, "BUNDLED", tmp_path)
    with pytest.raises(InputError, match="have been altered"):
        pipeline("mnist")


def test_the_test_view_keeps_the_files_order():
    images, labels = scored(pipeline("mnist").views["test"])
    assert labels[:10, 0].tolist() == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert np.array_equal(images[:, 0, :, :, 0] * 256, digits.load_digits(None).test.images)


def test_the_holdout_is_500_unaugmented_digits_a_class_that_are_never_trained_on(tmp_path):
    arrays = write_idx(tmp_path, train=5_100)
    data = pipeline("mnist", tmp_path, holdout=True, augmentation="none")
    images, labels = scored(data.views["validation"])
    assert np.bincount(labels[:, 0]).tolist() == [500] * 10
    everything = sorted(rows(arrays["x_train"] / np.float32(256)))
    for seed in (0, 1):
        assert sorted(rows(images) + rows(trained_on(data, seed).images)) == everything


def test_a_limited_training_set_is_reshuffled_but_not_redrawn():
    data = pipeline("mnist", train_examples=50, augmentation="none")
    orders = [rows(trained_on(data, *key).images) for key in ((0, 0), (0, 1), (1, 0))]
    assert len(set(map(tuple, orders))) == 3
    assert set(orders[0]) == set(orders[1]) == set(orders[2])


@pytest.mark.parametrize("level", ["byerly", "none"])
def test_augmentation_changes_only_the_training_images(level):
    code = pipeline("mnist", test_examples=50)
    other = pipeline("mnist", test_examples=50, augmentation=level)
    before, after = trained_on(code, batches=4), trained_on(other, batches=4)
    assert not np.array_equal(before.images, after.images)
    assert np.array_equal(before.labels, after.labels)
    assert np.array_equal(after.targets[:, 0], after.images)
    assert same_view(code.views["test"], other.views["test"])


def test_pixel_scale_only_scales():
    code, other = pipeline("mnist"), pipeline("mnist", pixel_scale=255)
    before, after = trained_on(code, batches=4), trained_on(other, batches=4)
    np.testing.assert_allclose(after.images * 255, before.images * 256, atol=1e-3)
    assert np.array_equal(before.labels, after.labels)
    assert code.views["test"].chunk(0)[0].max() == 255 / 256
    assert other.views["test"].chunk(0)[0].max() == 1
