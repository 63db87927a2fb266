"""Single layers and functions."""

from dataclasses import replace

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose

from implementations.tensorflow.decoders import decoder_masks
from implementations.tensorflow.layers import BatchNormalisation
from implementations.tensorflow.squash import SQUASHES
from tests.tensorflow.small import SMALL


def test_squashes_follow_their_equations_and_stay_finite():
    lengths_at_five = {"exponential": 1 - np.exp(-5), "sabour": 25 / 26}
    direction = np.array([0.6, -0.8])
    for name, squash in SQUASHES.items():
        for dtype in (np.float32, np.float64):
            limits = np.finfo(dtype)
            norms = np.array([0, limits.tiny, 1e-21, 5, 1e25, limits.max])
            s = tf.constant(np.outer(norms, direction), dtype)
            with tf.GradientTape() as tape:
                tape.watch(s)
                v = squash(s)
            expected = np.outer([0, 0, 0, lengths_at_five[name], 1, 1], direction)
            assert_allclose(v, expected, atol=1e-6, err_msg=f"{name} in {dtype}")
            assert np.isfinite(tape.gradient(v, s)).all(), (name, dtype)
            assert np.isnan(squash(tf.constant([np.nan, 1], dtype))).all()


def test_moving_variance_follows_the_unbiased_variance():
    for values, unbiased in (([1.0, 5.0], 8), ([3.0], 0)):
        norm = BatchNormalisation(dtype="float64")
        norm(np.reshape(values, (-1, 1, 1, 1)), training=True)
        assert_allclose(norm.moving_mean.numpy(), 0.01 * 3, 1e-14)
        assert_allclose(norm.moving_variance.numpy(), 0.99 + 0.01 * unbiased, 1e-14)


def test_float32_batch_norm_stays_accurate_on_a_blank_background():
    maps = np.full((64, 24, 24, 32), 0.1)
    maps[:, 10:14] = np.random.default_rng(0).random((64, 4, 24, 32))
    expected = (maps - maps.mean((0, 1, 2))) / np.sqrt(maps.var((0, 1, 2)) + 1e-3)
    assert_allclose(BatchNormalisation()(maps, training=True), expected, rtol=0, atol=5e-5)


def test_predicted_mask_pairs_capsules_with_their_own_objects():
    description = replace(SMALL, objects=2, decoder_mask="predicted")
    labels = tf.constant([[2, 0], [0, 2], [1, 2], [1, 3], [2, 2], [0, 0]])
    lengths = tf.constant([[0.7, 0.1, 0.9, 0.2]] * 6)
    chosen = np.argmax(decoder_masks(description, lengths, labels), axis=-1)
    assert chosen.tolist() == [[2, 0], [0, 2], [0, 2], [2, 0], [2, 0], [2, 0]]
