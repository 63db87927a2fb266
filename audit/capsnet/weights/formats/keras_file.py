"""Reads Keras's `.h5` weights, whole or in shards, and our own models, zipped or not.

In Keras 2 files, such as the authors', layer names vary, so order and shape decide. In the Keras 3
files that our own models save, the layers have their canonical names.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Any

import h5py

from audit.capsnet.weights.formats.named_tensors import (
    Fitted,
    as_float32,
    first_misfit,
    fit_network,
)
from audit.counts import counted
from audit.data.files import BadFileError
from audit.data.wrong_files import FETCH_AGAIN
from implementations.model_file import description_from
from implementations.models import NETWORKS, Description
from implementations.parameters import Parameter

SIGNATURE = b"\x89HDF\r\n\x1a\n"
WHOLE_MODEL_WEIGHTS = "model.weights.h5"
CONFIG = "config.json"
MAX_CONFIG_BYTES = 2**20

_MAX_NAMES = 10_000
_SECTIONS = {"layers", "decoder"}
_NORM_TENSORS = ("gamma", "beta", "moving_mean", "moving_variance")
# h5py reports damage under all of these.
_DAMAGE = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError, MemoryError)


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    source: Any


@dataclass(frozen=True)
class _Layout:
    """One order in which Keras may have written a network's tensors."""

    network: str
    model: Description
    parameters: Sequence[Parameter]

    def agreement(self, tensors: Sequence[_Tensor]) -> tuple[int, bool]:
        """How many tensors fit before the first that does not, and whether all do."""
        for count, (tensor, parameter) in enumerate(zip_longest(tensors, self.parameters)):
            if tensor is None or parameter is None or tensor.shape != parameter.shape:
                return count, False
        return len(tensors), True


def read_keras(content: bytes, networks: Sequence[str]) -> Fitted:
    """Whichever of the `networks` the file holds."""
    with _opened([content]) as [file]:
        if _SECTIONS.intersection(file) and "layer_names" not in file.attrs:
            return fit_network(_named_tensors([file]), networks)
        tensors = list(_tensors(file))
        layout = _closest(tensors, networks)
        if not layout.agreement(tensors)[1]:
            raise BadFileError(_mismatch(tensors, layout))
        pairs = zip(layout.parameters, tensors, strict=True)
        return layout.model, {p.name: as_float32(tensor.source) for p, tensor in pairs}


def read_shards(shards: Sequence[bytes], networks: Sequence[str]) -> Fitted:
    with _opened(shards) as files:
        return fit_network(_named_tensors(files), networks)


def read_whole_model(content: bytes, most_bytes: int) -> Fitted:
    with _damage_named(), zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (
            archive.getinfo(CONFIG).file_size > MAX_CONFIG_BYTES
            or archive.getinfo(WHOLE_MODEL_WEIGHTS).file_size > most_bytes
        ):
            raise BadFileError("a Keras model that unpacks to far more than our models do")
        return read_unzipped(archive.read(CONFIG), archive.read(WHOLE_MODEL_WEIGHTS))


def read_unzipped(config: bytes, weights: bytes) -> Fitted:
    """The configuration is read as data: nothing that it names is imported."""
    with _damage_named():
        description = _described(config)
    with _opened([weights]) as files:
        tensors = _named_tensors(files)
        if problem := first_misfit(description, tensors):
            raise BadFileError(problem)
        names = (parameter.name for parameter in description.parameters())
        return description, {name: as_float32(tensors[name]) for name in names}


@contextmanager
def _opened(contents: Sequence[bytes]) -> Iterator[list[Any]]:
    with _damage_named(), ExitStack() as stack:
        yield [stack.enter_context(h5py.File(io.BytesIO(content))) for content in contents]


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BadFileError(f"cut short or damaged ({error}). {FETCH_AGAIN}") from None


def _described(config: bytes) -> Description:
    try:
        values = json.loads(config)["config"]["description"]
    except (ValueError, KeyError, TypeError):
        raise BadFileError(
            "not a model from `implementations.tensorflow`: it is a whole Keras model of "
            "another kind. Check that it is the one you meant"
        ) from None
    try:
        return description_from(values)
    except ValueError as error:
        raise BadFileError(str(error)) from None


