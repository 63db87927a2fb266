"""The reordered decoder, against the plain one that defines it."""

from dataclasses import replace

import numpy as np
import pytest

from audit.checks.crosscheck import kernels
from audit.checks.crosscheck.cases import Case
from audit.checks.crosscheck.inputs import varied_weights
from implementations.interface import State
from implementations.models import SMALLNORB
from implementations.tensorflow import reordered_decoder
from implementations.user_code import UserCode
from tests.tensorflow.small import (
    SMALL,
    SMALL_CAPSNET,
    assert_same_state,
    backend,
    random_batch,
    train,
)

NARROW = replace(
    SMALLNORB, **{f"conv{n}": replace(c, maps=16) for n, c in enumerate(SMALLNORB.stem, start=1)}
)
WEIGHTS = varied_weights(NARROW)


def reordered(description=NARROW, weights=WEIGHTS):
    return backend().build_compiled(description, weights, cache=None)


@pytest.fixture(scope="module")
def networks():
    stock = (backend().build(NARROW, WEIGHTS, precision) for precision in ("float32", "float64"))
    return kernels.Networks(reordered(), *stock)


def failures(networks, sizes):
    scenarios = [kernels.Scenario(f"{n} images", WEIGHTS, n, adam=True) for n in sizes]
    checks = kernels.check_scenarios(Case("smallnorb", None, "noise", NARROW), networks, scenarios)
    assert len(checks) == 4
    return {check.name for check in checks if not check.passed}


def test_it_is_as_near_float64_as_stock_with_empty_or_uneven_parts(networks):
    assert networks.compiled.kernels == "reordered decoder 1"
    assert failures(networks, sizes=(1, reordered_decoder.PARTS + 1)) == set()


def test_a_fault_at_the_border_is_found(networks, monkeypatch):
    exact = reordered_decoder.doubling_matrix

    def padded_with_zeros(side):
        matrix = exact(side)
        matrix[-1, -1] = 0.75
        return matrix

    monkeypatch.setattr(reordered_decoder, "doubling_matrix", padded_with_zeros)
    monkeypatch.setattr(reordered_decoder, "PARTS", 1)
    monkeypatch.setattr(kernels, "_DRAWS", 2)
    assert "gradients" in failures(networks._replace(compiled=reordered()), sizes=(2,))


def test_a_state_passes_through_the_stock_network_and_continues_bit_for_bit(networks):
    fast, stock, _ = networks
    fast.restore(State(WEIGHTS))
    train(fast, NARROW, (3, 2))
    saved = fast.state()
    stock.restore(saved)
    assert_same_state(stock.state(), saved)

    resumed = reordered()
    resumed.restore(stock.state())
    losses = train(fast, NARROW, (3, 2))
    assert train(resumed, NARROW, (3, 2)) == losses
    assert_same_state(resumed.state(), fast.state())
    assert train(stock, NARROW, (3,)) == pytest.approx(losses[:1], rel=1e-5)


def test_capsnet_draws_two_colour_objects_as_stock_does():
    description = replace(
        SMALL_CAPSNET, image_side=48, image_channels=3, objects=2, decoder="convolutional"
    )
    weights, batch = varied_weights(description), random_batch(description, 2)
    fast, stock = (
        network.stages(batch, training=False)["reconstructions"]
        for network in (reordered(description, weights), backend().build(description, weights))
    )
    assert np.ptp(stock) > 1e-2
    np.testing.assert_allclose(fast, stock, atol=1e-6, rtol=0)


def test_other_decoders_a_users_code_and_a_gpu_are_left_to_stock(monkeypatch):
    assert reordered(SMALL, {}) is None
    assert reordered(replace(NARROW, decoder="none")) is None
    assert reordered(replace(NARROW, squash=UserCode("idea.py", "squash", ""))) is None
    monkeypatch.setitem(backend()._device, "device", "cuda")
    assert reordered() is None
