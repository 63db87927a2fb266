"""Functions on capsules. Equation numbers are those of the Efficient-CapsNet paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Far past where either squash reaches 1, and small enough to square in float32.
_LONGEST = 1e15


def squash_exponential(s: Tensor) -> Tensor:
    """Efficient-CapsNet's squash, over the last axis (eq. 2)."""
    length, direction = _polar(s, epsilon=1e-20)
    return -torch.expm1(-length) * direction


def squash_sabour(s: Tensor) -> Tensor:
    """CapsNet's squash, over the last axis."""
    length, direction = _polar(s, epsilon=1e-7)
    squared = length.square()
    return squared / (1 + squared) * direction


def _polar(s: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    """‖s‖ and s / (‖s‖ + ε). Long vectors are scaled down first, so that nothing overflows."""
    scale = s.detach().abs().amax(dim=-1, keepdim=True).clamp(min=1)
    scaled = s / scale
    # Unlike the root of a sum of squares, `vector_norm` has a finite gradient at zero.
    norm = torch.linalg.vector_norm(scaled, dim=-1, keepdim=True)
    return (norm * scale).clamp(max=_LONGEST), scaled / (norm + epsilon / scale)


SQUASHES = {"exponential": squash_exponential, "sabour": squash_sabour}


class Squash(nn.Module):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.function = SQUASHES[kind]

    def forward(self, s: Tensor) -> Tensor:
        return self.function(s)


def lengths(capsules: Tensor) -> Tensor:
    """The class scores (batch, classes) of capsules (batch, classes, dimension)."""
    return (capsules.square().sum(dim=-1) + 1e-7).sqrt()


def margin_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Eq. 7, averaged over the batch. Labels are (batch,) or (batch, objects)."""
    named = functional.one_hot(labels.reshape(len(scores), -1), scores.shape[1])
    target = named.sum(dim=1).to(scores.dtype)
    present = target * (0.9 - scores).relu().square()
    absent = 0.5 * (1 - target) * (scores - 0.1).relu().square()
    return (present + absent).sum(dim=1).mean()
