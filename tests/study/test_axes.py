"""The shipped protocols: each level changes its own settings, and trials are shared."""

import pytest

from audit.study.loading import load_protocol, shipped_protocols
from audit.study.plateau import plateau_rate
from audit.study.resolution import Stop, arm_settings, resolve_study
from audit.study.settings import Training
from implementations.parameters import trainable_count

COMMON = {
    "holdout": {"data.holdout": True},
    "other-backend": {},
    "routing_scale=sqrt8": {"model.routing_scale": "input"},
    "lr_floor=none": {"training.lr_floor": 0},
    "plateau=on": {"data.holdout": True, "training.plateau": True},
    "selection=best-validation": {"data.holdout": True, "analysis.selection": "best-validation"},
    "ensemble=test": {"analysis.ensemble": "test"},
    "ensemble=all": {"analysis.ensemble": "all"},
    "ensemble=validation": {"data.holdout": True, "analysis.ensemble": "validation"},
    "decoder_mask=none": {"model.decoder_mask": "none"},
    "decoder_mask=predicted": {"model.decoder_mask": "predicted"},
    "stop_gradient=on": {"model.stop_gradient": True},
    "norm_order=before-activation": {"model.norm_order": "before-activation"},
}
PAPER = {
    "model.routing_scale": "input",
    "model.conv4.stride": 1,
    "training.lr_floor": 0,
    "data.holdout": True,
    "analysis.selection": "best-validation",
}
WHOLE_MAP = {"model.primary_kernel": "whole-map"}
SHIFT_4 = {"data.shift": 4, "analysis.view": "shift-4"}
PATCHES = {"data.test_patches": 40, "analysis.view": "patches", "analysis.ensemble": "test"}


def with_named_arms(reported, paper, others):
    holdout = reported | COMMON["holdout"]
    named = {"reported": reported, "reported-holdout": holdout, "paper": reported | PAPER | paper}
    return COMMON | named | others


MNIST_REPORTED = {"training.epochs": 100, "training.lr_decay": 0.98}
NORB_REPORTED = {"training.epochs": 200, "training.lr_decay": 0.99}
NORB_CONFLICTS = {
    "first_conv=5x5": {"model.conv1.kernel": 5, "model.conv1.stride": 1},
    "stem_stride=1": {"model.conv4.stride": 1},
    "activation=relu": {"model.activation": "relu"},
    "decoder=dense": {"model.decoder": "dense"},
    "standardisation=per-image": {"data.standardisation": "per-image"},
}
CHANGES = {
    "mnist-discrepancies": with_named_arms(
        MNIST_REPORTED,
        {"data.augmentation": "byerly"},
        {
            "reported-uniform": MNIST_REPORTED | {"model.coupling": "uniform"},
            "paper-no-holdout": MNIST_REPORTED
            | {key: PAPER[key] for key in PAPER if key.startswith(("model", "training"))}
            | {"data.augmentation": "byerly"},
            "epochs=100": {"training.epochs": 100},
            "lr_decay=0.98": {"training.lr_decay": 0.98},
            "selection=last": {"analysis.selection": "last"},
            "stem_stride=1": {"model.conv4.stride": 1},
            "augmentation=byerly": {"data.augmentation": "byerly"},
            "augmentation=none": {"data.augmentation": "none"},
            "pixel_scale=255": {"data.pixel_scale": 255},
        },
    ),
    "smallnorb-discrepancies": with_named_arms(
        NORB_REPORTED,
        {key: value for change in NORB_CONFLICTS.values() for key, value in change.items()},
        {
            **NORB_CONFLICTS,
            "reported-patches": NORB_REPORTED | PATCHES,
            "reported-holdout-patches": NORB_REPORTED | PATCHES | COMMON["holdout"],
            "epochs=200": {"training.epochs": 200},
            "lr_decay=0.99": {"training.lr_decay": 0.99},
            "selection=last": {"analysis.selection": "last"},
            "standardisation=training-split": {"data.standardisation": "training-split"},
            "augmentation=crop": {"data.augmentation": "crop"},
            "shuffle=every-epoch": {"data.shuffle": "every-epoch"},
            "test_patches=40": PATCHES,
        },
    ),
    "multimnist-discrepancies": with_named_arms(
        {"training.epochs": 100, "training.batch_size": 64},
        {"model.conv3.stride": 1, "data.pairs": "different-classes", **WHOLE_MAP, **SHIFT_4},
        {
            "epochs=100": {"training.epochs": 100},
            "selection=best-test": {"analysis.selection": "best-test"},
            "stem_stride=1": {"model.conv3.stride": 1, "model.conv4.stride": 1, **WHOLE_MAP},
            "stem_stride=2-whole-map": WHOLE_MAP,
            "pairs=different-classes": {"data.pairs": "different-classes"},
            "shift=4": SHIFT_4,
            "batch_size=64": {"training.batch_size": 64},
            "metric=both-digits": {"analysis.metric": "all-objects"},
        },
    ),
    "mnist-ablations": {
        "coupling=uniform": {"model.coupling": "uniform"},
        "log_priors=off": {"model.log_priors": False},
        "reconstruction=off": {"model.decoder": "none"},
        "squash=sabour": {"model.squash": "sabour"},
    },
}


