"""A trained model as one safetensors file. Reading it runs no code.

The tensors have the names and shapes of `Description.parameters()`, so either backend loads them.
A user's code is kept as text in the description, and its tensors as its framework has them.
The metadata has one entry, in JSON, since safetensors writes several in an order that changes
from run to run.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import safetensors.numpy
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from implementations.interface import Array
from implementations.models import Description

FilePath = str | os.PathLike[str]

PACKAGED = Path(__file__).with_name("pretrained") / "efficient-capsnet-mnist.safetensors"
NONE_PACKAGED = "the packaged model is missing from this installation. Install capsnet-audit again"

USERS_TENSORS = "user."
"""The start of the names of those that only a user's code knows."""

_CONVERT = "`audit export --weights FILE --out model.safetensors` converts other weights files"
_ENTRY = "capsnet-audit"
_FORMAT = 1
_DESCRIPTIONS: TypeAdapter[Description] = TypeAdapter(
    Annotated[Description, Field(discriminator="kind")], config=ConfigDict(extra="forbid")
)


class UndescribedError(ValueError):
    """A safetensors file that does not say which network it holds."""


@dataclass(frozen=True)
class ModelFile:
    description: Description
    weights: Mapping[str, Array]
    origin: Mapping[str, Any] = field(default_factory=dict)
    """What its writer knew of the training, as JSON."""
    names: tuple[str, ...] = ()
    """Of the classes, if they have any."""
    seed: int = 0
    """A user's code is built from it, since what that draws need not be among its tensors."""

    @property
    def class_names(self) -> tuple[str, ...]:
        """By label. A class without a name goes by its number."""
        return self.names or self._numbers

    @property
    def _numbers(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.description.classes)))

    def with_weights(self, weights: Mapping[str, Array]) -> Self:
        """They may have been trained further, so of their origin only the input is known."""
        origin = {key: self.origin[key] for key in ("data", "input") if key in self.origin}
        if isinstance(trial := self.origin.get("trial"), dict):
            origin["input"] = {"dataset": trial.get("dataset"), "settings": trial.get("data")}
        return replace(self, weights=weights, origin=origin)

    def check_code(self, backend: str, *, run_code: bool) -> None:
        """Before any of it runs. Two frameworks can crash in one process."""
        for code in self.description.user_code.values():
            if not run_code:
                raise ValueError(
                    f"this model needs {code}, a copy of which is in its file. If you trust it, "
                    "pass run_code=True: it then runs with all your rights"
                )
            if code.backend not in (None, backend):
                raise ValueError(
                    f"{code} is written for {code.backend}, so load this model with that "
                    "backend's `pretrained`"
                )

    def to_bytes(self) -> bytes:
        about = {"format": _FORMAT, "model": asdict(self.description), "origin": dict(self.origin)}
        if self.class_names != self._numbers:
            about["class_names"] = self.class_names
        if self.description.user_code:
            about["seed"] = self.seed
        # safetensors copies an array's memory as it lies, whatever its strides.
        tensors = {name: np.asarray(values, order="C") for name, values in self.weights.items()}
        return safetensors.numpy.save(tensors, {_ENTRY: json.dumps(about, sort_keys=True)})


def read_pretrained(path: FilePath | None) -> ModelFile:
    if path is None and not PACKAGED.exists():
        raise FileNotFoundError(f"{NONE_PACKAGED}, or give `pretrained` a path")
    return read_model_file(PACKAGED if path is None else path)


def read_model_file(path: FilePath) -> ModelFile:
    """A `ValueError` names the file and what is wrong with it."""
    try:
        with safe_open(Path(path), "numpy") as file:
            if (entry := (file.metadata() or {}).get(_ENTRY)) is None:
                raise UndescribedError(f"{path} does not describe its network. {_CONVERT}")
            described = _about(entry)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        needed = {p.name: p.shape for p in described.description.parameters()}
        users = users_tensors(described.description, weights)
        check_fit(needed | {name: values.shape for name, values in users.items()}, weights)
    except UndescribedError:
        raise
    except SafetensorError as error:
        raise ValueError(
            f"{path}: cut short, damaged or not safetensors ({error}). {_CONVERT}"
        ) from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    return replace(described, weights=weights)


def description_from(values: object) -> Description:
    """The inverse of `dataclasses.asdict`, for a framework's own file, which may hold no code."""
    description = _description(values)
    for code in description.user_code.values():
        raise ValueError(f"its network needs {code}, and no code in such a file is run")
    return description


def users_tensors(description: Description, weights: Mapping[str, Array]) -> dict[str, Array]:
    users = (name for name in weights if name.startswith(USERS_TENSORS))
    return {name: weights[name] for name in users} if description.user_code else {}


def check_fit(needed: Mapping[str, tuple[int, ...]], weights: Mapping[str, Array]) -> None:
    """`needed` has each tensor's shape."""
    found = {name: values.shape for name, values in weights.items()}
    if misfits := sorted({name for name, _ in needed.items() ^ found.items()}):
        raise ValueError(f"the tensor {misfits[0]!r} does not fit the network that it describes")


def _description(values: object) -> Description:
    """A setting that is not known here is not passed over."""
    try:
        return _DESCRIPTIONS.validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][1:]))
        raise ValueError(f"its network cannot be built here: {place}: {problem['msg']}") from None


def _about(entry: str) -> ModelFile:
    """Without its weights."""
    match about := json.loads(entry):
        case {"format": int(newer)} if newer > _FORMAT:
            raise ValueError(f"it is in format {newer}, from a newer release; upgrade to read it")
        case {"model": model, "origin": dict(origin)}:
            description, names, seed = _description(model), _names(about), about.get("seed", 0)
            if len(names) in (0, description.classes) and isinstance(seed, int):
                return ModelFile(description, {}, origin, names, seed)
    raise ValueError("its description of the network is damaged")


def _names(about: Mapping[str, Any]) -> tuple[str, ...]:
    match about:
        # Files of earlier releases have them only in their origin.
        case {"class_names": list(names)} | {"origin": {"data": {"class_names": list(names)}}}:
            return tuple(map(str, names))
    return ()
