import numpy as np
import pytest
from scipy.stats import chisquare

from audit.capsnet.data.multimnist import (
    MultiMnistSettings,
    Pairs,
    Pool,
    ScoredPairs,
    draw_pairs,
    training_pairs,
)
from audit.data.mnist.formats import Split
from audit.data.mnist.source import load_digits
from audit.data.registry import DATASETS
from audit.errors import InputError
from tests.data.collect import pipeline, same_batch, same_view, trained_on
from tests.data.synthetic import IDX_NAMES, idx_bytes, write_idx

LABELS = np.random.default_rng(0).integers(10, size=60)
EVERYONE = np.arange(60)
IDENTITY = DATASETS["multimnist"].identify(None)


def small(**settings):
    return pipeline("multimnist", train_examples=1_000, test_examples=20, **settings)


def test_sizes():
    assert (IDENTITY.train_size, IDENTITY.train_size_with_holdout) == (600_000, 550_000)
    sizes = MultiMnistSettings(holdout=True).view_sizes(IDENTITY)
    assert sizes == {"test": 10_000, "validation": 5_000, "shift-6": 0, "shift-4": 10_000}
    assert not MultiMnistSettings(partners=999).whole_test(IDENTITY)
    assert not MultiMnistSettings(partners=1_000, test_examples=10).whole_test(IDENTITY)
    assert MultiMnistSettings(partners=1_000).whole_test(IDENTITY)


@pytest.mark.parametrize("shift", [0, 4, 6])
def test_digits_move_by_every_distance_in_range_and_lose_what_leaves(shift):
    draws = np.random.default_rng(0).random((200, 2, 2))
    full = Split(np.full((1, 28, 28), 255, np.uint8), np.zeros(1, np.int64))
    batch = draw_pairs(full, Pairs(np.zeros((200, 2), np.int64), draws), shift)
    expected = {(max(0, 4 + move), min(35, 31 + move)) for move in range(-shift, shift + 1)}
    for axis in (1, 2):
        lines = batch.targets.reshape(400, 36, 36).any(axis=axis)
        assert {tuple(np.flatnonzero(line)[[0, -1]]) for line in lines} == expected


def test_an_image_is_the_clipped_sum_of_its_labelled_digits(tmp_path):
    write_idx(tmp_path)
    batch = trained_on(pipeline("multimnist", tmp_path, shift=0))
    assert batch.targets.sum(axis=1).max() == 2
    assert np.array_equal(batch.images, batch.targets.sum(axis=1).clip(max=1))
    bright_row = batch.targets[:, :, :, 18, 0].argmax(axis=-1)
    assert np.array_equal(bright_row, 8 + 2 * batch.labels)


def test_training_pairs_are_different_digits_drawn_evenly_from_the_pool():
    members = EVERYONE[::3]
    digits = training_pairs(Pool(LABELS, members), 38_000, False, 0, 0).digits
    pairs, counts = np.unique(digits, axis=0, return_counts=True)
    assert pairs.tolist() == [[one, other] for one in members for other in members if one != other]
    assert chisquare(counts).pvalue > 0.001


def test_different_classes_redraws_only_the_clashing_partners():
    code, other = small(), small(pairs="different-classes")
    before, after = trained_on(code), trained_on(other)
    clash = before.labels[:, 0] == before.labels[:, 1]
    assert 0.07 < clash.mean() < 0.13
    assert (after.labels[:, 0] != after.labels[:, 1]).all()
    assert np.array_equal(before.images[~clash], after.images[~clash])
    assert np.array_equal(before.targets[:, 0], after.targets[:, 0])
    assert all(same_view(view, other.views[name]) for name, view in code.views.items())


def test_a_holdout_replaces_only_the_held_out_digits(tmp_path):
    before, after = trained_on(small()), trained_on(small(holdout=True))
    assert 0.89 < (before.targets == after.targets).all(axis=(2, 3, 4)).mean() < 0.94

    write_idx(tmp_path, train=5_010)
    source = load_digits(tmp_path)
    kept = np.delete(source.train.images, source.held_out, axis=0)
    targets = trained_on(pipeline("multimnist", tmp_path, holdout=True, shift=0)).targets
    seen = np.rint(255 * targets[:, :, 4:32, 4:32]).reshape(-1, 28, 28)
    assert np.array_equal(np.unique(seen, axis=0), np.unique(kept, axis=0))


def test_shift_changes_the_places_but_not_the_digits_or_the_extra_views():
    code, paper = small(), small(shift=4)
    assert np.array_equal(trained_on(code).labels, trained_on(paper).labels)
    assert not np.array_equal(trained_on(code).images, trained_on(paper).images)
    assert code.views["test"] is code.views["shift-6"]
    assert paper.views["test"] is paper.views["shift-4"]
    assert not same_view(code.views["test"], paper.views["test"])
    assert all(same_view(code.views[name], paper.views[name]) for name in ("shift-6", "shift-4"))


def test_partners_changes_only_the_extra_views():
    code, more = small(), small(partners=3)
    assert same_batch(trained_on(code), trained_on(more))
    assert same_view(code.views["test"], more.views["test"])
    assert more.views["shift-6"].examples == more.views["shift-4"].examples == 60


def test_scored_pairs_hold_one_shift_and_distinct_partners_of_other_classes():
    partners = 60 - np.bincount(LABELS).max()
    pairs = ScoredPairs(Pool(LABELS, EVERYONE), EVERYONE, partners, "test")
    whole = pairs.take(np.arange(len(pairs)))
    digits, moves = whole.digits.reshape(60, partners, 2), whole.moves.reshape(60, partners, 2, 2)
    for digit in EVERYONE:
        assert set(digits[digit, :, 0]) == {digit}
        assert len(set(digits[digit, :, 1])) == partners
        assert LABELS[digit] not in LABELS[digits[digit, :, 1]]
        assert len(np.unique(moves[digit, :, 0], axis=0)) == 1
        assert len(np.unique(moves[digit, :, 1], axis=0)) == partners
    middle = np.arange(77, 201)
    assert np.array_equal(pairs.take(middle).digits, whole.digits[middle])
    assert np.array_equal(pairs.take(middle).moves, whole.moves[middle])


def test_any_chunk_of_the_ten_million_can_be_read_alone():
    view = pipeline("multimnist", partners=1_000).views["shift-4"]
    assert (view.examples, view.chunks) == (10_000_000, 10_000)
    images, labels = view.chunk(9_999)
    assert images.shape == (1_000, 1, 36, 36, 1)
    assert set(labels[:, 0]) == {6}
    assert set(labels[:, 1]) == set(range(10)) - {6}


def test_too_few_partners_are_refused(tmp_path):
    write_idx(tmp_path)
    with pytest.raises(InputError, match=r"28 partner.* test digit.* only 27"):
        pipeline("multimnist", tmp_path, partners=28)
    (tmp_path / IDX_NAMES["y_train"]).write_bytes(idx_bytes(np.zeros(60, np.uint8)))
    with pytest.raises(InputError, match=r"training digit.* only 0"):
        pipeline("multimnist", tmp_path)