def flat(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def study(budget, protocol="mnist-discrepancies", **options):
    return resolve_study(load_protocol(protocol), budget, **options)


@pytest.mark.parametrize("protocol", CHANGES)
def test_each_arm_changes_what_it_should_and_nothing_else(protocol):
    arms = {n: set(flat(s.model_dump())) for n, s in arm_settings(load_protocol(protocol)).items()}
    code = arms.pop("code")
    assert {name: dict(values - code) for name, values in arms.items()} == CHANGES[protocol]


@pytest.mark.parametrize(
    ("dataset", "arm", "count"),
    [
        ("mnist", "stem_stride=1", 192_928),
        ("smallnorb", "first_conv=5x5", 188_144),
        ("smallnorb", "stem_stride=1", 172_272),
        ("smallnorb", "paper", 326_768),
        ("multimnist", "stem_stride=1", 237_984),
    ],
)
def test_parameter_counts_of_the_text(dataset, arm, count):
    model = arm_settings(load_protocol(f"{dataset}-discrepancies"))[arm].model
    assert trainable_count(model.classifier_layers()) == count


@pytest.mark.parametrize("protocol", shipped_protocols())
def test_every_protocol_has_three_budgets_and_only_paper_can_decide_a_claim(protocol):
    for budget in ("quick", "standard", "paper"):
        resolved = study(budget, protocol)
        assert resolved.shipped
        decisive = {arm.whole_schedule and arm.whole_test for arm in resolved.arms.values()}
        assert decisive == {budget == "paper"}


@pytest.mark.parametrize("dataset", ["mnist", "smallnorb", "multimnist"])
def test_every_discrepancy_is_varied_and_cited(dataset):
    protocol = load_protocol(f"{dataset}-discrepancies").protocol
    axes = {name: axis for name, axis in protocol.axes.items() if axis.kind != "ablation"}
    assert set(protocol.vary) == set(axes)
    for name, axis in axes.items():
        assert axis.paper_says, name
        assert axis.where or name == "ensemble"
        assert axis.section or axis.kind == "unstated", name
        assert all(level.description for level in axis.levels.values()), name


@pytest.mark.parametrize(("budget", "count"), [("quick", 13), ("standard", 13), ("paper", 21)])
def test_arms_that_train_alike_share_a_trial(budget, count):
    assert len({arm.trial.id for arm in study(budget).arms.values()}) == count


def test_an_axis_that_cannot_act_yet_says_when_it_will():
    arms = study("standard").arms
    waiting = {
        name: arm.first_acts_at_epoch for name, arm in arms.items() if arm.first_acts_at_epoch
    }
    assert waiting == {
        "reported": 2,
        "lr_decay=0.98": 2,
        "plateau=on": 6,
        "lr_floor=none": 77,
        "epochs=100": 101,
    }
    for name, epoch in waiting.items():
        for stop, same in ((epoch - 1, True), (epoch, False)):
            later = study("standard", stop=Stop(epochs=stop)).arms
            assert (later[name].trial.id == later[later[name].baseline].trial.id) == same, name
    assert (
        study("standard", "smallnorb-discrepancies").arms["shuffle=every-epoch"].first_acts_at_epoch
        == 2
    )


def test_evaluation_points():
    assert study("quick").arms["holdout"].trial.evaluation_steps == (75, 150, 225, 300)
    short = study("standard", stop=Stop(steps=500)).arms
    assert short["code"].trial.evaluation_steps == (500,)
    assert short["holdout"].trial.evaluation_steps == tuple(range(310, 501, 10))
    assert study("quick", stop=Stop(steps=2)).arms["holdout"].trial.evaluation_steps == (1, 2)
    # 55,000 digits are 3,437 batches and a short one.
    epochs = study("paper", stop=Stop(steps=7000)).arms["holdout"].trial
    assert epochs.evaluation_steps == (3438, 6876, 7000)


def test_a_short_trial_is_the_beginning_of_the_real_schedule():
    whole = study("paper").arms["code"].trial.rates
    assert whole == pytest.approx([max(5e-4 * 0.97**epoch, 5e-5) for epoch in range(150)], rel=1e-9)
    assert study("paper", stop=Stop(epochs=3)).arms["code"].trial.rates == whole[:3]
    assert Training(lr_floor=0).rate(149) < 6e-6


def test_the_plateau_rule():
    assert plateau_rate(1e-3, [0.9] * 4) == 1e-3
    assert plateau_rate(1e-3, [0.9] * 5) == pytest.approx(9e-4)
    assert plateau_rate(1e-3, [0.9] * 9) == pytest.approx(8.1e-4)
    assert plateau_rate(1e-3, [0.9, 0.90005, 0.9, 0.9, 0.90009]) == pytest.approx(9e-4)
    assert plateau_rate(1e-3, [0.9, 0.9, 0.9, 0.9, 0.9002, 0.9]) == 1e-3
    assert plateau_rate(5e-5, [0.9] * 500) == 1e-5
    assert plateau_rate(5e-6, [0.9] * 500) == 5e-6
