import numpy as np
import pytest

from audit.analysis.noise import sampling_error
from audit.analysis.voting import Voters, example_errors
from audit.stats.resampling import halves, split_half_errors
from tests.report.made_up import outcome


def test_split_half_removes_the_optimism_of_choosing_among_equal_candidates():
    wrong = np.random.default_rng(0).random((150, 20, 2000)) < 0.05
    best = wrong.sum(axis=2).min(axis=1).mean()
    split = np.mean([split_half_errors([np.flatnonzero(c) for c in w], 2000) for w in wrong])
    assert best < 85
    assert split == pytest.approx(100, abs=1.5)


def test_split_half_finds_no_optimism_in_a_clear_winner_or_a_tie():
    winner, loser = list(range(0, 1000, 100)), list(range(400))
    assert split_half_errors([loser, winner], 1000) == 10
    assert split_half_errors([winner, winner], 1000) == 10
    assert split_half_errors([[], []], 1) == 0


def test_every_split_is_even_and_they_differ():
    splits = halves(101)
    assert set(splits.sum(axis=0)) == {50}
    assert np.unique(splits, axis=1).shape == splits.shape


def test_two_objects_get_half_credit_or_none():
    scores = np.array([[0.9, 0.8, 0.1, 0], [0.9, 0.1, 0.8, 0], [0, 0.1, 0.8, 0.9]])
    labels = np.array([[1, 0]] * 3)
    assert example_errors(scores, labels, "per-object").tolist() == [0, 0.5, 1]
    assert example_errors(scores, labels, "all-objects").tolist() == [0, 1, 1]


@pytest.mark.parametrize("objects", [1, 2])
def test_a_pool_scores_as_a_plain_average_over_all_examples(objects):
    stream = np.random.default_rng(0)
    labels = np.argsort(stream.random((400, 5)), axis=1)[:, :objects]
    scores = stream.integers(0, 8, (6, 400, 5)).astype(np.float32)
    for own in scores:
        np.put_along_axis(own, labels, np.take_along_axis(own, labels, 1) + 5, 1)
    pool = Voters(list(scores), labels, "per-object")
    for members in ([0], [1, 4], [2, 2, 5]):
        top = np.argsort(-scores[members].sum(axis=0), axis=1, kind="stable")[:, :objects]
        missed = sum(len(set(truth) - set(guess)) for truth, guess in zip(labels, top, strict=True))
        assert pool.error(np.array(members)) == pytest.approx(100 * missed / labels.size)
    assert pool.split_half_error(6) == pytest.approx(pool.error(np.arange(6)))


def test_choosing_members_on_test_looks_better_than_split_half_says():
    stream = np.random.default_rng(0)
    labels = np.zeros((500, 1), np.int64)
    gaps = []
    for _ in range(8):
        scores = stream.normal([1, 0], 1, (30, 500, 2)).astype(np.float32)
        pool = Voters(list(scores), labels, "per-object")
        best = np.argsort([pool.error(np.array([n])) for n in range(30)])[:2]
        gaps.append(pool.split_half_error(2) - pool.error(best))
    assert np.mean(gaps) > 1


def test_sampling_error():
    assert sampling_error(outcome(range(26), 10_000)) == pytest.approx(0.0509, abs=1e-4)
    expected = 100 * np.std([1, 0.5, 0, 0]) / 2
    assert sampling_error(outcome([0, 0, 1], 4, objects=2)) == pytest.approx(expected)
