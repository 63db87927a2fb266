"""A user's code beside the compiled parts trains as it does on the stock operations."""

import numpy as np
import pytest

from audit.runner.trial.building import build_with_user_code, with_compiled_parts
from audit.runner.trial.task import Computation
from implementations.pytorch import open_backend
from implementations.user_code import UserCodeError
from tests.ideas.on_a_backend import WithAFile

SERVED = (
    *(f"model.conv{n}.maps = 16" for n in (1, 2, 3)),
    "model.decoder_widths = [16]",
    "model.reconstruction_weight = 5",
)
IDEAS = {
    'model.squash = "Idea.py:Squash"': "stem + head",
    'model.coupling = "Idea.py:coupling"': "stem + head",
    'training.loss = "Idea.py:loss"': "stem + routing + head",
    'training.optimiser = "Idea.py:frozen_at_first"': "stem + routing + head",
    'training.optimiser = "Idea.py:with_hooks"': "stem + routing + head",
    'training.optimiser = "Idea.py:lbfgs"': "stem + routing + head",
    'training = { optimiser = "Idea.py:fused", loss = "Idea.py:loss" }': "stem + routing + head",
}


@pytest.fixture(scope="module")
def backend():
    return open_backend()


class TestBesideTheKernels(WithAFile):
    SOURCE = """import torch
class Squash(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
    def forward(self, s): return self.scale * s / (1 + s.norm(dim=-1, keepdim=True))
def coupling(u): return u.square().sum(3).softmax(1)
def loss(v, labels): return torch.nn.functional.cross_entropy(v.norm(dim=-1), labels)
def frozen_at_first(parameters):
    parameters[0].requires_grad_(False), parameters[-2].requires_grad_(False)
    return torch.optim.SGD(parameters, 0.01, 0.9)
def with_hooks(parameters):
    for parameter in parameters: parameter.register_hook(lambda gradient: -gradient)
    return torch.optim.SGD(parameters, 0.01)
def fused(parameters): return torch.optim.SGD(parameters, 0.01, 0.9, fused=True)
def lbfgs(parameters): return torch.optim.LBFGS(parameters, 0.01, max_iter=2)
def with_the_model(model): return torch.optim.SGD(model.parameters(), 0.01)
def activation(x): return x.tanh()
def cut_off(s): return s.detach()
"""

    @pytest.mark.parametrize("line", IDEAS)
    def test_a_step_is_stocks_and_a_trial_resumes_exactly(self, backend, line):
        trial = self.trial(*SERVED, line)
        stock, batch = build_with_user_code(backend, trial), self.batch(trial)
        built = with_compiled_parts(backend, build_with_user_code(backend, trial), "auto")
        assert built.kernels.startswith(f"compiled {IDEAS[line]} a0b9fe50, ")
        start, networks = stock.state().weights, (stock, built.network)
        usual, own = ([each.train_step(batch, 1e-3) for _ in range(2)] for each in networks)
        assert own == pytest.approx(usual, rel=1e-4)
        for name, weights in stock.state().weights.items():
            error = np.linalg.norm(built.network.state().weights[name] - weights)
            assert error <= 0.05 * np.linalg.norm(weights - start[name]), name

        whole, part = self.advance(backend, trial).record, self.advance(backend, trial, seconds=0)
        assert self.advance(backend, trial, part.checkpoint).record.differences(whole) == []
        assert whole.provenance.environments[0]["kernels"] == built.kernels

    @pytest.mark.parametrize(
        ("line", "kernels"),
        [
            ('model.activation = "Idea.py:activation"', "auto"),
            ('training.optimiser = "Idea.py:with_the_model"', "auto"),
            ('model.squash = "Idea.py:Squash"', "stock"),
        ],
    )
    def test_code_that_reaches_the_stem_stays_on_stock_as_does_whoever_asks(
        self, backend, line, kernels
    ):
        asked = Computation(kernels=kernels)
        record = self.advance(backend, self.trial(*SERVED, line), computation=asked).record
        assert record.provenance.environments[0]["kernels"] == "stock"

    def test_capsules_that_no_gradient_passes_are_explained(self, backend):
        trial = self.trial(*SERVED, 'model.squash = "Idea.py:cut_off"')
        with pytest.raises(UserCodeError, match="no gradient reaches"):
            self.advance(backend, trial, preflight=True)
