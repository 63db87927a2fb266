"""What every data set promises."""

import hashlib
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from audit.data.registry import DATASETS, OFFICIAL
from audit.errors import InputError
from tests.data.collect import pipeline, rows, same_batch, same_view, scored, trained_on
from tests.data.synthetic import write_idx, write_smallnorb

SHAPES = {"mnist": (1, 28, 28, 1), "smallnorb": (1, 48, 48, 2), "multimnist": (2, 36, 36, 1)}
each_dataset = pytest.mark.parametrize("name", OFFICIAL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_idx(folder, train=5_200, test=50)
    write_smallnorb(folder, train=150, test=50)
    return folder


@each_dataset
def test_batches_have_the_promised_shapes_and_a_short_last_one(name, folder):
    batches = list(pipeline(name, folder, train_examples=140).batches(0, 0, 16))
    assert [len(batch.labels) for batch in batches] == [16] * 8 + [12]
    images, labels, targets = vars(batches[0]).values()
    assert (images.shape, images.dtype) == ((16, *SHAPES[name][1:]), np.float32)
    assert (targets.shape, targets.dtype) == ((16, *SHAPES[name]), np.float32)
    assert (labels.shape, labels.dtype) == ((16, SHAPES[name][0]), np.int64)


@each_dataset
def test_resuming_and_batch_size_change_no_bit(name, folder):
    data = pipeline(name, folder, train_examples=140)
    whole = trained_on(data, 3, 2)
    for size in (1, 7, 200):
        assert same_batch(trained_on(data, 3, 2, batch_size=size), whole)
    for first in (1, 7, 8):
        tail = trained_on(pipeline(name, folder, train_examples=140), 3, 2, first=first)
        for field, array in vars(tail).items():
            assert np.array_equal(array, getattr(whole, field)[16 * first :])
    assert list(data.batches(3, 2, 16, first=9)) == []


@each_dataset
def test_seeds_and_epochs_differ(name, folder):
    data = pipeline(name, folder)
    starts = [trained_on(data, *key, batches=1).images for key in ((0, 0), (0, 1), (1, 0))]
    assert len(set(rows(starts))) == 3


@each_dataset
@pytest.mark.parametrize(
    "limits",
    [{}, {"holdout": True}, {"holdout": True, "test_examples": 9, "validation_examples": 7}],
)
def test_planned_sizes_are_the_real_ones(name, limits, folder):
    extra = {"mnist": {}, "smallnorb": {"test_patches": 3}, "multimnist": {"partners": 2}}[name]
    dataset = DATASETS[name]
    settings = dataset.settings_type(**limits, **extra)
    identity, data = dataset.identify(folder), dataset.pipeline(folder, settings)
    sizes = {key: np.prod(scored(view)[0].shape[:2]) for key, view in data.views.items()}
    assert sizes == settings.view_sizes(identity)
    assert len(list(data.batches(0, 0, 1, first=settings.epoch_size(identity) - 1))) == 1


@each_dataset
def test_a_limited_test_is_a_nested_random_sample(name, folder):
    whole = rows(scored(pipeline(name, folder).views["test"])[0])
    small, large = (
        [
            whole.index(row)
            for row in rows(scored(pipeline(name, folder, test_examples=size).views["test"])[0])
        ]
        for size in (10, 20)
    )
    assert len(small) == 10
    assert set(small) < set(large)
    assert small == sorted(small)
    assert len(set(np.diff(small))) > 1


@pytest.mark.parametrize(("name", "held_out"), [("mnist", 5_000), ("smallnorb", 30)])
def test_a_holdout_only_removes_examples(name, held_out, folder):
    plain, holding = pipeline(name, folder), pipeline(name, folder, holdout=True)
    everything, kept = rows(trained_on(plain).images), rows(trained_on(holding).images)
    assert len(kept) == len(everything) - held_out
    kept_set = set(kept)
    assert [row for row in everything if row in kept_set] == kept
    assert same_view(plain.views["test"], holding.views["test"])


@each_dataset
def test_a_holdout_on_too_little_data_is_refused(name, tmp_path):
    write_idx(tmp_path)
    write_smallnorb(tmp_path, train=5, test=5)
    assert DATASETS[name].identify(tmp_path).train_size_with_holdout == 0
    with pytest.raises(InputError, match="cannot give a holdout, which needs"):
        pipeline(name, tmp_path, holdout=True)


@each_dataset
def test_limits_that_cut_nothing_do_not_act(name):
    dataset = DATASETS[name]
    data, settings = dataset.identify(None), dataset.settings_type
    idle = settings(
        holdout=True,
        train_examples=data.train_size_with_holdout,
        test_examples=data.test_size,
        validation_examples=5_000,
    )
    assert idle.acting(data, 2) == settings(holdout=True)
    assert settings(validation_examples=5).acting(data, 2) == settings()
    limited = settings(holdout=True, train_examples=5, test_examples=5, validation_examples=5)
    assert limited.acting(data, 2) == limited


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("mnist", {"pixel_scale": 0}),
        ("multimnist", {"shift": -1}),
        ("multimnist", {"shift": 17}),
        ("smallnorb", {"test_patches": 1_001}),
    ],
)
def test_impossible_settings_are_refused(name, settings):
    with pytest.raises(ValidationError):
        DATASETS[name].settings_type(**settings)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("mnist", {}, "740f672659193781"),
        ("multimnist", {"partners": 1_000}, "e1df53b0c98f21e7"),
    ],
)
def test_the_fixed_examples_stay_those_of_stored_records(name, settings, expected):
    """Stored predictions are by position, so a change here, or in NumPy, would orphan them."""
    data = pipeline(name, holdout=True, test_examples=2_000, **settings)
    digest = hashlib.sha256()
    for key in sorted(data.views):
        digest.update(b"".join(array.tobytes() for array in data.views[key].chunk(1)))
    assert digest.hexdigest()[:16] == expected


def test_workers_import_nothing_slow():
    code = "import sys, audit.data.registry; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"scipy", b"pooch", b"rich", b"torch", b"tensorflow"} & set(loaded.split())
