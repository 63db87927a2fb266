"""What the tuned backends are measured against."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_BATCH = 16
_MATRIX_SIDE = 2048


def _squash(s: Tensor) -> Tensor:
    length = torch.sqrt((s * s).sum(dim=-1, keepdim=True))
    return (1 - torch.exp(-length)) * s / (length + 1e-20)


class PlainNetwork(nn.Module):
    """The MNIST network and its loss as one would first write them, with no tuning."""

    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.Sequential()
        for shape in ((1, 32, 5, 1), (32, 64, 3, 1), (64, 64, 3, 1), (64, 128, 3, 2)):
            self.convolutions += nn.Sequential(
                nn.Conv2d(*shape), nn.ReLU(), nn.BatchNorm2d(shape[1])
            )
        self.convolutions.append(nn.Conv2d(128, 128, 9, groups=128))
        self.weights = nn.Parameter(0.04 * torch.randn(10, 16, 8, 16))
        self.log_priors = nn.Parameter(torch.zeros(10, 16))
        self.decoder = nn.Sequential(
            *(nn.Linear(160, 512), nn.ReLU(), nn.Linear(512, 1024), nn.ReLU()),
            *(nn.Linear(1024, 784), nn.Sigmoid()),
        )

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        u = _squash(self.convolutions(images).view(-1, 16, 8))
        u_hat = torch.einsum("bid,jide->bjie", u, self.weights)
        agreement = torch.einsum("bjie,bjke->bji", u_hat, u_hat) / 4
        coupling = agreement.softmax(dim=1) + self.log_priors
        v = _squash(torch.einsum("bji,bjie->bje", coupling, u_hat))
        lengths, present = torch.sqrt((v * v).sum(dim=-1)), functional.one_hot(labels, 10).float()
        margins = present * (0.9 - lengths).relu() ** 2
        margins += 0.5 * (1 - present) * (lengths - 0.1).relu() ** 2
        drawn = self.decoder((v * present[..., None]).flatten(1))
        return margins.sum(dim=1).mean() + 0.392 * functional.mse_loss(drawn, images.flatten(1))


def _calls_per_second(work: Callable[[], object], seconds: float) -> float:
    for _ in range(3):
        work()
    started, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        work()
        calls += 1
    return calls / elapsed


def plain_loop_rate() -> float:
    """Images a second. They are random and ready-made, so the loop pays for no augmentation."""
    network = PlainNetwork()
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-4)

    def step() -> None:
        optimiser.zero_grad()
        network(torch.rand(_BATCH, 1, 28, 28), torch.randint(10, (_BATCH,))).backward()
        optimiser.step()

    return _BATCH * _calls_per_second(step, 6)


def matmul_gflops() -> dict[str, float]:
    """Which library is fastest depends on the processor's maker, so each is timed."""
    a, b = torch.rand(2, _MATRIX_SIDE, _MATRIX_SIDE)
    products: dict[str, Callable[[], object]] = {
        "torch.mm": lambda: a @ b,
        "NumPy": lambda: a.numpy() @ b.numpy(),
    }
    if torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        packed_a, packed_b = a.to_mkldnn(), b.to_mkldnn()
        products["oneDNN"] = lambda: functional.linear(packed_a, packed_b)
    gigaflop = 2 * _MATRIX_SIDE**3 / 1e9
    return {name: gigaflop * _calls_per_second(work, 1.5) for name, work in products.items()}


def measure(threads: int) -> dict[str, object]:
    torch.set_num_threads(threads)
    return {"plain_loop": plain_loop_rate(), "matmul_gflops": matmul_gflops()}
