"""Small networks and batches for the checks."""

from dataclasses import asdict, replace

import numpy as np

from implementations.interface import Batch
from implementations.models import CAPSNET, MNIST, MULTIMNIST, SMALLNORB, Convolution
from implementations.registry import open_backend

RATE = 1e-2


def narrow(description, **changes):
    convs = {f"conv{n}": replace(c, maps=8 * n) for n, c in enumerate(description.stem, start=1)}
    return replace(description, **convs | {"decoder_widths": (24,)} | changes)


SMALL = narrow(MNIST)
SMALL_CAPSNET = replace(CAPSNET, stem_maps=8, primary_types=2, decoder_widths=(24,))
DESCRIPTIONS = {
    "mnist": SMALL,
    "multimnist": narrow(MULTIMNIST, decoder_mask="predicted"),
    "smallnorb": narrow(SMALLNORB, decoder="dense"),
    "norm-first": narrow(MNIST, norm_order="before-activation", activation="leaky-relu"),
    "bare": narrow(MNIST, coupling="uniform", log_priors=False, decoder="none"),
    "one-pixel-map": narrow(MNIST, conv4=Convolution(8, 20, 1), decoder_widths=(1,)),
    "capsnet": SMALL_CAPSNET,
    "no-routing": replace(SMALL_CAPSNET, routing_iterations=0, decoder_mask="none"),
}


def build(description, seed=0, precision="float32", device="cpu"):
    weights = description.initial_weights(seed)
    return open_backend("torch", device).build(description, weights, precision)


def batch(description, size=4, seed=0):
    random = np.random.default_rng(seed)
    targets = random.random((size, description.objects, *description.image_shape))
    labels = random.integers(description.classes, size=(size, description.objects))
    return Batch(targets.mean(axis=1), labels, targets)


def train(network, description):
    """The last batch has one image, as an epoch's last may."""
    return [network.train_step(batch(description, size, size), RATE) for size in (4, 3, 1)]


def assert_same_future(first, second, description):
    assert train(first, description) == train(second, description)
    np.testing.assert_equal(asdict(first.state()), asdict(second.state()))
