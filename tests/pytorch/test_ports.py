"""`crosscheck --module` on PyTorch ports: it names each planted difference, and nothing else."""

import dataclasses
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from audit.capsnet.port.examination import Request, examine
from audit.checks.crosscheck.cases import all_cases
from audit.errors import InputError
from examples.your_port import Mended, adam, margin_loss, squash
from implementations.models import NETWORKS
from implementations.pytorch import EfficientCapsNet
from tests.capsnet.port.reports import assert_names, examined
from tests.pytorch import ports
from tests.pytorch.ports import STEM, Plain, batch_norm, decoder, started


@pytest.mark.parametrize(
    "make",
    [
        Plain,
        lambda: Plain(decoder=decoder()),
        lambda: Plain().double(),
        lambda: nn.DataParallel(Plain()),
        ports.Broadcast,
        ports.Looped,
        ports.ByClass,
        ports.GroupedVotes,
    ],
)
def test_a_faithful_port_passes_in_any_style(make):
    report = examined(make)
    assert_names(report)
    assert report.reproduced
    assert "the gradients through the routing and both squashes" in report.checked
    decodes = "decoder.layer1.kernel" in report.tensors
    assert decodes == ("the decoder's mask in training" in report.checked)


class Decoding(nn.Module):
    """Our own network, which is held to the authors' numbers, as a port that calls its decoder."""

    def __init__(self, description):
        super().__init__()
        self.network = EfficientCapsNet(description)

    def forward(self, x, labels=None):
        v, description = self.network(x), self.network.description
        if description.decoder == "none":
            return v
        scores = v.norm(dim=-1)
        labels = scores.argmax(1) if labels is None else labels
        mask = self.network._mask(scores, labels[:, None].expand(-1, description.objects))
        return v, self.network.decode(mask[:, 0, :, None] * v)


def is_a_level(case):
    """The authors' three networks, every level on MNIST, and the others' levels of their own."""
    axis = (case.variant or "=").partition("=")[0]
    own = ("", "stem_stride", "first_conv", "activation", "decoder")
    level = case.variant is None or "=" in case.variant
    return case.network != "capsnet" and level and (case.network == "mnist" or axis in own)


@pytest.mark.parametrize("case", [*filter(is_a_level, all_cases())], ids=lambda case: case.name)
def test_each_of_our_switches_is_found(case):
    report = examined(lambda: Decoding(case.description))
    assert (report.network, report.reproduced) == (case.network, True), report.differences
    expected = dict([case.variant.split("=")]) if case.variant else {}
    if "reconstruction" in expected:
        assert any("the model has none" in text for text in report.not_checked)
        expected = {}
    assert report.switches == expected
    assert {difference.switch for difference in report.differences} == set(expected)


def test_several_switches_at_once_are_found():
    changes = {
        "norm_order": "before-activation",
        "routing_scale": "input",
        "squash": "sabour",
        "log_priors": False,
        "stop_gradient": True,
        "activation": "leaky-relu",
        "normalisation": "instance",
        "class_dimension": 12,
        "primary_dimension": 16,
    }
    report = examined(lambda: EfficientCapsNet(dataclasses.replace(NETWORKS["mnist"], **changes)))
    assert report.settings == {f"model.{key}": value for key, value in changes.items()}
    assert report.reproduced


def test_a_decoder_that_is_not_called_has_its_initial_values_checked():
    model = EfficientCapsNet()
    model.decoder.layer2.weight.data *= 2
    report = examined(model)
    assert_names(report, "decoder.layer2.kernel: … initial … 2 times as wide")
    assert any("does not call its decoder" in text for text in report.not_checked)


def sabour(s):
    n = s.norm(dim=-1, keepdim=True)
    return n / (1 + n**2) * s


def convs(**options):
    return nn.ModuleList(started(nn.Conv2d(*c, **options)) for c in STEM)


def norms(make=batch_norm, **options):
    return nn.ModuleList(make(c[1], **options) for c in STEM)


def frozen(*shape):
    return nn.Parameter(torch.zeros(shape), requires_grad=False)


