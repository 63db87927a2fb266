import numpy as np
import pytest
import torch

from audit.runner.trial.building import build_with_user_code
from implementations.pytorch import open_backend
from implementations.user_code import UserCodeError
from tests.ideas.user_training import AUGMENTATIONS, NETWORK, TrainingPromises, keys

OWN = """import collections, torch
def raises(*_): 1 / 0
from torch import nn, optim
from torch.optim import lr_scheduler as lr
def forgets(*_): pass
def linear(): return nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
def mlp(): return nn.Sequential(nn.Flatten(), nn.Linear(784, 9), nn.Dropout(), nn.Linear(9, 10))
def normalised(): return nn.Sequential(linear(), nn.BatchNorm1d(10))

def rmsprop(parameters): return optim.RMSprop(parameters, 1e-3, alpha=0.9)
def momentum(parameters): return optim.SGD(parameters, 0.1, momentum=0.9)
def scheduled(model):
    made = optim.NAdam([{"params": model[1].parameters()}, {"params": model[3].parameters()}])
    stages = [lr.LambdaLR(made, lambda epoch: 0.5), lr.MultiStepLR(made, [1])]
    return made, lr.SequentialLR(made, stages, [1])
def halving(parameters): return (made := optim.SGD(parameters, 0.1)), lr.StepLR(made, 1, 0.5)
def plateau(parameters, mode="min"):
    made = momentum(parameters)
    return made, lr.ReduceLROnPlateau(made, mode, patience=0, threshold=0.9)
def one_cycle(parameters): return (made := momentum(parameters)), lr.OneCycleLR(made, 0.1, 7)
def grouped(model_params):
    groups = [{"params": model_params[:1], "weight_decay": 0.1}, {"params": model_params[1:]}]
    return (made := optim.AdamW(groups, 0.01, weight_decay=0)), lr.CosineAnnealingLR(made, 4)
def by_hand_halving(parameters): return (made := ByHand(parameters)), lr.StepLR(made, 1, 0.5)
def rising(parameters): return plateau(parameters, "max")
def lbfgs(parameters): return optim.LBFGS(parameters, 0.1, max_iter=2)
def with_a_number(parameters): return momentum(parameters), 0.1
def exploding(parameters): return optim.SGD(parameters, float("inf"))
def bad_schedule(parameters):
    return (made := momentum(parameters)), lr.LambdaLR(made, lambda epoch: 1 / (1 - epoch))
class Own(nn.Sequential):
    def __init__(self): super().__init__(linear())
def for_own(model): return isinstance(model, Own) and momentum(model.parameters())
def of_another(parameters): return momentum(linear().parameters())

class ByHand(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})
        self.count, self.inner = 0, momentum(self.param_groups[0]["params"])
    def step(self):
        self.count += 1
        self.inner.step()
        for p in self.param_groups[0]["params"]:
            state = self.state[p]
            state.setdefault("sum", torch.zeros_like(p, dtype=torch.float64)).add_(p.grad)
            state.setdefault("norms", collections.deque(maxlen=2)).append(np.std(p.grad.numpy()))
            p.data -= (state["sum"] * sum(state["norms"]) / self.count).float()
class Hoarding(ByHand):
    def step(self): self.seen = {1}

smoothed = nn.CrossEntropyLoss(label_smoothing=0.1)
def of_capsules(output, labels): return -output[range(len(labels)), labels].square().mean()
def each(output, labels): return nn.functional.cross_entropy(output, labels, reduction="none")
def detached(output, labels): return smoothed(output.detach(), labels)
Learning = nn.PReLU
"""


@pytest.fixture(scope="module")
def backend():
    return open_backend()


class TestPyTorch(TrainingPromises):
    SOURCE = OWN + AUGMENTATIONS

    @pytest.mark.parametrize(
        "name", ["rmsprop", "plateau", "one_cycle", "lbfgs", "grouped", "by_hand_halving"]
    )
    def test_it_trains_as_a_bare_loop_does_though_restored_at_each_step(self, backend, name):
        network = 'network = "Idea.py:normalised"'
        trial = self.steps(7, network, *keys(optimiser=name, loss="smoothed"))
        batch, state = self.batch(trial), build_with_user_code(backend, trial).state()
        exec(self.SOURCE, file := {})
        model = file["normalised"]()
        model.load_state_dict({k[5:]: torch.tensor(v) for k, v in state.weights.items()})
        made = file[name](list(model.parameters()))
        optimiser, *schedulers = made if isinstance(made, tuple) else (made,)

        def closure():
            model.zero_grad()
            output = model(torch.tensor(batch.images))
            (loss := file["smoothed"](output, torch.tensor(batch.labels[:, 0]))).backward()
            return loss

        losses = []
        for step in range(1, 8):
            losses.append(closure().item())
            optimiser.step(*[closure] * (name == "lbfgs"))
            if name == "one_cycle":
                schedulers[0].step()
            elif schedulers and step % 2 == 0:
                schedulers[0].step(*[np.mean(losses[-2:])] * (name == "plateau"))
            network = build_with_user_code(backend, trial)
            network.restore(state)
            assert network.train_step(batch, 0) == losses[-1]
            state = network.state()
        expected = {f"user.{key}": value.numpy() for key, value in model.state_dict().items()}
        np.testing.assert_equal(state.weights, expected)

    @pytest.mark.parametrize(
        ("line", "message"),
        [
            ({"optimiser": "of_another"}, "optimises none of the parameters"),
            ({"optimiser": "rising"}, 'mean training loss, so it needs mode="min"'),
            ({"optimiser": "Hoarding"}, "keeps a set, which a checkpoint cannot hold"),
            ({"loss": "Learning"}, "has parameters, which would not train"),
        ],
    )
    def test_what_could_not_train_or_resume_is_refused(self, backend, line, message):
        with pytest.raises(UserCodeError, match=message):
            self.advance(backend, self.trial(NETWORK, *keys(**line)), preflight=True)
