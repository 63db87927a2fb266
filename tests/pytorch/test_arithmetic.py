"""A record names its kernels by a `VERSION`, and replays exactly only under the same name.

If a digest here changes, so has the arithmetic: give those kernels a new version, and add its row.
The stem has the whole network's version, since it is the same code.
"""

import hashlib
import platform

import numpy as np
import pytest
import torch

from audit.data.cache import cache_directory
from implementations.interface import Batch
from implementations.models import MNIST, MULTIMNIST
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels import library
from implementations.pytorch.kernels.compiled_decoder import CompiledDecoder, upsampled
from implementations.pytorch.kernels.compiled_network import CompiledTorchNetwork
from implementations.randomness import random_stream
from implementations.registry import open_backend

NETWORK = {"a0b9fe50": "db50dec19fc3a62c"}
DECODER = {"1": "c7b584f54654755f"}


@pytest.fixture
def kernels(monkeypatch):
    """For one instruction set and compiler, which decide the products that are fused."""
    if platform.machine() != "x86_64" or not torch.cpu.get_capabilities().get("avx2"):
        pytest.skip("the digests are for AVX2")
    open_backend("torch")
    monkeypatch.setattr(library, "_FLAGS", (*library._FLAGS[:-1], "-march=haswell"))
    monkeypatch.setattr(library, "_loaded", {})
    built = library.load_library(cache_directory() / "kernels")
    if built.build != "8 lanes, GCC 12.2":
        pytest.skip("the digests are for GCC 12.2")
    return built


def noise(*shape):
    return random_stream(0, "arithmetic").random(shape, np.float32) - np.float32(0.5)


def digest(arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def trained(kernels):
    for model in (MNIST, MULTIMNIST):
        weights = {
            p.name: noise(*p.shape) / 8 + ("variance" in p.name or "gamma" in p.name)
            for p in model.parameters()
        }
        network = CompiledTorchNetwork(EfficientCapsNet(model, weights=weights), kernels)
        images, labels = noise(5, *model.image_shape), np.arange(5 * model.objects).reshape(5, -1)
        for _ in range(3):
            network.train_step(
                Batch(images, labels, images[:, None].repeat(model.objects, 1)), 0.01
            )
        yield network.predict(images)
        yield from (values for _, values in sorted(network.state().weights.items()))


def test_the_networks_version_names_its_arithmetic(kernels):
    assert digest(trained(kernels)) == NETWORK[CompiledTorchNetwork.VERSION]


def test_the_decoders_version_names_its_arithmetic(kernels):
    shapes = ((2, 14, 14, 16), (32, 16, 3, 3), (32,))
    given = [torch.from_numpy(noise(*shape)).requires_grad_() for shape in shapes]
    y = upsampled(kernels.functions, *given)
    y.backward(y.detach())
    found = (tensor.detach().numpy() for tensor in (y, *(each.grad for each in given)))
    assert digest(found) == DECODER[CompiledDecoder.VERSION]