# Each is a function that returns changes to `Plain`, and what must then be said. Faults of
# different stages share a port, since every one must be named in one run.
FAULTS = {
    "defaults": (
        lambda: {"norms": norms(nn.BatchNorm2d), "depthwise": nn.Conv2d(128, 128, 9, groups=128)},
        "stem.block1–4: … ε is 1e-5 … 1e-3",
        "keeps 0.9 … momentum=0.1",
        "as wide: uniform … 0.064",
        "primary.bias: … initial … random",
    ),
    "keras's momentum, softmax's axis, one squash": (
        lambda: {
            "norms": norms(momentum=0.99),
            "couple": lambda a, b: a.softmax(dim=2) + b,
            "last_squash": sabour,
        },
        "keeps 0.01 of",
        "over the lower capsules … over the classes … utils/layers.py:178",
        "capsules: … squash … Sabour's",
    ),
    "gelu, early priors, no scale, no first squash": (
        lambda: {
            "block": lambda x, norm: functional.gelu(norm(x)),
            "first_squash": lambda s: s,
            "agree": lambda u: (u @ u.mT).sum(dim=3),
            "couple": lambda a, b: (a + b).softmax(dim=1),
        },
        "GELU … ReLU",
        "batch norm comes before the activation",
        "primary.capsules: there is no squash",
        "the agreement is not scaled",
        "priors … before the softmax",
    ),
    "unknown at three stages, known between them": (
        lambda: {
            "norms": norms(eps=1e-4),
            "block": lambda x, norm: norm(functional.hardswish(x)),
            "first_squash": lambda s: s / (2 + s.abs()),
            "agree": lambda u: (u @ u.mT).sum(dim=3) / 8**0.5,
            "last_squash": lambda s: s / (2 + s.norm(dim=-1, keepdim=True)),
        },
        "stem.block1–4: … no switch … ReLU and then batch norm … hardswish",
        "ε is 1e-4",
        "primary.capsules: differs in a way",
        "√8 … paper … √16 … `routing_scale`",
        "capsules: differs in a way",
    ),
    "unknown agreement": (
        lambda: {"agree": lambda u: (u @ u.mT).amax(dim=3), "last_squash": sabour},
        "routing.agreement: differs in a way",
        "Sabour's",
    ),
    "unknown coupling": (
        lambda: {"agree": lambda u: (u @ u.mT).sum(3) / 8, "couple": lambda a, b: a.tanh() + b},
        "divided by 8;",
        "routing.coupling: differs in a way",
    ),
    "unknown sum": (
        lambda: {"couple": lambda a, b: a.softmax(dim=1) * (1 + b)},
        "routing.sum: differs in a way",
    ),
    "odd divisor, rescaled images, softmax scores": (
        lambda: {
            "prepare": lambda x: 2 * x - 1,
            "agree": lambda u: (u @ u.mT).sum(dim=3) / 2.5,
            "score": lambda v: v.norm(dim=-1).softmax(dim=1),
        },
        "multiplied by 2 and moved by -1",
        "divided by 2.5;",
        "a softmax of the lengths",
    ),
    "padding, no biases, strided capsules, a mean": (
        lambda: {
            "convs": convs(padding=1, bias=False),
            "depthwise": ports.depthwise(side=13),
            "group": lambda x: x.view(-1, 8, 16).mT,
            "total": lambda weighted: weighted.mean(dim=2),
        },
        "stem.conv1–4: the convolution is padded",
        "stem.conv1–4: the convolution has no bias",
        "channels that lie apart",
        "averaged",
    ),
    "clipped, a squash's axis, the batch's softmax": (
        lambda: {
            "block": lambda x, norm: norm(functional.relu6(x)),
            "first_squash": lambda s: squash(s.mT).mT,
            "couple": lambda a, b: a.softmax(dim=0) + b,
        },
        "for large values: differs",
        "norm … capsules' axis",
        "a softmax over the batch",
    ),
    "weight norm, instance norm, a softmax over nothing": (
        lambda: {
            "depthwise": nn.utils.parametrizations.weight_norm(ports.depthwise()),
            "norms": norms(nn.InstanceNorm2d, affine=True, eps=1e-3),
            "couple": lambda a, b: a[..., None].softmax(dim=-1)[..., 0] + b,
        },
        "original0 (128, 1, 1, 1) … no such",
        "the kernel is transformed",
        "depthwise.weight: … parametrisation (_WeightNorm)",
        "instance norm … batch norm",
        "1 throughout … axis of length 1",
    ),
    "dropout": (
        lambda: {"block": lambda x, norm: functional.dropout(norm(x.relu()), 0.2, norm.training)},
        "stem.block1–4, in training: differs",
        "as by dropout",
    ),
    "no norm, a full primary convolution": (
        lambda: {
            "block": lambda x, norm: x.relu(),
            "depthwise": started(nn.Conv2d(128, 128, 9), nn.init.xavier_uniform_),
        },
        "no normalisation",
        "the code's convolution is depthwise",
    ),
    "untrained": (
        lambda: {
            "w": ports.routing_weights(10, 16, 8, 16).detach(),
            "b": frozen(10, 16),
            "norms": norms(affine=False, track_running_stats=False),
        },
        "routing.weights: frozen, or not registered",
        "routing.log_priors: frozen, or not registered",
        "no learned scale",
        "no learned offset",
        "the batch's statistics in inference",
    ),
    "cut gradients": (
        lambda: {
            "last_squash": lambda s: s * (squash(s) / s).detach(),
            "decoder": decoder(),
            "mask": lambda v, y: v.detach(),
        },
        "some path is cut",
        "decoder sees every capsule",
        "from the reconstruction to the capsules",
    ),
    "decoder": (
        lambda: {"decoder": decoder((256, 512), nn.ELU, nn.Identity)},
        "decoder.layer1–2: … has ELU … ReLU",
        "decoder.layer3: … no activation … sigmoid",
        "256, 512, 784 outputs … 512, 1024, 784",
    ),
    "wide weights, an extra layer": (
        lambda: {
            "w": nn.Parameter(torch.randn(10, 16, 8, 16)),
            "group": nn.Sequential(nn.PReLU(), nn.Flatten(), nn.Unflatten(1, (16, 8))),
        },
        "routing.weights: … initial … 25 times as wide",
        "group.0.weight (1,) … no such trainable",
        "followed by leaky ReLU of slope 0.25",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_one_run_names_every_difference(name):
    changes, *expected = FAULTS[name]
    report = examined(lambda: Plain(**changes()))
    assert_names(report, *expected)


def test_a_convolutional_decoder_is_compared_layer_by_layer(monkeypatch):
    interpolate, leaky = functional.interpolate, functional.leaky_relu
    monkeypatch.setattr(functional, "interpolate", partial(interpolate, align_corners=True))
    monkeypatch.setattr(functional, "leaky_relu", lambda x, *_, **__: leaky(x, 0.3))
    assert_names(
        examined(lambda: Decoding(NETWORKS["smallnorb"]), network="smallnorb"),
        "decoder.layer1–3: … upsampling … aligned corners",
        "decoder.layer2–4: … slope 0.3 … slope 0.2",
    )


def test_a_model_too_large_to_watch_is_refused(monkeypatch):
    monkeypatch.setattr("implementations.port.TRACE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        examine(Request(module=f"{ports.__file__}:Plain"))


def test_optional_labels_leave_the_training_loop_unchecked():
    report = examined(lambda: Plain(decoder=decoder()))
    assert any("passes the labels" in text for text in report.not_checked)


def test_the_example_passes_once_mended():
    assert_names(examined(Mended, margin_loss, adam))


def test_a_switch_at_some_of_its_stages_does_not_reproduce_the_port():
    report = examined(lambda: Plain(last_squash=sabour))
    assert [difference.switch for difference in report.differences] == ["squash"]
    assert (report.reproduced, report.switches) == (False, {})


class TwoPriors(Plain):
    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.ones(10, 16))
        self.couple = lambda a, b: (a * self.gate).softmax(dim=1) + b


def test_an_ambiguous_match_says_what_to_add_and_that_settles_it():
    unsure = examined(TwoPriors)
    assert "add `--role routing.log_priors=b`" in unsure.differences[0].message
    assert any("which of gate, b is routing.log_priors" in text for text in unsure.not_checked)
    report = examined(TwoPriors, roles=[("routing.log_priors", "b")])
    assert_names(report, "gate (10, 16) … no such trainable")
    with pytest.raises(InputError, match="did you mean 'gate'"):
        examined(TwoPriors, roles=[("routing.log_priors", "gates")])


class Total(nn.Module):
    def __init__(self, error=functional.mse_loss, weight=0.392):
        super().__init__()
        self.error, self.weight = error, weight

    def forward(self, images, labels, drawn, capsules):
        one_hot = functional.one_hot(labels, 10)
        return margin_loss(capsules, one_hot) + self.weight * self.error(drawn, images)


def summed_margins(one_hot, lengths):
    present, absent = (0.95 - lengths).relu() ** 2, (lengths - 0.1).relu() ** 2
    return (one_hot * present + (1 - one_hot) * absent).sum()


def summed_squares(drawn, images):
    return (drawn - images).square().flatten(1).sum(dim=1).mean()


def decaying(model):
    optimiser = torch.optim.AdamW(model.convs.parameters(), lr=1e-3)
    return optimiser, torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.98)


TRAINING = [
    (Total, adam, []),
    (Total(summed_squares, 0.0005), None, []),
    (Total(weight=0.0005), None, ["weight 5e-4 … 0.392 … config.json:7"]),
    (Total(functional.l1_loss), None, ["not a squared one"]),
    (nn.CrossEntropyLoss, partial(torch.optim.SGD, lr=5e-4), ["not a margin loss", "it is SGD"]),
    (
        summed_margins,
        decaying,
        [
            *(
                "m⁺ is 0.95",
                "λ is 1;",
                "summed over the batch",
                "ε is 1e-8",
                "weight_decay is 0.01",
            ),
            *("not given w, b", "starts at 1e-3", "× 0.98 an epoch", "no floor"),
        ],
    ),
]


@pytest.mark.parametrize(("loss", "optimiser", "expected"), TRAINING)
def test_the_loss_and_the_optimiser(loss, optimiser, expected):
    assert_names(examined(Plain, loss, optimiser), *expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def make(): return 3", "returned int"),
        ("def make(size): pass", "needs size"),
        ("def make(): return nn.Linear(5, 5)", r"RuntimeError: .*\n.* images of 28×28×1 \(mnist\)"),
        ("def make(): return nn.Conv2d(1, 2, 3)", r"returned \(3, 2, 26, 26\); it must return"),
        ("def make(): return nn.Linear(5, 5).half()", "needs float32"),
        (
            "class make(nn.Module):\n    def forward(self, x):\n        return x.lenght()",
            r"port.py, line 4: AttributeError",
        ),
    ],
)
def test_a_model_that_cannot_be_checked_is_refused_with_the_cause(tmp_path, source, message):
    (tmp_path / "port.py").write_text(f"from torch import nn\n{source}\n")
    with pytest.raises(InputError, match=message):
        examine(Request(module=f"{tmp_path}/port.py:make"))
