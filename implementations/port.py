"""Somebody else's model, seen as NumPy: its tensors, and every operation of one call.

Watching operations rather than layers makes it irrelevant what anything is called, and how the
code is split into modules. Each framework's package has a `port` module that implements this.
"""

import inspect
import random
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from implementations.interface import Array
from implementations.user_code import UserCodeError

IMAGES = "<images>"
TRACE_BYTES = 1 << 29
OperationKind = Literal[
    "convolution", "normalisation", "product", "sum", "random", "layout", "other"
]
Labels = NDArray[Any]

_LABEL_NAME = re.compile(r"^(y|t|gt)($|_)|label|target|class|hot|truth", re.IGNORECASE)
_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_ADAPTERS = {"torch": "pytorch", "keras": "tensorflow", "tf_keras": "tensorflow"}
# How far into an attribute's containers and objects a change is looked for.
_DEPTH = 5


@dataclass(frozen=True)
class Held:
    """A tensor that the model holds."""

    initial: Array
    trainable: bool
    """Whether the framework hands it to an optimiser."""
    buffer: bool
    """Whether it is of a sort that is not meant to be trained, as moving statistics are."""


@dataclass(frozen=True, eq=False)
class Value:
    array: Array
    sources: frozenset[str]
    """The held tensors that it was computed from, and `IMAGES` if it depends on them."""


@dataclass(frozen=True)
class Convolved:
    """A convolution's operands and result: maps channels last, the kernel (h, w, in, out)."""

    maps: Array
    kernel: Array
    result: Array
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    channels_first: bool


@dataclass(frozen=True, eq=False)
class TracedStep:
    """One operation. A normalisation's operands are maps, scale, offset, mean and variance."""

    operation: str
    kind: OperationKind
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    line: tuple[str, int] | None
    convolved: Convolved | None = None


@dataclass(frozen=True)
class Trace:
    steps: Sequence[TracedStep]
    outputs: Sequence[Value]
    """Every tensor returned, out of whatever tuples, lists and dictionaries."""


@dataclass(frozen=True)
class Optimiser:
    name: str
    rate: float | None
    """None if it has no single one, as when it is made of several optimisers."""
    adam: tuple[float, float, float] | None
    """β₁, β₂ and ε, if it is the framework's own Adam."""
    corrects_epsilon: bool
    """Whether ε is added after the bias correction, as in PyTorch."""
    extras: Mapping[str, object] = field(default_factory=dict)
    """Options that are on, such as weight decay."""
    left_out: Sequence[str] = ()
    """Trainable tensors that it was not given."""
    rates: Sequence[float] | None = None
    """By epoch, if it came with a schedule."""
    steady: bool = True
    """Whether the rate stays the same within an epoch."""
    unchecked: Sequence[str] = ()
    """What else may move the tensors, such as a hook on its step."""


@dataclass(frozen=True)
class Attachment:
    """Something on a tensor, a layer or the model that acts only in training."""

    owner: str
    what: str
    changes_training: bool
    """False if only the user's own training loop could tell, as of a hook that may just log."""


@dataclass(frozen=True)
class Penalty:
    """A term that the model adds to whatever loss it is trained with."""

    value: float
    reaches: Sequence[str]
    """The trainable tensors that it was computed from."""


class Port(Protocol):
    framework: str

    def image_shape(self) -> tuple[int, ...] | None:
        """(height, width, channels), if the model declares it."""

    def build(self, images: Array, labels: Labels | None) -> dict[str, Held]:
        """Call it once, which creates lazy tensors, and return all that it then holds."""

    def after_training_call(self, images: Array, labels: Labels | None) -> dict[str, Array]:
        """Its tensors after a call in training mode, which moves the statistics."""

    def state(self) -> dict[str, object]:
        """A `snapshot` of each attribute, such as a counter, without the tensors of `build`."""

    def write(self, values: Mapping[str, Array]) -> None: ...

    def takes_labels(self) -> Literal["no", "perhaps", "always"]: ...

    def trace(self, images: Array, labels: Labels | None, training: bool) -> Trace:
        """Images are channels last, whatever the framework."""

    def gradients(
        self, images: Array, labels: Labels | None, training: bool, output: int, weights: Array
    ) -> dict[str, Array]:
        """Of the weighted sum of one output, for the trainable tensors that it reaches."""

    def penalties(self, images: Array, labels: Labels | None) -> list[Penalty]:
        """Those of a call in training mode."""

    def attachments(self) -> list[Attachment]: ...

    def evaluate(self, function: Callable[..., Any], arguments: Sequence[NDArray[Any]]) -> Array:
        """Call a user's function on tensors. Arguments of four axes are images."""

    def compiled_loss(self) -> Callable[[Sequence[Array], Sequence[Array]], float] | None:
        """The loss that the model carries, from targets and outputs in the order of a trace's.

        It is without the penalties.
        """

    def make_optimiser(self, make: Callable[..., Any]) -> Sequence[Any]:
        """The framework's optimiser, then any schedulers. `make` may change the model."""

    def optimiser(
        self, made: Sequence[Any] | None, epochs: int, steps_per_epoch: int
    ) -> Optimiser | None:
        """The one from `make_optimiser`, or else the one that the model carries."""


