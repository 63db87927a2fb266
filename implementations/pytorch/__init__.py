"""The PyTorch backend. Its models are ordinary modules, and work without the rest of it.

>>> model = EfficientCapsNet()
>>> capsules = model(images)  # (batch, 1, 28, 28) → (batch, 10, 16)
>>> model.loss(capsules, labels, images).backward()
"""

from implementations.pytorch.backend import open_backend
from implementations.pytorch.capsnet import CapsNet
from implementations.pytorch.capsules import lengths, margin_loss
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.loading import model_of, pretrained

__all__ = [
    "CapsNet",
    "EfficientCapsNet",
    "lengths",
    "margin_loss",
    "model_of",
    "open_backend",
    "pretrained",
]
