"""A user's `torch.nn.Module` behind the interface of `implementations.port`."""

import dataclasses
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks
from torch.utils._python_dispatch import TorchDispatchMode

from implementations.interface import Array
from implementations.port import (
    IMAGES,
    Attachment,
    Convolved,
    Copier,
    Held,
    Labels,
    OperationKind,
    Optimiser,
    Penalty,
    Trace,
    TracedStep,
    Value,
    attributes,
    label_argument,
    snapshot,
    users_line,
)
from implementations.pytorch.user_optimiser import end_epoch, make_optimiser
from implementations.user_code import UserCodeError

_KINDS: dict[str, OperationKind] = {
    **dict.fromkeys(("convolution", "_convolution"), "convolution"),
    **dict.fromkeys(("mul", "div"), "product"),
    **dict.fromkeys(("add", "sub", "rsub"), "sum"),
    **dict.fromkeys(("clone", "_unsafe_view", "_to_copy", "copy", "cat", "stack"), "layout"),
}
# These take only a shape or a type from their operand.
_SHAPE_ONLY = ("new_", "zeros_like", "ones_like", "empty_like", "full_like")
# Lightning's, and the names that hand-written trainers use.
_TRAINING_METHOD = re.compile(r"^(train(ing)?_step|fit|configure_.+|optimizer_step|on_.+)$|loss")


