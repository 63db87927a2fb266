"""The CUDA path. Skipped without a GPU."""

import gc
from dataclasses import asdict

import numpy as np
import pytest
import torch

from implementations.models import NETWORKS
from tests.pytorch.networks import DESCRIPTIONS, RATE, assert_same_future, batch, build, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

CASES = DESCRIPTIONS | {f"full-size {name}": network for name, network in NETWORKS.items()}


@pytest.fixture(params=CASES)
def description(request):
    return CASES[request.param]


def without_graphs(network):
    network._replay = lambda inputs: network._backpropagate(*inputs)
    return network


def test_replayed_steps_are_the_eager_ones_bit_for_bit(description):
    replayed, eager = build(description, device="cuda"), build(description, device="cuda")
    without_graphs(eager)
    for seed, size in enumerate((16, 16, 8, 16, 1, 8)):
        data = batch(description, size, seed)
        assert replayed.train_step(data, RATE) == eager.train_step(data, RATE)
        # These replace the gradients and the mode that the capture saw.
        replayed.gradients(batch(description, seed=9))
        replayed.predict(data.images)
    assert len(replayed._captured) == 3
    np.testing.assert_equal(asdict(replayed.state()), asdict(eager.state()))


def test_a_used_network_continues_from_a_state_bit_for_bit(description):
    original, used = build(description, device="cuda"), build(description, seed=1, device="cuda")
    train(original, description)
    train(used, description)
    used.restore(original.state())
    assert_same_future(original, used, description)


def test_a_network_outlives_those_captured_before_it():
    description = NETWORKS["mnist"]
    earlier, kept = build(description, device="cuda"), build(description, device="cuda")
    eager = without_graphs(build(description, device="cuda"))
    for network in (earlier, kept, eager):
        train(network, description)
    del earlier
    gc.collect()
    torch.cuda.empty_cache()
    assert_same_future(kept, eager, description)


def test_float64_training_is_the_cpus(description):
    gpu, cpu = (build(description, precision="float64", device=name) for name in ("cuda", "cpu"))
    for seed in range(3):
        data = batch(description, seed=seed)
        assert gpu.train_step(data, 5e-4) == pytest.approx(cpu.train_step(data, 5e-4), rel=1e-9)
    expected = cpu.predict(data.images)
    np.testing.assert_allclose(gpu.predict(data.images), expected, rtol=0, atol=1e-9)
