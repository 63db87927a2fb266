"""A third party's backend: the PyTorch one, with whichever fault a file names at each build."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from implementations import pytorch
from implementations.pytorch import capsules, optimiser
from implementations.pytorch.efficient_capsnet import SelfAttentionRouting

PATCHES = {
    "softmax-axis": (
        SelfAttentionRouting,
        "coupling",
        lambda routing, u_hat: routing.agreement(u_hat).softmax(dim=2),
    ),
    "no-primary-squash": (
        capsules.Squash,
        "forward",
        lambda squash, s: s if s.shape[-1] == 8 else squash.function(s),
    ),
    "adam-epsilon": (optimiser, "EPSILON", 1e-8),
}


def open_backend(device, threads):
    return FaultyBackend(pytorch.open_backend(device, threads))


class FaultyBackend:
    def __init__(self, backend):
        self._backend = backend
        self._patches = ExitStack()

    def environment(self):
        return self._backend.environment()

    def build(self, description, weights, precision="float32"):
        fault = Path(os.environ["PLANTED_FAULT_FILE"]).read_text()
        self._patches.close()
        if fault in PATCHES:
            self._patches.enter_context(patch.object(*PATCHES[fault]))
        if fault == "unsupported" or (fault, precision) == ("no-float64", "float64"):
            raise NotImplementedError("not ported yet")
        if fault == "sqrt8":
            description = replace(description, routing_scale="input")
        if fault == "stopped-gradient":
            description = replace(description, stop_gradient=True)
        network = self._backend.build(description, weights, precision)
        for module in network.model.modules():
            if fault == "norm-epsilon" and hasattr(module, "eps"):
                module.eps = 1e-5
            if fault == "momentum" and hasattr(module, "momentum"):
                module.momentum = 0.1
        return FaultyNetwork(network, fault, precision)


class FaultyNetwork:
    def __init__(self, network, fault, precision):
        self._network, self._fault, self._fast = network, fault, precision == "float32"
        self._first_prediction = None

    def __getattr__(self, name):
        return getattr(self._network, name)

    def stages(self, batch, training):
        stages = self._network.stages(batch, training)
        match self._fault:
            case "nan":
                stages["routing.coupling"].flat[-1] = np.nan
            case "missing-stage":
                del stages["primary.capsules"]
            case "channels-first":
                stages["stem.block2"] = np.moveaxis(stages["stem.block2"], -1, 1)
            case "exception":
                raise RuntimeError("out of cheese")
            case "crash":
                os._exit(3)
        return stages

    def train_step(self, batch, learning_rate):
        if self._fast and self._fault == "fast-rate":
            learning_rate *= 1.5
        return self._network.train_step(batch, learning_rate)

    def predict(self, images):
        if self._fault == "stale-predict" and self._first_prediction is not None:
            return self._first_prediction[: len(images)]
        self._first_prediction = self._network.predict(images)
        if self._fault == "coarse-predict":
            return self._first_prediction.round(3)
        return self._first_prediction
