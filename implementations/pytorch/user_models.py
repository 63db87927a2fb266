"""Models with a user's code in them. All of the user's tensors are under `user.`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from implementations.interface import Array, Batch, State, probability_scores
from implementations.models import EfficientCapsNetDescription, UserNetworkDescription
from implementations.pytorch.base import CapsuleModel
from implementations.pytorch.efficient_capsnet import EfficientCapsNet
from implementations.pytorch.network import TorchNetwork
from implementations.pytorch.taps import Stages
from implementations.randomness import random_stream, seed_global_generators
from implementations.user_code import UserCode, UserCodeError


class Part(nn.Module):
    """A function, or a class of which each place in the network gets its own instance."""

    def __init__(self, role: str, code: UserCode, found: Callable[..., Any]) -> None:
        super().__init__()
        self.role, self.code = role, code
        self.function = found() if isinstance(found, type) else found

    def forward(self, x: Tensor) -> Tensor:
        y = tensor_from(self.code, self.function(x if self.role == "activation" else _plain(x)))
        self.code.check_shape(self.role, tuple(x.shape), tuple(y.shape))
        return y


class WithUserParts(EfficientCapsNet):
    """Our own tensors start as the baseline's do, so that the two stay paired."""

    def __init__(self, description: EfficientCapsNetDescription, seed: int) -> None:
        super().__init__(description.without_user_code(), seed=seed)
        self.user, self.user_parts = nn.ModuleDict(), tuple(description.user_code)
        install = {
            "squash": self._install_squash,
            "coupling": self._install_coupling,
            "activation": self._install_activation,
        }
        for role, code in description.user_code.items():
            install[role](code, loaded(code, seed))
        # Lazy modules make their tensors on the first call.
        with torch.no_grad():
            self.eval()(_trial_images(description))

    def _part(self, place: str, role: str, code: UserCode, found: Any) -> Any:
        self.user[place] = Part(role, code, found)
        # Not the module itself, which would be registered a second time.
        return self.user[place].__call__

    def _install_squash(self, code: UserCode, found: Any) -> None:
        self.primary.squash.function = self._part("primary_squash", "squash", code, found)
        self.routing.squash.function = self._part("class_squash", "squash", code, found)

    def _install_coupling(self, code: UserCode, found: Any) -> None:
        vars(self.routing)["coupling"] = self._part("coupling", "coupling", code, found)

    def _install_activation(self, code: UserCode, found: Any) -> None:
        self.stem.add_module("activation", nn.Identity())
        for n in range(1, self.stem.depth + 1):
            activate = self._part(f"activation{n}", "activation", code, found)
            before = self.stem.get_submodule(f"norm{n}" if self.stem.norm_first else f"conv{n}")
            before.register_forward_hook(lambda _, __, x, activate=activate: activate(x))

    def predictor(self) -> Callable[[Tensor], Tensor]:
        return self.eval()


class UserModel(CapsuleModel):
    description: UserNetworkDescription

    def __init__(self, description: UserNetworkDescription, seed: int) -> None:
        super().__init__()
        code = description.network
        found = code.load(file := _run(code, seed))
        network = found if isinstance(found, nn.Module) else found()
        if not isinstance(network, nn.Module):
            raise UserCodeError(f"{code} returns a {type(network).__name__}, not a torch.nn.Module")
        images = _trial_images(description)
        with torch.no_grad():
            output = tensor_from(code, network.eval()(images))
        self.description = description.fitted(output.numpy(force=True), len(images))
        self._complete(seed, None)
        self.user, self.file = network, file

    def forward(self, images: Tensor) -> Tensor:
        output = tensor_from(self.description.network, self.user(_plain(images)))
        # A bare `squeeze()` takes away the batch's axis too, when there is one image.
        axes = 2 if self.description.returns_logits else 3
        return output[None] if output.ndim == axes - 1 and len(images) == 1 else output

    def predictor(self) -> Callable[[Tensor], Tensor]:
        self.description.check_capsules()
        return self.eval()

    def loss_stages(self, capsules: Tensor, labels: Tensor, targets: Tensor) -> Stages:
        if not self.description.returns_logits:
            return super().loss_stages(capsules, labels, targets)
        return {"loss": -functional.log_softmax(capsules, dim=1).gather(1, labels).mean()}


class SeededNetwork(TorchNetwork):
    """What the user's code draws depends on the seed and the step alone, so it resumes exactly."""

    def __init__(self, model: CapsuleModel, seed: int) -> None:
        super().__init__(model)
        self._seed, self._steps = seed, 0
        for name, layer in model.named_modules():
            if name.startswith("user") and isinstance(layer, _BatchNorm):
                layer.register_forward_pre_hook(_spare_a_lone_value)

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        loss = super().train_step(batch, learning_rate)
        self._steps += 1
        return loss

    def restore(self, state: State) -> None:
        super().restore(state)
        self._steps = state.step

    def scores(self, images: Array) -> Array:
        if not self.description.returns_logits:
            return super().scores(images)
        with self._scoring():
            model = self.model.eval()
            shares = self._in_chunks(lambda x: model(x.movedim(-1, -3)).softmax(dim=1), images)
        return probability_scores(shares)

    def _scoring(self) -> AbstractContextManager[object]:
        _seed_everything(self._seed, "scoring", self._steps)
        # Not inference mode, in which a tensor that the code caches could never be trained with.
        return torch.no_grad()

    def _backpropagate(self, batch: Batch, rate: float | None = None) -> Tensor:
        _seed_everything(self._seed, "step", self._steps)
        return super()._backpropagate(batch, rate)


def _spare_a_lone_value(layer: _BatchNorm, inputs: tuple[Tensor, ...]) -> None:
    """One value to a channel has no variance, and PyTorch raises: use the running statistics.

    Only once there are some, so that a batch size of one does not train unnormalised.
    """
    lone = inputs and inputs[0].numel() == layer.num_features
    if layer.training and lone and layer.num_batches_tracked:
        layer.eval()


def loaded(code: UserCode, seed: int, model: CapsuleModel | None = None) -> Callable[..., Any]:
    """The network's file is not run again, so that `isinstance` knows its classes."""
    if isinstance(model, UserModel) and model.description.network.sha256 == code.sha256:
        return code.load(_run(code, seed, model.file))
    return code.load(_run(code, seed))


def _run(code: UserCode, seed: int, module: ModuleType | None = None) -> ModuleType:
    _seed_everything(seed, "loading")
    module = module or code.run()
    # Again, because a file that fixes a seed of its own would make every trial start alike.
    _seed_everything(seed, "initial")
    return module


def _seed_everything(seed: int, *name: str | int) -> None:
    number = seed_global_generators(seed, *name)
    torch.default_generator.manual_seed(number)
    if torch.cuda.is_available():
        torch.cuda.manual_seed(number)


def _trial_images(description: EfficientCapsNetDescription | UserNetworkDescription) -> Tensor:
    side, channels = description.image_side, description.image_channels
    return torch.from_numpy(random_stream(0, "shapes").random((3, channels, side, side), "f4"))


def _plain(x: Tensor) -> Tensor:
    """In PyTorch's usual memory layout, on which `view` relies."""
    return x.clone(memory_format=torch.contiguous_format)


def tensor_from(code: UserCode, output: object) -> Tensor:
    first = output[0] if isinstance(output, tuple | list) and output else output
    if not isinstance(first, Tensor):
        raise UserCodeError(f"{code} returns a {type(first).__name__}, not a tensor")
    return first
