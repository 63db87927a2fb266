"""`crosscheck --module` tells another architecture from a port that differs in a few places."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from examples.your_port import squash
from implementations.pytorch import CapsNet
from tests.capsnet.port.reports import (
    assert_another_architecture,
    assert_leaves,
    assert_names,
    examined,
)
from tests.pytorch import ports
from tests.pytorch.ports import Plain, batch_norm, started


def by_agreement(u_hat):
    """Three rounds, on predictions (batch, class, capsule, dimension)."""
    logits = torch.zeros(u_hat.shape[:3])
    for _ in range(3):
        v = squash((logits.softmax(dim=1)[..., None] * u_hat).sum(dim=2))
        logits = logits + (u_hat * v[:, :, None]).sum(dim=3)
    return v


class SideBySide(nn.Module):
    def __init__(self, pieces, sliced=False):
        super().__init__()
        self.pieces, self.sliced = nn.ModuleList(pieces), sliced

    def forward(self, x):
        inputs = x.chunk(len(self.pieces), dim=1) if self.sliced else [x] * len(self.pieces)
        return torch.cat([piece(x) for piece, x in zip(self.pieces, inputs, strict=True)], dim=1)


class Dynamic(nn.Module):
    def __init__(self, features, capsules):
        super().__init__()
        self.features, self.w = nn.Sequential(*features), ports.routing_weights(10, capsules, 8, 16)

    def forward(self, x):
        u = squash(self.features(x).reshape(len(x), -1, 8))
        return by_agreement(torch.einsum("bid,jide->bjie", u, self.w))


def branched():
    pieces = SideBySide(nn.Conv2d(16, 4, 9, 2) for _ in range(8))
    return Dynamic([nn.Conv2d(1, 16, 9), nn.ReLU(), pieces], 144)


OTHERS = {
    "mlp": (
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(784, 32), nn.ReLU(), nn.Linear(32, 10)),
        "no convolutions, no class capsules and 25,450 trainable",
    ),
    "cnn": (
        lambda: nn.Sequential(
            nn.Conv2d(1, 4, 5), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(144, 10)
        ),
        "1 convolution, no class capsules and 1,554 trainable",
    ),
    "only convolutions": (
        lambda: nn.Sequential(nn.Conv2d(1, 4, 5), nn.MaxPool2d(4), nn.Conv2d(4, 10, 6)),
        "2 convolutions, no class capsules",
    ),
    "our features, a dense head": (
        lambda: nn.Sequential(ports.stem(), ports.depthwise(), nn.Flatten(), nn.Linear(128, 10)),
        "5 convolutions, no class capsules",
    ),
    "branched": (branched, "9 convolutions … 8 … side by side … 3 softmaxes"),
    "sabour's": (CapsNet, "2 convolutions, 3 softmaxes"),
}


@pytest.mark.parametrize("name", OTHERS)
def test_another_architecture_is_called_that_and_outlined(name):
    make, facts = OTHERS[name]
    assert_another_architecture(examined(make), facts)


def test_dynamic_routing_alone_is_a_difference_in_the_routing():
    report = examined(lambda: Dynamic([ports.stem(), ports.depthwise()], 16))
    assert_names(report, "no log priors", "3 softmaxes", "routing.agreement: differs")


class Shortcut(nn.Module):
    def __init__(self):
        super().__init__()
        self.side, self.main = nn.Conv2d(64, 64, 1), started(nn.Conv2d(64, 64, 3))

    def forward(self, x):
        return self.side(x)[..., 1:-1, 1:-1] + self.main(x)


def test_a_shortcut_is_not_counted_as_a_block():
    model = Plain()
    model.convs[2] = Shortcut()
    extra = "convs.2.side.weight (64, 64, 1, 1), convs.2.side.bias (64,) … no such"
    assert_names(examined(model), extra, "stem.block3: differs")


def test_a_stem_is_compared_before_a_split_primary_convolution():
    pieces = SideBySide(nn.Conv2d(128, 16, 9) for _ in range(8))
    norms = nn.ModuleList(batch_norm(sizes[1], eps=1e-5) for sizes in ports.STEM)
    report = examined(lambda: Plain(depthwise=pieces, norms=norms))
    assert_names(report, "stem.block1–4: batch norm's ε is 1e-5")
    assert_leaves(report, "8 convolutions of one shape")


class Unfolded(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x):
        conv = self.conv
        patches = functional.unfold(x, conv.kernel_size, stride=conv.stride)
        y = conv.weight.flatten(1) @ patches + conv.bias[:, None]
        return y.unflatten(2, (round(y.shape[2] ** 0.5), -1))


def test_the_same_arithmetic_in_a_form_that_cannot_be_followed_is_no_difference():
    split = Plain(depthwise=SideBySide((ports.depthwise(8) for _ in range(16)), sliced=True))
    unfolded = Plain(depthwise=Unfolded(nn.Conv2d(128, 128, 9)))
    unfolded.convs = nn.ModuleList(map(Unfolded, unfolded.convs))
    for model, why in ((split, "16 convolutions of one"), (unfolded, "framework's convolution")):
        report = examined(model)
        assert (report.passed, report.differences) == (False, ())
        assert_leaves(report, why)
