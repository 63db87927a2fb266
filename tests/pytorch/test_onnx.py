import pytest

from implementations.registry import open_backend
from tests.ideas.deployed import Deployed


class TestDeployed(Deployed):
    SOURCE = """
import torch
from torch import nn

class squash(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, s):
        length = torch.linalg.vector_norm(s, dim=-1, keepdim=True)
        return torch.tanh(self.gain * length) * s / (length + 1e-7)

def coupling(predictions):
    return predictions.norm(dim=-1).softmax(dim=1)

def activation(maps):
    return nn.functional.gelu(maps)

class logits(nn.Module):
    def __init__(self):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(1, 4, 5, 3), nn.BatchNorm2d(4), nn.Dropout())
        self.dense = nn.Linear(256, 10)

    def forward(self, x):
        return self.dense(self.maps(x).view(len(x), -1)) / 10

class capsules(nn.Module):
    def __init__(self):
        super().__init__()
        self.maps = nn.Conv2d(1, 40, 28)

    def forward(self, x):
        return self.maps(x).view(-1, 10, 4, 1).squeeze().tanh() / 2

class mixing(logits):
    def forward(self, x):
        return super().forward(x - x.mean(dim=0))
"""

    @pytest.fixture
    def backend(self):
        return open_backend("torch")
