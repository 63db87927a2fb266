"""The counts and shapes that the report takes from descriptions, on really built networks."""

import math
from importlib.util import find_spec

import numpy as np
import pytest

from audit.capsnet.analysis.networks import network_facts, shipped_settings
from audit.capsnet.paper import CountClaim, load_paper
from audit.runner.workers.remote_backend import RemoteBackend
from implementations.interface import Batch

pytestmark = pytest.mark.slow

NETWORKS = dict.fromkeys(
    shipped_settings(claim.protocol)[arm].model
    for claim in load_paper().claims.values()
    if isinstance(claim, CountClaim)
    for arm in (claim.arm, claim.text_arm)
    if arm
)


def built(backend, model):
    """The classifier's weights, and each stage's shape."""
    network = backend.build(model, model.initial_weights(0))
    images = np.ones((1, *model.image_shape), np.float32)
    targets = np.stack([images] * model.objects, axis=1)
    stages = network.stages(Batch(images, np.arange(model.objects)[None], targets), False)
    weights = {k: v for k, v in network.state().weights.items() if not k.startswith("decoder")}
    return weights, {name: np.shape(output)[1:] for name, output in stages.items()}


@pytest.mark.parametrize("name", ["torch", "tensorflow"])
def test_counts_shapes_and_operations(name):
    if find_spec(name) is None:
        pytest.skip(f"{name} is not installed")
    assert len(NETWORKS) == 7
    with RemoteBackend(name) as backend:
        for model in NETWORKS:
            weights, shapes = built(backend, model)
            facts = network_facts(model)
            assert facts.parameters == sum(v.size for k, v in weights.items() if "moving" not in k)

            blocks = [shape for stage, shape in shapes.items() if stage.startswith("stem.block")]
            described = [x.output_shape for x in facts.layers if "norm" not in x.name]
            assert described == [*blocks, shapes["primary.capsules"], shapes["capsules"]]

            # An output value takes one multiply-accumulate for each weight that leads to it.
            kernels = [weights[f"stem.conv{n + 1}.kernel"] for n in range(len(blocks))]
            kernels.append(weights["primary.kernel"])
            outputs = [*blocks, shapes["primary.convolution"]]
            products = math.prod(shapes["routing.predictions"]) * shapes["primary.capsules"][-1]
            for kernel, output in zip(kernels, outputs, strict=True):
                products += math.prod(kernel.shape[:-1]) * math.prod(output)
            assert facts.operations == 2 * products
