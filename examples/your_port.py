"""A PyTorch port of Efficient-CapsNet with three common slips. One run names them all:

    audit crosscheck --module examples/your_port.py:Port \\
        --loss examples/your_port.py:margin_loss --optimiser examples/your_port.py:adam

`Mended` is the same port without them, and passes.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn


def squash(s: Tensor) -> Tensor:
    length = s.norm(dim=-1, keepdim=True)
    return (1 - torch.exp(-length)) * s / (length + 1e-20)


def he_normal(tensor: Tensor, fan_in: int) -> Tensor:
    """Keras's: cut at two standard deviations, and widened to make up for it."""
    deviation = math.sqrt(2 / fan_in) / 0.87962566
    return nn.init.trunc_normal_(tensor, std=deviation, a=-2 * deviation, b=2 * deviation)


class Port(nn.Module):
    def __init__(self, mended: bool = False) -> None:
        super().__init__()
        self.stem = nn.Sequential()
        for sizes in ((1, 32, 5, 1), (32, 64, 3, 1), (64, 64, 3, 1), (64, 128, 3, 2)):
            conv, norm = nn.Conv2d(*sizes), nn.BatchNorm2d(sizes[1], eps=1e-3, momentum=0.01)
            he_normal(conv.weight, fan_in=conv.weight[0].numel())
            nn.init.zeros_(conv.bias)
            # Slip 1: the usual order, which is not the authors'.
            self.stem.extend([conv, nn.ReLU(), norm] if mended else [conv, norm, nn.ReLU()])
        self.depthwise = nn.Conv2d(128, 128, 9, groups=128)
        nn.init.zeros_(self.depthwise.bias)
        # Slip 2: PyTorch's own initial values, where the authors have Keras's.
        if mended:
            nn.init.xavier_uniform_(self.depthwise.weight)
        self.w = nn.Parameter(he_normal(torch.empty(10, 16, 8, 16), fan_in=10 * 16 * 8))
        self.b = nn.Parameter(torch.zeros(10, 16, 1))
        # Slip 3: the paper's √8.
        self.divisor = math.sqrt(16 if mended else 8)

    def forward(self, images: Tensor) -> Tensor:
        u = squash(self.depthwise(self.stem(images)).view(-1, 16, 8))
        u_hat = torch.einsum("bid,jide->bjie", u, self.w)
        agreement = (u_hat @ u_hat.mT).sum(dim=3, keepdim=True) / self.divisor
        return squash(((agreement.softmax(dim=1) + self.b) * u_hat).sum(dim=2))


class Mended(Port):
    def __init__(self) -> None:
        super().__init__(mended=True)


def margin_loss(capsules: Tensor, one_hot: Tensor) -> Tensor:
    lengths = capsules.norm(dim=-1)
    present, absent = (0.9 - lengths).relu() ** 2, (lengths - 0.1).relu() ** 2
    return (one_hot * present + 0.5 * (1 - one_hot) * absent).sum(dim=1).mean()


def adam(parameters: Iterable[Tensor]) -> tuple[object, object]:
    optimiser = torch.optim.Adam(parameters, lr=5e-4, eps=1e-7)
    return optimiser, torch.optim.lr_scheduler.LambdaLR(optimiser, lambda e: max(0.97**e, 0.1))
