from dataclasses import dataclass, replace

import pytest

from implementations.kept_code import UserCode
from implementations.models import MNIST, EfficientCapsNetDescription
from implementations.pytorch import open_backend
from tests.ideas.on_a_backend import Promises


@pytest.fixture(scope="module")
def backend():
    return open_backend()


class TestPyTorch(Promises):
    SOURCE = """import os, torch
from torch import nn
def raises(s):
    return s * (1 / 0)
def sabour(s):
    n = s.norm(dim=-1, keepdim=True)
    return n**2 / (1 + n**2) * s / (n + 1e-7)
def uniform(u): return torch.full(u.shape[:3], 0.1)
def leaky_relu(x): return nn.functional.leaky_relu(x, 0.3)
def drops_axis(s): return s.sum(-1)
def forgets(*_): pass
def nan(s): return (-1 - s**2).log()
def nan_gradient(s): return s + (0 * s).sqrt()
def unrepeatable(s): return s + int.from_bytes(os.urandom(3)) / 2**24

class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor(0.5))
    def forward(self, x): return torch.tanh(self.scale * x)

torch.manual_seed(0)
def linear(): return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
def ours():
    from implementations.pytorch import EfficientCapsNet
    from implementations.models import Convolution, EfficientCapsNetDescription as Description
    small = {f"conv{n}": Convolution(8, 3, 2 if n < 3 else 1) for n in (1, 2, 3, 4)}
    return EfficientCapsNet(Description(**small, decoder_widths=()))
def nine_classes(): return nn.Sequential(nn.Flatten(), nn.Linear(784, 9))
def with_softmax(): return nn.Sequential(linear(), nn.Softmax(1))
def with_dropout():
    norm = nn.BatchNorm1d(784, momentum=None)
    return nn.Sequential(nn.Flatten(), norm, nn.Dropout(), nn.LazyLinear(10))

class capsules(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.unused = nn.Conv2d(1, 2, 9), nn.Linear(2, 2)
        self.dense = self.tied = nn.Linear(800, 30)
    def forward(self, x):
        return self.dense(self.conv(x).view(len(x), -1)).view(-1, 10, 3), None
"""


@dataclass(frozen=True, kw_only=True)
class Subclass(EfficientCapsNetDescription):
    pass


def test_the_compiled_kernels_serve_no_users_code_and_no_subclass(backend, tmp_path):
    code = UserCode("idea.py", "f", "def f(x): return x")
    parts = ("squash", "coupling", "activation")
    for description in (Subclass(), *(replace(MNIST, **{part: code}) for part in parts)):
        assert backend.build_compiled(description, MNIST.initial_weights(0), tmp_path) is None
