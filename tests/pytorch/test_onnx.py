import pytest

from implementations.registry import open_backend
from implementations.user_code import UserCodeError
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

def branching(s):
    return s / 2 if s.max() > 1 else s

class mixing(logits):
    def forward(self, x):
        return super().forward(x - x.mean(dim=0))
"""

    @pytest.fixture
    def backend(self):
        return open_backend("torch")

    def test_code_that_cannot_be_traced_is_named_by_its_line(self, backend):
        model = self.trial('model.squash = "Idea.py:branching"').model
        network = backend.build_with_user_code(model, 0)
        line = self.SOURCE.splitlines().index("def branching(s):") + 2
        with (
            pytest.raises(UserCodeError, match=f"Idea.py, line {line}: .*data-dependent"),
            model.squash.explained(),
        ):
            network.to_onnx(256)
