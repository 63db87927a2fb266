import re
from dataclasses import replace

import pytest

from audit.capsnet.weights.reading import load_weights
from audit.capsnet.weights.switches import parse_switches, switch
from audit.errors import InputError
from tests.capsnet.files import SMALL_CAPSNET, SMALL_MNIST, SMALL_MULTIMNIST, write_saved


@pytest.fixture
def switched(tmp_path):
    def run(model, *texts, dataset="mnist", **data):
        weights = load_weights(write_saved(tmp_path / "w.npz", model, dataset, **data))
        return switch(weights, parse_switches(texts))

    return run


def test_levels_change_their_own_settings_only(switched):
    settings, acted = switched(SMALL_MNIST, "Coupling = Uniform", "log_priors=off", pixel_scale=255)
    assert settings.model == replace(SMALL_MNIST, coupling="uniform", log_priors=False)
    assert settings.data["pixel_scale"] == 255
    assert acted == {"coupling": "uniform", "log_priors": "off"}


def test_the_codes_level_undoes_the_one_that_was_trained(switched):
    settings, acted = switched(replace(SMALL_MNIST, coupling="uniform"), "coupling=attention")
    assert (settings.model, acted) == (SMALL_MNIST, {"coupling": "attention"})


def test_a_level_that_is_already_in_force_is_no_switch(switched):
    assert switched(SMALL_MNIST, "coupling=attention")[1] == {}


def test_a_protocols_own_axis_can_be_switched(switched):
    settings, _ = switched(SMALL_CAPSNET, "routing_iterations=1")
    assert settings.model == replace(SMALL_CAPSNET, routing_iterations=1)


def test_weights_are_quoted_on_the_shift_that_they_were_trained_with(switched):
    def view(*texts, **data):
        return switched(SMALL_MULTIMNIST, *texts, dataset="multimnist", **data)[0].analysis.view

    assert (view(), view("shift=4")) == ("shift-6", "shift-4")
    assert (view(shift=4), view("shift=6", shift=4)) == ("shift-4", "shift-6")


@pytest.mark.parametrize(
    ("model", "texts", "message"),
    [
        (SMALL_MNIST, ["coupling"], "expected AXIS=LEVEL"),
        (SMALL_MNIST, ["coupling=uniform", "coupling=attention"], "both uniform and attention"),
        (SMALL_MNIST, ["cupling=uniform"], "did you mean 'coupling'"),
        (SMALL_MNIST, ["coupling=unifrom"], "did you mean 'uniform'"),
        (SMALL_MNIST, ["lr_decay=0.98"], "acts in training"),
        (SMALL_MNIST, ["augmentation=none"], "acts in training"),
        (SMALL_MNIST, ["stem_stride=1"], "primary.kernel is (9, 9, 1, 128), but"),
        (replace(SMALL_MNIST, log_priors=False), ["log_priors=on"], "which the weights lack"),
        (SMALL_MNIST, ["routing_iterations=1"], "efficient-capsnet has no such axis"),
        (SMALL_CAPSNET, ["coupling=uniform"], "capsnet has no such axis"),
    ],
)
def test_a_switch_that_cannot_act_is_refused(switched, model, texts, message):
    with pytest.raises(InputError, match=re.escape(message)):
        switched(model, *texts)
