"""What a backend provides. Everything that crosses it is NumPy, channels-last.

Weights, gradients and moments go by the names and shapes of `Description.parameters()`.
Arrays are copied in and out: neither side may change or keep a view of the other's.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from implementations.models import Description
from implementations.user_code import UserCode, UserCodeError

Array = NDArray[np.floating[Any]]
Labels = NDArray[np.int64]
Precision = Literal["float32", "float64"]
Device = Literal["auto", "cpu", "cuda"]
Kernels = Literal["auto", "stock"]

# The oldest that PyTorch writes, so that the most runtimes read it.
ONNX_OPSET = 18

_SCORE_EPSILON = 1e-7


class DeviceError(RuntimeError):
    """The device that was asked for is not there."""


class CompilationError(RuntimeError):
    """A backend's own kernels cannot be built or loaded here. The message is one line."""


@dataclass(frozen=True)
class Batch:
    images: Array
    """(batch, height, width, channels)"""
    labels: Labels
    """(batch, objects). A class that is named twice has the target value 2."""
    targets: Array
    """(batch, objects, height, width, channels): what the decoder should draw for each object."""


@dataclass(frozen=True)
class State:
    """All that training changes. Empty moments, as at `step` 0, stand for zeros."""

    weights: Mapping[str, Array]
    step: int = 0
    first_moments: Mapping[str, Array] = field(default_factory=dict)
    second_moments: Mapping[str, Array] = field(default_factory=dict)
    user_training: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """What a user's optimiser, scheduler and loss hold. If it is empty, they start afresh."""


@dataclass(frozen=True)
class UserTraining:
    """What takes the place of Adam, of the loss, or of both."""

    optimiser: UserCode | None
    """Its own rate holds, and `train_step`'s is ignored."""
    loss: UserCode | None
    """Of the output and the labels. A decoder's weighted error is still added to it."""
    steps_per_epoch: int

    def check_loss(self, shape: tuple[int | None, ...]) -> None:
        if any(size != 1 for size in shape):
            raise UserCodeError(
                f"{self.loss} returns the shape {shape}; the loss must be a scalar, "
                "such as the mean over the batch"
            )


class Network(Protocol):
    """A model with its optimiser. Only `train_step` and `restore` change it."""

    def train_step(self, batch: Batch, learning_rate: float) -> float:
        """Take one step of the optimiser, and return the total loss from before it."""

    def scores(self, images: Array) -> Array:
        """Class scores (images, classes) from 0 to 1, in inference mode, for any number.

        A capsule network may leave this out, and gets its capsules' lengths.
        """
        return capsule_lengths(self.predict(images))

    def predict(self, images: Array) -> Array:
        """Class capsules (images, classes, dimension), likewise. A network of logits has none."""

    def decode(self, capsules: Array) -> Array:
        """Images (n, height, width, channels) from already masked (n, classes, dimension)."""

    def stages(self, batch: Batch, training: bool) -> dict[str, Array]:
        """Every stage's output, in the order of computation. Shapes omit the batch axis.

        `training` chooses the normalisation's statistics only: in both modes the decoder is
        masked as `decoder_mask` says.

        stem.block1 …         (side, side, maps), after activation and normalisation
        primary.convolution   (lower capsules, dimension), just before the squash
        primary.capsules      the same, after it
        routing.predictions   (classes, lower capsules, dimension)
        routing.agreement     (classes, lower capsules), scaled; with self-attention only
        routing.coupling      (classes, lower capsules), before the log priors are added; for
                              dynamic routing (iterations, classes, lower capsules), and absent
                              with routing off
        capsules              (classes, dimension)
        lengths               (classes,)
        reconstructions       (objects, height, width, channels); absent without a decoder
        margin_loss, reconstruction_mse (absent without a decoder), loss: scalars for the batch
        """

    def gradients(self, batch: Batch) -> dict[str, Array]:
        """The total loss's gradient for every trainable tensor, in training mode."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None:
        """Afterwards the network behaves, bit for bit, as the one that gave `state`."""


class Backend(Protocol):
    def build(
        self,
        description: Description,
        weights: Mapping[str, Array],
        precision: Precision = "float32",
    ) -> Network:
        """Inputs of either precision are converted to `precision`.

        Raises `NotImplementedError` for a description that this backend cannot build.
        """

    def environment(self) -> dict[str, str]:
        """What can change results: library versions, `device`, `threads`, and any switches."""


class CompiledNetwork(Network, Protocol):
    kernels: str
    """Names the code and all else in its build that can change the rounding."""


@runtime_checkable
class ManyStepsNetwork(Protocol):
    """Optional: a network that trains faster when it need not report after every step.

    A backend may say `shares_gpu = True` if, on a GPU, `build_compiled` gives such a network for
    every shipped description. A GPU's trials then share a process, each in a thread of its own.
    """

    def train_steps(self, batches: Batch, learning_rate: float) -> list[float]:
        """Bit for bit `train_step` on each. The arrays have a first axis of steps."""


@runtime_checkable
class CompilingBackend(Protocol):
    """Optional: a backend that has faster kernels than its framework's for some networks."""

    def build_compiled(
        self, description: Description, weights: Mapping[str, Array], cache: Path
    ) -> CompiledNetwork | None:
        """In float32. None if the kernels do not serve this network on this device.

        `cache` is a folder for what is compiled. Raises `CompilationError`.
        """


@runtime_checkable
class PartlyCompilingBackend(Protocol):
    """Optional: a backend with faster kernels for parts of a network, as beside a user's code."""

    def compile_parts(self, network: Network, cache: Path) -> CompiledNetwork | None:
        """Takes a float32 network of its own, and is otherwise as `build_compiled`."""


@runtime_checkable
class UserCodeBackend(Protocol):
    """Optional: a backend that can build a description with `user_code`, which `build` refuses."""

    def build_with_user_code(self, description: Description, seed: int) -> Network:
        """Runs that code. In float32, at the seed's initial state. Raises `UserCodeError`.

        The state holds the user's tensors too, by names of the backend's choosing. The network
        may have a `description`: the same, `fitted` to what the user's own network returns.
        """


@runtime_checkable
class UserTrainingBackend(Protocol):
    """Optional: a backend that can train any description with a user's optimiser or loss."""

    def build_with_user_training(
        self, description: Description, seed: int, training: UserTraining
    ) -> Network:
        """As `build_with_user_code`, though the description need have no code of its own."""


class OpenBackend(Protocol):
    """What a backend registers: a call that sets its framework up, once in a process."""

    def __call__(self, device: Device, threads: int) -> Backend:
        """Raises `DeviceError` when "cuda" is asked for and there is none."""


def class_scores(network: Network, images: Array) -> Array:
    """By its class's own `scores`, or else by `Network`'s."""
    return getattr(type(network), "scores", Network.scores)(network, images)


def capsule_lengths(capsules: Array) -> Array:
    lengths: Array = np.sqrt(np.square(capsules).sum(axis=-1) + _SCORE_EPSILON)
    return lengths


def probability_scores(probabilities: Array) -> Array:
    """With the floor that a length has, on which stored scores and their ties depend."""
    scores: Array = np.sqrt(np.square(probabilities) + _SCORE_EPSILON)
    return scores
