"""The network of Keras's mnist_mlp.py in PyTorch, with Keras's defaults as they have been."""

import torch
from torch import Tensor, nn
from torch.optim import Optimizer, RMSprop


def mlp() -> nn.Module:
    dense = [nn.Linear(784, 512), nn.Linear(512, 512), nn.Linear(512, 10)]
    for layer in dense:
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
    hidden = [part for layer in dense[:2] for part in (layer, nn.ReLU(), nn.Dropout(0.2))]
    return nn.Sequential(nn.Flatten(), *hidden, dense[2])


def clipped(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.nll_loss(logits.softmax(1).clamp(1e-7, 1 - 1e-7).log(), labels)


def rmsprop(model: nn.Module) -> Optimizer:
    return RMSprop(model.parameters(), lr=1e-3, alpha=0.9, eps=1e-8)


class Keras3(Optimizer):
    epsilon = 1e-7

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model.parameters(), {"lr": 1e-3})
        self.squares = [torch.zeros_like(weight) for weight in model.parameters()]

    def step(self) -> None:
        (group,) = self.param_groups
        for weight, square in zip(group["params"], self.squares, strict=True):
            square.mul_(0.9).addcmul_(weight.grad, weight.grad, value=0.1)
            weight.data.addcdiv_(weight.grad, (square + self.epsilon).sqrt_(), value=-group["lr"])


class Keras2015(Keras3):
    epsilon = 1e-6
