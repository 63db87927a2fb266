"""Training by CUDA graph. All but the first test need a GPU."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import torch

from implementations.interface import Batch, State
from implementations.models import MNIST, NETWORKS
from implementations.pytorch.optimiser import KerasAdam, corrected_rate
from implementations.pytorch.weights import TensorPlace
from implementations.registry import open_backend

RATE = 5e-4

on_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
every_network = pytest.mark.parametrize("description", NETWORKS.values(), ids=NETWORKS)


def test_a_step_at_a_corrected_rate_is_the_usual_step():
    usual, held = (torch.zeros(50, requires_grad=True) for _ in range(2))
    first, second = (KerasAdam({"w": TensorPlace(w, (0,))}) for w in (usual, held))
    for step in range(5):
        # Down to gradients that ε outweighs.
        usual.grad = held.grad = torch.logspace(-9, 0, 50) * (step - 1.5)
        first.step(RATE)
        second.step_at(torch.tensor(corrected_rate(RATE, step + 1)))
        torch.testing.assert_close(held, usual, rtol=0, atol=RATE * 1e-6)


def graphed(description, seed=0):
    backend = open_backend("torch", "cuda")
    return backend.build_compiled(description, description.initial_weights(seed), None)


def stack(description, steps, size=16, seed=0):
    random = np.random.default_rng(seed)
    rows = (steps, size, description.objects)
    targets = random.random((*rows, *description.image_shape), np.float32)
    return Batch(targets.mean(axis=2), random.integers(description.classes, size=rows), targets)


def singly(batches):
    return map(Batch, batches.images, batches.labels, batches.targets)


def assert_same_state(first, second):
    np.testing.assert_equal(asdict(first.state()), asdict(second.state()))


@on_a_gpu
@every_network
def test_many_steps_at_once_are_single_steps_bit_for_bit(description):
    many, single = graphed(description), graphed(description)
    for size in (16, 3, 16):
        batches = stack(description, 4, size)
        losses = [single.train_step(batch, RATE) for batch in singly(batches)]
        assert many.train_steps(batches, RATE) == losses
        # These replace the gradients and the mode that the capture saw.
        single.gradients(next(singly(batches)))
        single.predict(batches.images[0])
    assert_same_state(many, single)


@on_a_gpu
@every_network
def test_a_used_network_continues_from_a_state_bit_for_bit(description):
    original, used = graphed(description), graphed(description, seed=1)
    for network in (original, used):
        network.train_steps(stack(description, 3), RATE)
    used.restore(original.state())
    batches = stack(description, 3, seed=1)
    assert used.train_steps(batches, RATE) == original.train_steps(batches, RATE)
    assert_same_state(used, original)


@on_a_gpu
def test_networks_in_other_threads_change_no_bit():
    def trained(seed):
        network = graphed(MNIST, seed)
        for size in (16, 8, 16):
            network.train_steps(stack(MNIST, 100, size, seed), RATE)
            capsules = network.predict(stack(MNIST, 1, 600).images[0])
        return asdict(network.state()), capsules

    alone = [trained(seed) for seed in range(3)]
    with ThreadPoolExecutor(6) as pool:
        np.testing.assert_equal(list(pool.map(trained, [0, 1, 2] * 4)), alone * 4)


@on_a_gpu
def test_a_label_out_of_range_is_refused_and_harms_nothing():
    network, batches = graphed(MNIST), stack(MNIST, 2)
    with pytest.raises(ValueError, match="labels must be from 0 to 9"):
        network.train_steps(Batch(batches.images, batches.labels + 10, batches.targets), RATE)
    np.testing.assert_equal(asdict(network.state()), asdict(State(MNIST.initial_weights(0))))