class Recorder(TorchDispatchMode):
    """Sources are kept by storage, which follows views and writes in place."""

    def __init__(self, named: Mapping[str, Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[TracedStep] = []
        self._sources = {_storage(tensor): frozenset({name}) for name, tensor in named.items()}
        # A freed storage's address would be used again.
        self._alive: list[Tensor] = []
        self._copier = Copier()

    def value(self, tensor: Tensor) -> Value:
        sources = self._sources.get(_storage(tensor), frozenset())
        return self._copier.value(_array(tensor), sources)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.rstrip("_")
        # A slice of a large tensor, in a loop, must not cost a copy of it all each time.
        operands = () if func.is_view else tuple(map(self.value, _tensors((args, kwargs))))
        returned = func(*args, **(kwargs or {}))
        inherited = () if name.startswith(_SHAPE_ONLY) else operands
        sources = frozenset().union(*(operand.sources for operand in inherited))
        for tensor in (results := list(_tensors(returned))):
            self._alive.append(tensor)
            if not func.is_view:
                self._sources[_storage(tensor)] = sources
        values = tuple(map(self.value, results))
        kind, convolved = _kind(name, func), None
        if kind == "convolution" and args[0].ndim == 4 and not args[6]:
            maps, kernel, result = (v.array for v in (*operands[:2], values[0]))
            convolved = Convolved(
                maps.transpose(0, 2, 3, 1),
                kernel.transpose(2, 3, 1, 0),
                result.transpose(0, 2, 3, 1),
                stride=tuple(args[3]),
                dilation=tuple(args[5]),
                channels_first=True,
            )
        self.steps.append(TracedStep(name, kind, operands, values, users_line(__file__), convolved))
        return returned


class ModelPort:
    framework = "PyTorch"

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise UserCodeError(
                f"--module: NAME returned {type(model).__name__}, not a torch.nn.Module"
            )
        # `torch.compile` would hide the operations.
        self._model: nn.Module = getattr(model, "_orig_mod", model)
        while isinstance(self._model, nn.DataParallel):
            self._model = self._model.module
        self._tensors: dict[str, Tensor] = {}
        self._type = next((p.dtype for p in self._model.parameters()), torch.float32)
        if self._type not in (torch.float32, torch.float64):
            raise UserCodeError(f"the model is in {self._type}; the check needs float32 or float64")
        scripted = isinstance(self._model, torch.jit.ScriptModule)
        self._label = None if scripted else label_argument(self._model.forward)

    def image_shape(self) -> tuple[int, ...] | None:
        return None

    def build(self, images: Array, labels: Labels | None) -> dict[str, Held]:
        self._call(self._tensor(images), labels, training=False)
        # A tensor with several names, or several views, is listed once.
        first: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in _held_tensors(self._model):
            first.setdefault(_storage(tensor), (name, tensor))
        self._tensors = dict(first.values())
        trained = {id(p) for p in self._model.parameters() if p.requires_grad}
        return {
            name: Held(_array(t), id(t) in trained, not (t.requires_grad or type(t) is not Tensor))
            for name, t in self._tensors.items()
        }

    def after_training_call(self, images: Array, labels: Labels | None) -> dict[str, Array]:
        self._call(self._tensor(images), labels, training=True)
        return {name: _array(tensor) for name, tensor in self._tensors.items()}

    def state(self) -> dict[str, object]:
        held = set(map(_storage, self._tensors.values()))

        def contents(value: object) -> object:
            if not isinstance(value, Tensor) or nn.parameter.is_lazy(value):
                return None
            return "held" if _storage(value) in held else repr(value.tolist())

        # The mode, and the batches that a stock norm counts, are PyTorch's own affair.
        stock = {*vars(nn.Module()), "num_batches_tracked"}
        return {
            f"{path}.{name}".lstrip("."): snapshot(value, contents)
            for path, module in self._model.named_modules()
            for name, value in (attributes(module) | dict(module.named_buffers("", False))).items()
            if name not in stock
        }

    def write(self, values: Mapping[str, Array]) -> None:
        for name, value in values.items():
            self._tensors[name].data.copy_(torch.tensor(value))

    def takes_labels(self) -> Literal["no", "perhaps", "always"]:
        return "no" if self._label is None else "always" if self._label[1] else "perhaps"

    def trace(self, images: Array, labels: Labels | None, training: bool) -> Trace:
        given = self._tensor(images)
        recorder = Recorder({IMAGES: given, **self._tensors})
        with recorder:
            outputs = self._call(given, labels, training)
        return Trace(recorder.steps, [recorder.value(output) for output in outputs])

    def gradients(
        self, images: Array, labels: Labels | None, training: bool, output: int, weights: Array
    ) -> dict[str, Array]:
        result = self._call(self._tensor(images), labels, training)[output]
        trained = {name: t for name, t in self._tensors.items() if t.requires_grad}
        if not (trained and result.requires_grad):
            return {}
        total = (result * torch.tensor(weights)).sum()
        found = torch.autograd.grad(total, list(trained.values()), allow_unused=True)
        return {name: _array(g) for name, g in zip(trained, found, strict=True) if g is not None}

    def penalties(self, images: Array, labels: Labels | None) -> list[Penalty]:
        return []

    def attachments(self) -> list[Attachment]:
        hook = "what a hook does to the gradient"
        found = [
            Attachment(name, hook, False)
            for name, tensor in self._tensors.items()
            if tensor._backward_hooks or tensor._post_accumulate_grad_hooks
        ]
        for path, module in self._model.named_modules():
            if any(module._get_backward_hooks()) or module._get_backward_pre_hooks():
                found.append(Attachment(path or "the model", hook, False))
            if parametrize.is_parametrized(module):
                for name, steps in module.get_submodule("parametrizations").named_children():
                    kinds = ", ".join(type(step).__name__ for step in steps.children())
                    owner = f"{path}.{name}".lstrip(".")
                    found.append(Attachment(owner, f"a parametrisation ({kinds})", True))
        kind = type(self._model)
        return found + [
            Attachment(name, "the model's own methods for training", False)
            for name in dir(kind)
            if _TRAINING_METHOD.search(name) and callable(getattr(kind, name))
        ]

    def evaluate(self, function: Callable[..., Any], arguments: Sequence[NDArray[Any]]) -> Array:
        return _array(next(_tensors(function(*map(self._tensor, arguments)))))

    def compiled_loss(self) -> None:
        return None

    def make_optimiser(self, make: Callable[..., Any]) -> Sequence[Any]:
        return make_optimiser(make, self._model, "--optimiser: NAME")

    def optimiser(
        self, made: Sequence[Any] | None, epochs: int, steps_per_epoch: int
    ) -> Optimiser | None:
        if made is None:
            return None
        optimiser, *schedulers = made
        first, *others = groups = optimiser.param_groups
        given = {id(p) for group in groups for p in group["params"]}
        options = ("weight_decay", "amsgrad", "maximize")
        extras = {key: group[key] for group in groups for key in options if group.get(key)}
        for key in ("lr", "betas", "eps"):
            extras |= {f"a group's {key}": g[key] for g in others if g.get(key) != first.get(key)}
        stock = type(optimiser) in (torch.optim.Adam, torch.optim.AdamW)
        rate, adam = float(first["lr"]), (*first["betas"], first["eps"]) if stock else None
        trained = {n: p for n, p in self._model.named_parameters() if p.requires_grad}
        rates = _rates(optimiser, schedulers, epochs) if schedulers else None
        if apart := [group["lr"] for group in others if group["lr"] != first["lr"]]:
            # A scheduler may treat groups differently that start alike.
            extras.setdefault("a group's lr", apart[0])
        return Optimiser(
            type(optimiser).__name__,
            rate,
            adam,
            corrects_epsilon=True,
            extras=extras,
            # A scheduler may have frozen some by now.
            left_out=[n for n, p in trained.items() if id(p) not in given or not p.requires_grad],
            rates=rates,
            unchecked=["what is hooked to the optimiser's step"] if _hooked(optimiser) else [],
        )

    def _tensor(self, array: NDArray[Any]) -> Tensor:
        laid_out = array.transpose(0, 3, 1, 2) if array.ndim == 4 else array
        tensor = torch.tensor(laid_out).clone(memory_format=torch.contiguous_format)
        return tensor.to(self._type) if tensor.is_floating_point() else tensor

    def _call(self, images: Tensor, labels: Labels | None, training: bool) -> list[Tensor]:
        self._model.train(training)
        given = {self._label[0]: self._tensor(labels)} if self._label and labels is not None else {}
        outputs = list(_tensors(self._model(images, **given)))
        # A norm written by hand may replace its statistics instead of writing into them.
        self._tensors |= {n: t for n, t in _held_tensors(self._model) if n in self._tensors}
        return outputs


def _kind(name: str, operation: Any) -> OperationKind:
    if torch.Tag.nondeterministic_seeded in operation.tags:
        return "random"
    if any(f"{sort}_norm" in name for sort in ("batch", "group", "layer")):
        return "normalisation"
    return "layout" if operation.is_view else _KINDS.get(name, "other")


def _hooked(optimiser: torch.optim.Optimizer) -> bool:
    step = vars(optimiser).get("step")
    # A scheduler wraps the step too, to count its calls.
    while hasattr(step, "_wrapped_by_lr_sched"):
        step = getattr(step, "__wrapped__", None)
    return bool(
        step not in (None, type(optimiser).step)
        or optimiser._optimizer_step_pre_hooks
        or optimiser._optimizer_step_post_hooks
        or _global_optimizer_pre_hooks
        or _global_optimizer_post_hooks
    )


def _rates(optimiser: torch.optim.Optimizer, schedulers: Sequence[Any], epochs: int) -> list[float]:
    rates = []
    with warnings.catch_warnings(action="ignore"):
        for _ in range(epochs):
            rates.append(float(optimiser.param_groups[0]["lr"]))
            # One that watches a metric sees a metric that never improves.
            end_epoch(schedulers, 1.0)
    return rates


def _held_tensors(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Also those that PyTorch does not know of: plain attributes, and the contents of lists."""
    known = {id(inner) for inner in module.modules()}
    for path, owner in module.named_modules(prefix=prefix):
        members = {
            **dict(owner.named_parameters(recurse=False)),
            **dict(owner.named_buffers(recurse=False)),
            **{name: value for name, value in vars(owner).items() if not name.startswith("_")},
        }
        for name, member in members.items():
            listed = isinstance(member, list | tuple)
            for n, item in enumerate(member if listed else [member]):
                full = ".".join(filter(None, (path, name, str(n) if listed else "")))
                if isinstance(item, nn.Module) and id(item) not in known:
                    yield from _held_tensors(item, full)
                elif isinstance(item, Tensor) and _is_a_weight(item):
                    yield full, item


def _is_a_weight(tensor: Tensor) -> bool:
    """Not a counter, nor an activation that the model has kept from its last call."""
    made = not nn.parameter.is_lazy(tensor)
    return made and tensor.is_floating_point() and tensor.grad_fn is None


def _tensors(structure: object) -> Iterator[Tensor]:
    if isinstance(structure, Tensor):
        yield structure
    elif isinstance(structure, Mapping):
        yield from _tensors(list(structure.values()))
    elif isinstance(structure, list | tuple):
        for item in structure:
            yield from _tensors(item)
    elif dataclasses.is_dataclass(structure):
        yield from _tensors(vars(structure))


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() or id(tensor)


def _array(tensor: Tensor) -> Array:
    if tensor.dtype in (torch.float16, torch.bfloat16):
        raise UserCodeError(f"the model computes in {tensor.dtype}; the check needs float32")
    return np.array(tensor.detach().numpy())
