"""Tries a new build in a process of its own, since a bad one can end the process that runs it.

A second copy of LLVM's or Intel's OpenMP aborts at its first parallel region, and a compiler that
misjudges the processor gives an illegal instruction.
"""

import ctypes
import os
import sys
from pathlib import Path

import numpy as np
import torch

from implementations.interface import Batch
from implementations.models import MNIST
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.kernels.compiled_network import CompiledTorchNetwork
from implementations.pytorch.kernels.library import Library


def main(built: Path) -> None:
    torch.set_num_threads(2)
    # Large enough to start PyTorch's own OpenMP, which a worker may do at any time.
    torch.ones(2**20).sum()
    library = Library(ctypes.CDLL(str(built)), built.name)
    network = CompiledTorchNetwork(EfficientCapsNet(MNIST), library)
    images = np.ones((2, *MNIST.image_shape), np.float32)
    network.train_step(Batch(images, np.zeros((2, 1), np.int64), images[:, None]), 0.0)
    network.predict(images)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    # Unloading PyTorch takes longer than the step.
    os._exit(0)
