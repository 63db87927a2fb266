"""The models and functions, used as plain PyTorch."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from implementations.models import CAPSNET, MNIST, MULTIMNIST
from implementations.pytorch import CapsNet, EfficientCapsNet, lengths, margin_loss
from implementations.pytorch.capsules import squash_exponential, squash_sabour

SQUASHES = pytest.mark.parametrize("squash", [squash_exponential, squash_sabour])
SMALL_CAPSNET = replace(CAPSNET, stem_maps=8, primary_types=2)


@pytest.mark.parametrize("build", [EfficientCapsNet, lambda: CapsNet(SMALL_CAPSNET)])
def test_a_model_learns_with_an_ordinary_optimiser(build):
    model = build()
    images = torch.randn(4, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([3, 1, 4, 5])
    optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(30):
        optimiser.zero_grad()
        model.loss(model(images), labels, images).backward()
        optimiser.step()
    assert torch.equal(lengths(model(images)).argmax(dim=1), labels)


def test_a_model_starts_from_the_seeds_weights():
    np.testing.assert_equal(EfficientCapsNet(seed=3).weights(), MNIST.initial_weights(3))


def test_weights_of_another_network_are_refused():
    with pytest.raises(ValueError, match=r"primary\.kernel has shape"):
        EfficientCapsNet(weights=MULTIMNIST.initial_weights(0))


def test_a_class_named_twice_has_the_target_two():
    scores = torch.tensor([[0.5, 0.3]], dtype=torch.float64)
    expected = 2 * 0.4**2 - 0.5 * 0.4**2 + 0.5 * 0.2**2
    assert margin_loss(scores, torch.tensor([[0, 0]])).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("labels", "decoded"), [([2, 7], [2, 7]), ([7, 2], [7, 2]), ([0, 2], [7, 2]), ([0, 1], [2, 7])]
)
def test_predicted_capsules_go_to_the_objects_of_their_class(labels, decoded):
    model = EfficientCapsNet(replace(MULTIMNIST, decoder_mask="predicted", decoder_widths=()))
    capsules = torch.full((1, 10, 16), 0.01)
    capsules[0, 2], capsules[0, 7] = 0.2, 0.1
    stages = model.loss_stages(capsules, torch.tensor([labels]), torch.zeros(1, 2, 1, 36, 36))
    masked = torch.eye(10)[decoded, :, None] * capsules
    assert torch.equal(stages["reconstructions"][0], model.decode(masked))


@pytest.mark.parametrize(
    ("squash", "length"), [(squash_exponential, 1 - math.exp(-5)), (squash_sabour, 25 / 26)]
)
def test_squash_keeps_the_direction_and_maps_the_length(squash, length):
    assert squash(torch.tensor([3.0, -4.0])).tolist() == pytest.approx(
        [0.6 * length, -0.8 * length]
    )


@SQUASHES
@pytest.mark.parametrize(("value", "length"), [(0, 0), (1e-30, 0), (1e3, 1), (1e20, 1), (3e38, 1)])
def test_squash_is_finite_at_the_extremes(squash, value, length):
    s = torch.full((8,), float(value), requires_grad=True)
    v = squash(s)
    v.sum().backward()
    assert v.norm().item() == pytest.approx(length, abs=1e-6)
    assert s.grad.isfinite().all()


@SQUASHES
def test_squash_has_the_gradient_of_finite_differences(squash):
    s = torch.tensor([[0.1, -0.2], [3.0, -4.0]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(squash, s)


@SQUASHES
def test_squash_does_not_hide_nan(squash):
    assert squash(torch.tensor([1.0, math.nan])).isnan().all()
