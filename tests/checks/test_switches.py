"""Every level of every model axis changes what it should, and leaves the rest alone."""

from functools import cache

import numpy as np
import pytest

from audit.checks.crosscheck.cases import all_cases, level_descriptions
from audit.checks.crosscheck.inputs import examples, take, varied_weights
from audit.study.loading import load_protocol, shipped_protocols
from implementations.registry import BUILT_IN
from tests.checks.networks import narrowed

pytestmark = pytest.mark.slow

# By level, or else by axis. None for a switch that acts on the gradients alone.
FIRST_CHANGED = {
    "activation": "stem.block1",
    "first_conv": "stem.block1",
    "norm_order": "stem.block1",
    "multimnist/stem_stride=1": "stem.block3",
    "stem_stride": "stem.block4",
    "multimnist/stem_stride=2-whole-map": "primary.convolution",
    "squash": "primary.capsules",
    "routing_scale": "routing.agreement",
    "coupling": "routing.agreement",
    "routing_iterations": "routing.coupling",
    "log_priors": "capsules",
    "decoder": "reconstructions",
    "decoder_mask": "reconstructions",
    "reconstruction": "reconstructions",
    "stop_gradient": None,
}

CASES = {case.description: case for case in all_cases()}
AUTHORS = {case.network: case for case in CASES.values() if case.variant is None}
LEVELS = {
    f"{CASES[description].network}/{label}": CASES[description]
    for protocol in shipped_protocols()
    for label, description in level_descriptions(load_protocol(protocol))
}


@cache
def observe(backend, case):
    description, batch = narrowed(case.description), take(examples(case), range(2))
    network = backend.build(description, varied_weights(description), "float64")
    return network.stages(batch, True), network.gradients(batch)


def changed(before, after):
    """A tensor that is gone, or has another shape, has changed."""

    def differs(old, new):
        return new is None or old.shape != new.shape or abs(old - new).max() > 1e-9 * abs(old).max()

    assert all(np.isfinite(tensor).all() for tensor in after.values())
    return [name for name, tensor in before.items() if differs(tensor, after.get(name))]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("backend", BUILT_IN)
def test_a_level_changes_its_stage_and_what_follows(worker, backend, level):
    case, axis = LEVELS[level], level.split("/")[1].split("=")[0]
    stages, gradients = observe(worker(backend), AUTHORS[case.network])
    new_stages, new_gradients = observe(worker(backend), case)

    first, order = FIRST_CHANGED[level if level in FIRST_CHANGED else axis], list(stages)
    expected_stages = order[order.index(first) :] if first else []
    expected_gradients = list(gradients)
    if first == "reconstructions":
        expected_stages.remove("margin_loss")
    if first is None:
        after_the_scores = ("decoder.", "routing.log_priors")
        expected_gradients = [name for name in gradients if not name.startswith(after_the_scores)]
    assert changed(stages, new_stages) == expected_stages
    assert changed(gradients, new_gradients) == expected_gradients


@pytest.mark.parametrize("network", AUTHORS)
def test_the_inputs_let_the_decoder_mask_and_the_routing_matter(worker, network):
    case = AUTHORS[network]
    batch = take(examples(case), range(3))
    built = worker("torch").build(case.description, varied_weights(case.description), "float32")
    stages = built.stages(batch, True)
    assert (stages["lengths"].argmax(axis=1)[:, None] != batch.labels).all(axis=1).any()
    assert stages["routing.coupling"].max() > 1.5 / case.description.classes
