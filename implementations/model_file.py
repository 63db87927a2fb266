"""A trained model as one safetensors file, which either backend loads and which holds no code.

The tensors have the names and shapes of `Description.parameters()`. The metadata has one entry,
in JSON, since safetensors writes several in an order that changes from run to run.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from safetensors import SafetensorError, safe_open

from implementations.interface import Array
from implementations.models import Description

FilePath = str | os.PathLike[str]

PACKAGED = Path(__file__).with_name("pretrained") / "efficient-capsnet-mnist.safetensors"
NONE_PACKAGED = "the packaged model is missing from this installation. Install capsnet-audit again"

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

    def to_bytes(self) -> bytes:
        about = {"format": _FORMAT, "model": asdict(self.description), "origin": dict(self.origin)}
        # safetensors copies an array's memory as it lies, whatever its strides.
        tensors = {name: np.ascontiguousarray(values) for name, values in self.weights.items()}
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
            description, origin = _about(entry)
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        _check_fit(description, weights)
    except UndescribedError:
        raise
    except SafetensorError as error:
        raise ValueError(
            f"{path}: cut short, damaged or not safetensors ({error}). {_CONVERT}"
        ) from None
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    return ModelFile(description, weights, origin)


def description_from(values: object) -> Description:
    """The inverse of `dataclasses.asdict`. A setting that is not known here is not passed over."""
    try:
        description = _DESCRIPTIONS.validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"][1:]))
        raise ValueError(f"its network cannot be built here: {place}: {problem['msg']}") from None
    for code in description.user_code.values():
        raise ValueError(f"its network needs {code}, and no code in a weights file is run")
    return description


def _about(entry: str) -> tuple[Description, dict[str, Any]]:
    match json.loads(entry):
        case {"format": int(newer)} if newer > _FORMAT:
            raise ValueError(f"it is in format {newer}, from a newer release; upgrade to read it")
        case {"model": model, "origin": dict(origin)}:
            return description_from(model), origin
    raise ValueError("its description of the network is damaged")


def _check_fit(description: Description, weights: Mapping[str, Array]) -> None:
    needed = {parameter.name: parameter.shape for parameter in description.parameters()}
    found = {name: values.shape for name, values in weights.items()}
    if misfits := sorted({name for name, _ in needed.items() ^ found.items()}):
        raise ValueError(f"the tensor {misfits[0]!r} does not fit the network that it describes")
