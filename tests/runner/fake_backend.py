"""A quick NumPy stand-in at the real seam: a linear classifier with momentum.

The description's `reconstruction_weight` selects a misbehaviour, so that a protocol can give one
arm a fault. FAKE_STEP_SECONDS slows it down, so that there is time to interrupt it.

FAKE_GPUS lists the GPUs that it can use, and FAKE_BUSY_GPU one on which every step fails. With
FAKE_EXCLUSIVE, only the process that holds a lock on that file can build a network. FAKE_OLD_GPU is
one beside which no GPU can be used. With FAKE_MANY_STEPS it has compiled networks that take many
steps at once, named after their process.
"""

import fcntl
import os
import time
from functools import cache

import numpy as np

from implementations.interface import Batch, DeviceError, State
from implementations.unusable_gpu import UnusableGpuError

NAN, RAISES, DIES, NAN_SCORES, LATE_NAN, POISONS, UNWRITTEN = 1, 2, 3, 4, 5, 6, 7
FAULT_STEP, LATE_FAULT_STEP = 5, 25


class FakeNetwork:
    poisoned = False

    def __init__(self, description, weights):
        self.description = description
        self.pause = float(os.environ.get("FAKE_STEP_SECONDS", 0))
        self.restore(State(weights))

    def _scores(self, images):
        return images.reshape(len(images), -1) @ self.kernel

    def train_step(self, batch, learning_rate):
        time.sleep(self.pause)
        fault = self.description.reconstruction_weight if self.step == FAULT_STEP else None
        if fault == RAISES:
            print("the last thing that the backend logged", flush=True)
            raise RuntimeError("a planted fault")
        FakeNetwork.poisoned |= fault == POISONS
        if FakeNetwork.poisoned:
            raise RuntimeError("device-side assert triggered")
        if os.environ.get("CUDA_VISIBLE_DEVICES", "") == os.environ.get("FAKE_BUSY_GPU"):
            raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")
        if fault == DIES:
            os._exit(9)
        wanted = np.eye(self.description.classes, dtype="f4")[batch.labels].sum(axis=1)
        gap = self._scores(batch.images) - wanted
        pixels = batch.images.reshape(len(gap), -1)
        self.momentum = 0.5 * self.momentum + pixels.T @ gap / np.square(pixels).sum()
        self.kernel = self.kernel - 400 * learning_rate * self.momentum
        self.step += 1
        late = self.description.reconstruction_weight == LATE_NAN and self.step > LATE_FAULT_STEP
        if late:
            self.kernel = self.kernel * np.nan
        return float("nan") if fault == NAN or late else float(np.square(gap).mean())

    def predict(self, images):
        if FakeNetwork.poisoned:
            raise RuntimeError("device-side assert triggered")
        time.sleep(self.pause)
        scores = np.clip(self._scores(images), 0, 1)[..., None]
        return scores * np.nan if self.description.reconstruction_weight == NAN_SCORES else scores

    def state(self):
        return State({"kernel": self.kernel}, self.step, {"kernel": self.momentum})

    def restore(self, state):
        shape = (int(np.prod(self.description.image_shape)), self.description.classes)
        if (kernel := state.weights.get("kernel")) is None:
            kernel = np.resize(state.weights["stem.conv1.kernel"], shape) / 100
        self.kernel, self.step = kernel, state.step
        self.momentum = state.first_moments.get("kernel", np.zeros(shape, "f4"))


@cache
def claim(path):
    fcntl.flock(os.open(path, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)


class FakeBackend:
    def __init__(self, gpu):
        self.gpu = gpu

    def build(self, description, weights, precision="float32"):
        if description.reconstruction_weight == UNWRITTEN:
            raise NotImplementedError
        if path := os.environ.get("FAKE_EXCLUSIVE"):
            claim(path)
        return FakeNetwork(description, weights)

    def environment(self):
        version, device = os.environ.get("FAKE_VERSION", "1"), os.environ.get("FAKE_DEVICE", "cpu")
        on_gpu = {"device": "cuda", "gpu": f"Fake {self.gpu}"} if self.gpu else {}
        return {"fake": version, "device": device, "threads": "1"} | on_gpu


class ManyStepsNetwork(FakeNetwork):
    @property
    def kernels(self):
        return f"process {os.getpid()}"

    def train_steps(self, batches, learning_rate):
        steps = map(Batch, batches.images, batches.labels, batches.targets)
        return [self.train_step(batch, learning_rate) for batch in steps]


class SharingBackend(FakeBackend):
    shares_gpu = True

    def build_compiled(self, description, weights, cache):
        return ManyStepsNetwork(description, weights)


def open_backend(device, threads):
    usable = os.environ.get("FAKE_GPUS", "").split()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(usable)).split(",")
    gpu = next((gpu for gpu in visible if gpu in usable), None)
    if (old := os.environ.get("FAKE_OLD_GPU")) in visible:
        raise UnusableGpuError(f"{old} is too old")
    if device == "cuda" and not gpu:
        raise DeviceError("the fake framework finds no CUDA device")
    return (SharingBackend if os.environ.get("FAKE_MANY_STEPS") else FakeBackend)(gpu)
