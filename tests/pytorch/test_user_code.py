from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from implementations.interface import Batch
from implementations.models import MNIST, EfficientCapsNetDescription
from implementations.pytorch import open_backend, pretrained
from implementations.user_code import UserCode, UserCodeError
from tests.ideas.on_a_backend import Promises


@pytest.fixture(scope="module")
def backend():
    return open_backend()


class TestPyTorch(Promises):
    pretrained = staticmethod(pretrained)

    def capsules(self, model, images):
        return model(torch.tensor(images).movedim(-1, 1)).numpy(force=True)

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

def normalised(**options):
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(784, **options), nn.Linear(784, 10))
def without_statistics(): return normalised(track_running_stats=False)
def needs_two(s): return s / s.std(0).mean()
class squeezed(nn.Linear):
    def __init__(self): super().__init__(784, 10)
    def forward(self, x): return super().forward(x.flatten(1).squeeze())

class capsules(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.unused = nn.Conv2d(1, 2, 9), nn.Linear(2, 2)
        self.dense = self.tied = nn.Linear(800, 30)
    def forward(self, x):
        return self.dense(self.conv(x).view(len(x), -1)).view(-1, 10, 3), None
"""

    def test_a_lone_example_is_normalised_by_the_running_statistics(self, backend):
        trial = self.trial('network = "Idea.py:normalised"')
        network, batch = backend.build_with_user_code(trial.model, 0), self.batch(trial)
        lone = Batch(batch.images[:1], batch.labels[:1], batch.targets[:1])
        network.train_step(batch, 0.01)
        before = network.state().weights
        expected = -np.log(network.scores(lone.images)[0, lone.labels[0, 0]])
        assert network.train_step(lone, 0.01) == pytest.approx(expected, rel=1e-4)
        after = network.state().weights
        np.testing.assert_equal(after["user.1.running_var"], before["user.1.running_var"])
        assert not np.array_equal(after["user.1.weight"], before["user.1.weight"])
        network.train_step(batch, 0.01)
        assert network.state().weights["user.1.num_batches_tracked"] == 2

    def test_a_bare_squeeze_trains_and_scores_a_lone_example(self, backend):
        trial = self.trial('network = "Idea.py:squeezed"', train=33, test=33)
        assert self.advance(backend, trial).record.status == "finished"

    @pytest.mark.parametrize(
        ("lines", "message"),
        [
            (['network = "Idea.py:without_statistics"'], "data.train_examples = 32"),
            (['network = "Idea.py:normalised"', "training.batch_size = 1"], "more than 1 value"),
        ],
    )
    def test_a_batch_norm_with_no_statistics_to_use_is_refused(self, backend, lines, message):
        with pytest.raises(UserCodeError, match=message):
            self.advance(backend, self.trial(*lines, train=33), preflight=True)

    def test_a_checkpoint_is_read_from_the_copy(self, backend):
        torch.save({"weight": torch.zeros(10, 784), "bias": torch.ones(10)}, self.folder / "w.pt")
        (self.folder / "Idea.py").write_text(
            "import torch, pathlib\ndef f():\n    net = torch.nn.Linear(784, 10)\n"
            "    saved = torch.load(pathlib.Path(__file__).with_name('w.pt'), mmap=True)\n"
            "    net.load_state_dict(saved)"
            "\n    return torch.nn.Sequential(torch.nn.Flatten(), net)"
        )
        trial = self.trial('network = "Idea.py:f"')
        (self.folder / "w.pt").unlink()
        weights = backend.build_with_user_code(trial.model, 0).state().weights
        assert weights["user.1.bias"].tolist() == [1] * 10


@dataclass(frozen=True, kw_only=True)
class Subclass(EfficientCapsNetDescription):
    pass


def test_the_compiled_kernels_serve_no_users_code_and_no_subclass(backend, tmp_path):
    code = UserCode("idea.py", "f", "def f(x): return x")
    parts = ("squash", "coupling", "activation")
    for description in (Subclass(), *(replace(MNIST, **{part: code}) for part in parts)):
        assert backend.build_compiled(description, MNIST.initial_weights(0), tmp_path) is None
