"""Faithful PyTorch ports in several styles. `Plain` takes a fault at every stage."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

from examples.your_port import he_normal, squash

STEM = ((1, 32, 5, 1), (32, 64, 3, 1), (64, 64, 3, 1), (64, 128, 3, 2))


def started(layer, initialise=None):
    if initialise:
        initialise(layer.weight)
    else:
        he_normal(layer.weight, layer.weight[0].numel())
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def batch_norm(maps, **options):
    return nn.BatchNorm2d(maps, **{"eps": 1e-3, "momentum": 0.01, **options})


def stem():
    blocks = ((started(nn.Conv2d(*c)), nn.ReLU(inplace=True), batch_norm(c[1])) for c in STEM)
    return nn.Sequential(*(nn.Sequential(*block) for block in blocks))


def depthwise(maps=128, side=9):
    return started(nn.Conv2d(maps, maps, side, groups=maps), nn.init.xavier_uniform_)


def routing_weights(*shape):
    return nn.Parameter(he_normal(torch.empty(shape), 1280))


def decoder(widths=(512, 1024), hidden=nn.ReLU, last=nn.Sigmoid):
    return nn.Sequential(
        started(nn.Linear(160, widths[0])),
        hidden(),
        started(nn.Linear(*widths)),
        hidden(),
        started(nn.Linear(widths[1], 784), nn.init.xavier_normal_),
        last(),
    )


def route(u_hat, priors):
    """Predictions (batch, class, capsule, dimension) and priors (class, capsule)."""
    c = (torch.einsum("bjie,bjke->bji", u_hat, u_hat) / 4).softmax(dim=1) + priors
    return squash((c[..., None] * u_hat).sum(dim=2))


class Plain(nn.Module):
    """Flat, with functional activations."""

    def __init__(self, **changes):
        super().__init__()
        self.convs = nn.ModuleList(started(nn.Conv2d(*c)) for c in STEM)
        self.norms = nn.ModuleList(batch_norm(c[1]) for c in STEM)
        self.depthwise = depthwise()
        self.w, self.b = routing_weights(10, 16, 8, 16), nn.Parameter(torch.zeros(10, 16))
        self.decoder = None
        self.prepare = lambda x: x
        self.block = lambda x, norm: norm(functional.relu(x))
        self.group = lambda x: x.view(-1, 16, 8)
        self.first_squash = self.last_squash = squash
        self.agree = lambda u_hat: (u_hat @ u_hat.mT).sum(dim=3) / 4
        self.couple = lambda a, b: a.softmax(dim=1) + b
        self.total = lambda weighted: weighted.sum(dim=2)
        self.score = lambda v: v.norm(dim=-1)
        self.mask = lambda v, y: v * (longest(v) if y is None else y)[..., None]
        for name, change in changes.items():
            delattr(self, name)
            setattr(self, name, change)

    def forward(self, x, y=None, verbose=False):
        x = self.prepare(x)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = self.block(conv(x), norm)
        u = self.first_squash(self.group(self.depthwise(x)))
        u_hat = torch.einsum("bid,jide->bjie", u, self.w)
        c = self.couple(self.agree(u_hat), self.b)
        v = self.last_squash(self.total(c[..., None] * u_hat))
        if self.decoder is None:
            return self.score(v)
        return self.decoder(self.mask(v, y).flatten(1)).view(-1, 1, 28, 28), self.score(v), v


def longest(v):
    return functional.one_hot(v.norm(dim=-1).argmax(dim=1), 10)


class Broadcast(nn.Module):
    """Transposed matrices with unit axes, capsules before classes, and couplings returned."""

    def __init__(self):
        super().__init__()
        self.prior = nn.Parameter(torch.zeros(1, 16, 10, 1, 1))
        self.transform = routing_weights(1, 16, 10, 16, 8)
        self.features = nn.Sequential(stem(), depthwise(), nn.Flatten(), nn.Unflatten(1, (16, 8)))

    def forward(self, x):
        u = squash(self.features(x))
        u_hat = self.transform.repeat(len(x), 1, 1, 1, 1) @ torch.stack([u] * 10, 2)[..., None]
        c = ((u_hat * u_hat.sum(1, keepdim=True)).sum(3, keepdim=True) * 0.25).softmax(2)
        v = squash(((c + self.prior) * u_hat).sum(1, keepdim=True).mT).mT
        return c[..., 0, 0].mT, u, v


class Looped(nn.Module):
    """A linear layer for each capsule, written into one tensor; whole-number labels required."""

    def __init__(self):
        super().__init__()
        self.decoder, self.stem, self.depthwise = decoder(), stem(), depthwise()
        self.register_buffer("eye", torch.eye(10))
        self.votes = nn.ModuleList(nn.Linear(8, 160, bias=False) for _ in range(16))
        for vote in self.votes:
            he_normal(vote.weight, 1280)
        self.b = nn.Parameter(torch.zeros(160))

    def forward(self, x, target):
        u = squash(self.depthwise(self.stem(x)).reshape(-1, 16, 8))
        u_hat = x.new_zeros(len(x), 10, 16, 16)
        for i, vote in enumerate(self.votes):
            u_hat[:, :, i] = vote(u[:, i]).view(-1, 10, 16)
        v = route(u_hat, self.b.view(10, 16))
        drawn = self.decoder((v * self.eye[target][..., None]).flatten(1))
        return {"scores": (v**2).sum(-1).sqrt(), "drawn": drawn}


class ByClass(nn.Module):
    """Weights for each class apart, a depthwise einsum, and a decoder for training only."""

    def __init__(self):
        super().__init__()
        self.stem, self.decoder = stem(), decoder()
        self.kernel = nn.Parameter(depthwise().weight.detach()[:, 0].clone())
        self.bias = nn.Parameter(torch.zeros(16, 8))
        self.w = nn.ParameterList(routing_weights(16, 16, 8) for _ in range(10))
        self.b = nn.Parameter(torch.zeros(16, 10))

    def forward(self, x, labels=None):
        s = torch.einsum("bchw,chw->bc", self.stem(x), self.kernel).view(-1, 16, 8) + self.bias
        u = squash(s)
        v = route(torch.stack([torch.einsum("bid,ied->bie", u, w) for w in self.w], 1), self.b.T)
        if not self.training:
            return v
        return v, self.decoder((v * functional.one_hot(labels, 10)[..., None]).flatten(1))


class WrittenOutNorm(nn.Module):
    def __init__(self, maps):
        super().__init__()
        self.register_buffer("v", torch.ones(1, maps, 1, 1))
        self.register_buffer("m", torch.zeros(1, maps, 1, 1))
        self.shift = nn.Parameter(torch.zeros(maps, 1, 1))
        self.gain = nn.Parameter(torch.ones(maps, 1, 1))

    def forward(self, x):
        mean, variance = self.m, self.v
        if self.training:
            variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
            self.m = 0.99 * self.m + 0.01 * mean.detach()
            self.v = 0.99 * self.v + 0.01 * x.var((0, 2, 3), keepdim=True).detach()
        return self.gain * (x - mean) / (variance + 1e-3).sqrt() + self.shift


@dataclass
class Result:
    capsules: torch.Tensor
    predicted: torch.Tensor


class GroupedVotes(nn.Module):
    """Predictions by a grouped convolution, a norm of its own, and a dataclass for a result."""

    def __init__(self):
        super().__init__()
        blocks = ((started(nn.Conv2d(*c)), nn.ReLU(), WrittenOutNorm(c[1])) for c in STEM)
        self.layers = nn.Sequential(*(layer for block in blocks for layer in block), depthwise())
        self.votes = nn.Conv2d(128, 2560, 1, groups=16, bias=False)
        he_normal(self.votes.weight, 1280)
        self.b = nn.Parameter(torch.zeros(10, 16))
        self.register_buffer("root", torch.tensor(math.sqrt(16)))

    def forward(self, x):
        u = squash(self.layers(x).view(-1, 16, 8)).view(-1, 128, 1, 1)
        v = route(self.votes(u).view(-1, 16, 10, 16).transpose(1, 2), self.b)
        return Result(v, v.norm(dim=2).argmax(1))
