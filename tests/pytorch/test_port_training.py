"""`crosscheck --module` on what changes a PyTorch port's training, and no output."""

import itertools

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from examples.your_port import adam
from implementations.user_code import UserCodeError
from tests.capsnet.port.reports import assert_leaves, assert_names, examined
from tests.pytorch.ports import Plain, decoder


def clipped(model):
    model.w.register_hook(lambda gradient: gradient.clamp(-100, 100))


def clipped_in_the_decoder(model):
    model.decoder = decoder()
    model.decoder[2].weight.register_hook(lambda gradient: gradient.clamp(-100, 100))


def damped(model):
    def block(x, norm):
        y = norm(x.relu())
        return 0.8 * y + 0.2 * y.detach() if norm is model.norms[2] else y

    model.block = block


def bounded(model):
    parametrize.register_parametrization(model, "b", nn.Hardtanh(-50, 50))


def projected(model):
    def project(module, _):
        if module.training:
            module.w.data.clamp_(-5, 5)

    model.register_forward_pre_hook(project)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (clipped, "w: the gradient is clipped"),
        (clipped_in_the_decoder, "decoder.2.weight: the gradient is clipped"),
        (damped, "stem: … gradient is not"),
        (bounded, "b: … parametrisation (Hardtanh)"),
        (projected, "w: … rewrites"),
    ],
)
def test_what_is_seen_to_change_training_fails(change, expected):
    model = Plain()
    change(model)
    report = examined(model)
    assert_names(report, expected)
    assert report.differences[0].part == "training"


class Trainer(Plain):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(10, 16))
        self.depthwise.register_full_backward_hook(lambda *_: None)
        self.norms[0].weight.register_post_accumulate_grad_hook(lambda _: None)

    def forward(self, x):
        if self.training:
            self.average.lerp_(self.b.detach(), 0.1)
        return super().forward(x)

    def training_step(self, batch):
        raise NotImplementedError


def test_what_only_the_training_loop_would_show_is_listed():
    def hooked(model):
        model.b.register_hook(lambda gradient: 2 * gradient)
        optimiser, scheduler = adam(model.parameters())
        optimiser.register_step_post_hook(lambda *_: None)
        return optimiser, scheduler

    report, plain = examined(Trainer, optimiser=hooked), examined(Plain, optimiser=adam)
    assert_names(report)
    assert_leaves(report, "b, norms.0.weight, depthwise", "training_step", "average", "'s step")
    assert len(report.not_checked) == len(plain.not_checked) + 4


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda model: model.w.requires_grad_(False), "routing.weights: frozen"),
        (lambda model: model.w.data.mul_(3), "times as wide"),
        (lambda model: setattr(model.norms[0], "momentum", 0.5), "momentum"),
    ],
    ids=["frozen", "refilled", "reconfigured"],
)
def test_what_the_optimisers_maker_does_to_the_model_fails(change, expected):
    def make(model):
        change(model)
        return adam([p for p in model.parameters() if p.requires_grad])

    assert_names(examined(Plain, optimiser=make), expected)


def test_a_tensor_that_a_scheduler_freezes_fails():
    def make(model):
        class Freezer:
            def step(self):
                model.b.requires_grad_(False)

        return *adam(model.parameters()), Freezer()

    assert_names(examined(Plain, optimiser=make), "it is not given b;")


class Clock:
    def __init__(self):
        self.ticks = {"training": 0}


class Counting(Plain):
    steps = shared = 0

    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.clock, self.counter = Clock(), itertools.count()

    def forward(self, x):
        if self.training:
            self.tick(self)
        return super().forward(x)


@pytest.mark.parametrize(
    ("tick", "name"),
    [
        (lambda model: setattr(model, "steps", model.steps + 1), "steps"),
        (lambda model: setattr(Counting, "shared", model.shared + 1), "shared"),
        (lambda model: setattr(model.depthwise, "_begun", True), "depthwise._begun"),
        (lambda model: model.count.add_(1), "count"),
        (lambda model: model.clock.ticks.update(training=next(model.counter)), "clock, counter"),
    ],
)
def test_any_state_that_a_training_call_changes_is_listed(tick, name):
    model = Counting()
    model.tick = tick
    assert f"what a call in training keeps in {name}" in examined(model).not_checked


def test_a_group_with_a_schedule_of_its_own_fails():
    def two_groups(parameters):
        groups = [{"params": parameters[1:]}, {"params": parameters[:1]}]
        optimiser = torch.optim.Adam(groups, lr=5e-4, eps=1e-7)
        factors = [lambda epoch: max(0.97**epoch, 0.1), lambda epoch: 1]
        return optimiser, torch.optim.lr_scheduler.LambdaLR(optimiser, factors)

    assert_names(examined(Plain, optimiser=two_groups), "a group's lr is 0.0005")


def test_averaged_weights_beside_the_optimiser_are_refused():
    def averaging(model):
        return adam(model.parameters())[0], torch.optim.swa_utils.AveragedModel(model)

    with pytest.raises(UserCodeError, match="AveragedModel, not a scheduler"):
        examined(Plain, optimiser=averaging)
