"""Small networks, and batches for them."""

from functools import cache

import numpy as np

from implementations.interface import Batch
from implementations.models import CapsNetDescription, Convolution, EfficientCapsNetDescription
from implementations.registry import open_backend

SMALL = EfficientCapsNetDescription(
    image_side=14,
    classes=4,
    conv1=Convolution(4, 3, 1),
    conv2=Convolution(6, 3, 1),
    conv3=Convolution(6, 3, 1),
    conv4=Convolution(16, 3, 2),
    decoder_widths=(12,),
)
SMALL_CAPSNET = CapsNetDescription(
    image_side=14, classes=4, stem_maps=6, stem_kernel=3, primary_types=2, decoder_widths=(12,)
)
RATE = 1e-2


@cache
def backend():
    return open_backend("tensorflow", "cpu", 1)


def build(description=SMALL, precision="float32", seed=0):
    return backend().build(description, description.initial_weights(seed), precision)


def random_batch(description=SMALL, size=6, seed=0):
    random = np.random.default_rng(seed)
    targets = random.random((size, description.objects, *description.image_shape), np.float32)
    labels = random.integers(description.classes, size=(size, description.objects))
    return Batch(targets.mean(axis=1), labels, targets)


def train(network, description=SMALL, sizes=(6, 6, 3)):
    return [
        network.train_step(random_batch(description, size, seed), RATE / (1 + seed))
        for seed, size in enumerate(sizes)
    ]


def assert_same_state(first, second):
    assert first.step == second.step
    for part in ("weights", "first_moments", "second_moments"):
        np.testing.assert_equal(dict(getattr(first, part)), dict(getattr(second, part)))