def _tensors(file: Any) -> Iterator[_Tensor]:
    # A whole saved model keeps its weights one level down.
    root = _member(file, "model_weights") if "model_weights" in list(file) else file
    if "layer_names" not in root.attrs:
        raise BadFileError("an HDF5 file, but not Keras 2 weights: it lists no layer_names")
    for layer in _names(root, "layer_names"):
        group = _member(root, layer)
        for weight in _names(group, "weight_names"):
            name = f"{layer}/{weight}"
            dataset = _checked(_member(group, weight), name)
            yield _Tensor(name, dataset.shape, dataset)


def _named_tensors(files: Sequence[Any]) -> dict[str, Any]:
    """Keras 3 numbers a layer's tensors, in the order in which the layer made them."""
    # A layer can span shards, and only the first of them has its name.
    groups: dict[str, list[Any]] = {}
    for file in files:
        for section in _SECTIONS.intersection(file):
            for key in islice(_member(file, section), _MAX_NAMES):
                path = f"{section}/{key}/vars"
                groups.setdefault(path, []).append(_member(file, path))
    layers = {str(parts[0].attrs.get("name")): parts for parts in groups.values()}
    if "routing" not in layers:
        raise BadFileError(
            "Keras 3 weights, but not of a model from `implementations.tensorflow`: "
            "no layer is called routing"
        )
    routing = ("weights", "log_priors" if "stem.norm1" in layers else "bias")
    tensors = {}
    for layer, parts in layers.items():
        names = _NORM_TENSORS if layer.startswith("stem.norm") else ("kernel", "bias")
        for number, tensor in enumerate(routing if layer == "routing" else names):
            name = f"{layer}.{tensor}"
            for group in parts:
                if str(number) in list(group):
                    tensors[name] = _checked(_member(group, str(number)), name)
    return tensors


def _checked(dataset: Any, name: str) -> Any:
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind != "f":
        raise BadFileError(f"{name!r} is not an array of floating-point numbers")
    if dataset.external or dataset.is_virtual:
        raise BadFileError(f"{name!r} keeps its values in another file, which is not read")
    return dataset


def _names(group: Any, attribute: str) -> list[str]:
    names = group.attrs.get(attribute, ())
    if len(names) > _MAX_NAMES:
        raise BadFileError(f"more than the limit of {_MAX_NAMES:,} {attribute}")
    return [name.decode() if isinstance(name, bytes) else str(name) for name in names]


def _member(group: Any, path: str) -> Any:
    """One step at a time, because h5py would follow a link anywhere along the path."""
    for step in path.split("/"):
        link = group.get(step, getlink=True) if isinstance(group, h5py.Group) else None
        if link is None:
            raise BadFileError(f"{path!r} is listed, but is not in the file")
        if not isinstance(link, h5py.HardLink):
            raise BadFileError(f"{path!r} is a link, and links are not followed")
        group = group[step]
    return group


def _closest(tensors: Sequence[_Tensor], networks: Sequence[str]) -> _Layout:
    layouts = (layout for network in networks for layout in _layouts(network))
    return max(layouts, key=lambda layout: layout.agreement(tensors))


def _layouts(network: str) -> Iterator[_Layout]:
    whole = NETWORKS[network]
    bare = replace(whole, decoder="none")
    in_order = bare.parameters()
    # Keras treats a model inside a model as one layer, and writes its moving statistics last.
    nested = sorted(in_order, key=lambda parameter: not parameter.trainable)
    for classifier in (nested, in_order):
        yield _Layout(network, whole, [*classifier, *whole.parameters()[len(in_order) :]])
        yield _Layout(network, bare, classifier)


def _mismatch(tensors: Sequence[_Tensor], layout: _Layout) -> str:
    index = layout.agreement(tensors)[0]
    network = f"the {layout.network} network"
    if index == len(layout.parameters):
        return f"tensor {index + 1}, {tensors[index].name!r}, comes after the end of {network}"
    needed = f"{network} needs {layout.parameters[index].name} {layout.parameters[index].shape}"
    if index == len(tensors):
        return f"ends after {counted(index, 'tensor')}, where {needed}"
    problem = f"tensor {index + 1}, {tensors[index].name!r}, is {tensors[index].shape}; {needed}"
    other = _closest(tensors, list(NETWORKS))
    if other.agreement(tensors)[1]:
        problem += f". The file fits the {other.network} network: check --dataset"
    return problem