class Copier:
    """Counts what one trace copies, so that a huge model is refused before memory runs out."""

    def __init__(self) -> None:
        self._left = TRACE_BYTES

    def value(self, array: Array, sources: frozenset[str]) -> Value:
        self._left -= array.nbytes
        if self._left < 0:
            raise UserCodeError(
                f"one call of the model handles more than the limit of {TRACE_BYTES >> 20} MiB "
                "of values; the authors' networks need a fraction of that"
            )
        return Value(array, sources)


def open_port(make: Callable[..., Any]) -> Port:
    """Make the model, unless it is one. Only the framework that it uses is imported."""
    model = make if _adapters(make) else _made(make)
    adapters = _adapters(model)
    if len(adapters) > 1:
        raise UserCodeError("Keras is running on PyTorch; set KERAS_BACKEND=tensorflow")
    if not adapters or not callable(model):
        raise UserCodeError(
            f"--module: NAME returned {type(model).__name__}, "
            "not a torch.nn.Module or a Keras model"
        )
    port: Port = import_module(f"implementations.{adapters.pop()}.port").ModelPort(model)
    return port


def _adapters(model: object) -> set[str]:
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    return {_ADAPTERS[package] for package in packages & _ADAPTERS.keys()}


def _made(make: Callable[..., Any]) -> Any:
    if needed := required_arguments(make):
        raise UserCodeError(
            f"{getattr(make, '__name__', 'NAME')} is called with no arguments, but needs "
            f"{', '.join(needed)}; name a function that makes the model"
        )
    # So that a second run says the same of the initial values. Keras takes its seeds from Python.
    random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
    return make()


def required_arguments(function: Callable[..., Any]) -> list[str]:
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]


def label_argument(forward: Callable[..., Any]) -> tuple[str, bool] | None:
    """The argument after the images that takes the labels, and whether it is required."""
    required = [name for name in required_arguments(forward)[1:] if name != "training"]
    if required:
        return required[0], True
    _, *others = inspect.signature(forward).parameters.values() or [None]
    named = (p.name for p in others if p and p.default is None and _LABEL_NAME.search(p.name))
    return next(((name, False) for name in named), None)


def attributes(owner: object) -> dict[str, object]:
    """With those of its classes, where a counter may also be kept, other than a framework's."""
    kinds = [kind for kind in reversed(type(owner).__mro__) if not _is_frameworks(kind)]
    found = {name: value for holder in (*kinds, owner) for name, value in vars(holder).items()}
    return {name: value for name, value in found.items() if not name.startswith("__")}


def snapshot(value: object, contents: Callable[[Any], object], depth: int = _DEPTH) -> object:
    """Equal to a later one unless the value changes. `contents` reads a tensor, or gives None."""
    if (read := contents(value)) is not None:
        return read
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, Mapping):
        parts = [part for item in value.items() for part in item]
    elif isinstance(value, list | tuple | set | deque):
        parts = list(value)
    elif not hasattr(value, "__dict__"):
        return repr(value)
    elif any(map(_is_frameworks, type(value).__mro__[:-1])):
        # Such as a function, or a layer, whose attributes are listed under its own name.
        return id(value)
    else:
        parts = list(attributes(value).values())
    return [snapshot(part, contents, depth - 1) for part in parts] if depth else len(parts)


def _is_frameworks(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in (*_ADAPTERS, "tensorflow", "builtins")


def users_line(adapter: str) -> tuple[str, int] | None:
    """The innermost line now running that is neither a library's nor in the file `adapter`."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        file = frame.f_code.co_filename
        if file == adapter and frame.f_code.co_name == "trace":
            break
        if file != adapter and not _is_library(file):
            return file, frame.f_lineno
    return None


@cache
def _is_library(file: str) -> bool:
    path = Path(file)
    return not path.is_file() or any(path.is_relative_to(folder) for folder in _LIBRARIES)
