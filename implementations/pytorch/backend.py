"""Sets PyTorch up for repeatable results, and builds networks from descriptions."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import torch

from implementations.interface import (
    Array,
    Backend,
    CompiledNetwork,
    Device,
    Network,
    Precision,
    UserTraining,
)
from implementations.models import (
    CapsNetDescription,
    Description,
    EfficientCapsNetDescription,
    UserNetworkDescription,
)
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.capsnet import CapsNet
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.gpu import takes_gpu
from implementations.pytorch.kernels import choice
from implementations.pytorch.kernels.graphed_network import GraphedTorchNetwork
from implementations.pytorch.network import TorchNetwork
from implementations.pytorch.user_models import SeededNetwork, UserModel, WithUserParts
from implementations.pytorch.user_training import UserTrainedNetwork

MODELS: dict[type, Callable[..., CapsuleModel]] = {
    EfficientCapsNetDescription: EfficientCapsNet,
    CapsNetDescription: CapsNet,
}
USER_MODELS: dict[type, Callable[..., CapsuleModel]] = {
    EfficientCapsNetDescription: WithUserParts,
    UserNetworkDescription: UserModel,
}

_DTYPES = {"float32": torch.float32, "float64": torch.float64}


@dataclass(frozen=True)
class TorchBackend:
    device: torch.device
    shares_gpu = True

    def build(
        self,
        description: Description,
        weights: Mapping[str, Array],
        precision: Precision = "float32",
    ) -> Network:
        return choice.on_stock_kernels(self._model(description, weights, precision))

    def _model(
        self, description: Description, weights: Mapping[str, Array], precision: Precision
    ) -> CapsuleModel:
        if type(description) not in MODELS:
            raise NotImplementedError(
                f"the torch backend cannot build {type(description).__name__}"
            )
        model = MODELS[type(description)](description, weights=weights)
        # A new model is float32, so float64 weights are whole only if loaded after converting it.
        model.to(self.device, _DTYPES[precision]).load_weights(weights)
        return model

    def build_with_user_code(self, description: Description, seed: int) -> Network:
        return SeededNetwork(self._new_model(description, seed), seed)

    def build_with_user_training(
        self, description: Description, seed: int, training: UserTraining
    ) -> Network:
        return UserTrainedNetwork(self._new_model(description, seed), seed, training)

    def _new_model(self, description: Description, seed: int) -> CapsuleModel:
        make = (USER_MODELS if description.user_code else MODELS)[type(description)]
        return choice.with_fast_dense_layers(make(description, seed=seed).to(self.device))

    def build_compiled(
        self, description: Description, weights: Mapping[str, Array], cache: Path
    ) -> CompiledNetwork | None:
        if self.device.type == "cpu":
            return choice.on_compiled_kernels(description, weights, cache)
        return GraphedTorchNetwork(self._model(description, weights, "float32"))

    def compile_parts(self, network: Network, cache: Path) -> CompiledNetwork | None:
        assert isinstance(network, TorchNetwork)
        return choice.with_compiled_parts(network, cache) if self.device.type == "cpu" else None

    def environment(self) -> dict[str, str]:
        environment = {
            "torch": str(torch.__version__),
            "device": self.device.type,
            "threads": str(torch.get_num_threads()),
        }
        if self.device.type == "cpu":
            return environment | {"instructions": torch.backends.cpu.get_cpu_capability()}
        return environment | {
            "gpu": torch.cuda.get_device_name(self.device),
            "cuda": str(torch.version.cuda),
            "cudnn": str(torch.backends.cudnn.version()),  # type: ignore[no-untyped-call]
        }


def open_backend(device: Device = "cpu", threads: int = 1) -> Backend:
    """Changes PyTorch's settings for the whole process."""
    use_cuda = takes_gpu(device)
    # Adam's moments for idle units decay into denormal numbers, which many CPUs handle slowly.
    # Threads inherit this setting, so it comes before any is started.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    if use_cuda:
        _make_cuda_repeatable()
    return TorchBackend(torch.device("cuda" if use_cuda else "cpu"))


def _make_cuda_repeatable() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = False
    torch.backends.cudnn.deterministic = True
    # Without this, bilinear upsampling's gradient is summed in no fixed order.
    torch.use_deterministic_algorithms(True)
    # That would also fill every new tensor with NaN, at a kernel each.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
