"""Model descriptions: plain, hashable values from which any backend builds a network."""

from implementations.models.capsnet import CAPSNET, CapsNetDescription
from implementations.models.efficient_capsnet import (
    MNIST,
    MULTIMNIST,
    SMALLNORB,
    Convolution,
    EfficientCapsNetDescription,
)

Description = EfficientCapsNetDescription | CapsNetDescription

# The four networks of the authors' repository.
NETWORKS: dict[str, Description] = {
    "mnist": MNIST,
    "smallnorb": SMALLNORB,
    "multimnist": MULTIMNIST,
    "capsnet": CAPSNET,
}

__all__ = [
    "CAPSNET",
    "MNIST",
    "MULTIMNIST",
    "NETWORKS",
    "SMALLNORB",
    "CapsNetDescription",
    "Convolution",
    "Description",
    "EfficientCapsNetDescription",
]
