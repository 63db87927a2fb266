"""Two ideas in PyTorch. Try them with: audit run --protocol examples/your_idea.toml"""

import torch
from torch import nn


def tanh_squash(s):
    """Capsules lie along the last axis."""
    length = torch.linalg.vector_norm(s, dim=-1, keepdim=True)
    return torch.tanh(length) * s / (length + 1e-7)


def plain_cnn():
    """It returns logits, so it trains with cross-entropy."""
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 5, stride=2), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.Conv2d(32, 64, 3, stride=2), nn.BatchNorm2d(64), nn.ReLU()),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(64 * 5 * 5, 10)),
    )
