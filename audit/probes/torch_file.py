"""Reads a `state_dict` that `torch.save` wrote, without PyTorch, and runs nothing from the file.

The file is a zip archive: a pickle that describes the tensors, and one member for each storage.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from audit.data.wrong_files import FETCH_AGAIN
from audit.errors import InputError
from implementations.interface import Array

_MAX_PICKLE_BYTES = 2**20
_STORAGES = {"Half": "<f2", "Float": "<f4", "Double": "<f8", "Long": "<i8", "Int": "<i4"}
_STORAGES |= {"Byte": "u1", "Bool": "?"}
# Every model of ours has it, so what stands before it is a wrapper's prefix, such as "module.".
_LANDMARK = "routing.weights"
_NORM_TENSORS = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


class _View(NamedTuple):
    dtype: str
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


# The Python unpickler, because the C one allocates as much as a damaged index asks for.
class _Unpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Nothing is imported: each name that a `state_dict` uses has a harmless stand-in."""
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, *layout: _View(*storage, *layout[:3])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", "BFloat16Storage":
                raise InputError("a PyTorch file in bfloat16; save `model.float().state_dict()`")
            case "torch", _ if name.removesuffix("Storage") in _STORAGES:
                return _STORAGES[name.removesuffix("Storage")]
        raise InputError(
            f"a PyTorch file that holds {f'{module}.{name}'[:100]!r}, and loading that would run "
            "code. Save the weights alone, with `torch.save(model.state_dict(), FILE)`"
        )

    def persistent_load(self, saved: Any) -> tuple[str, str]:
        _, dtype, storage, *_ = saved
        return dtype, storage


def is_torch_file(members: list[str]) -> bool:
    """A TorchScript program is not one, though it is packed alike."""
    names = {member.partition("/")[2] for member in members}
    return "data.pkl" in names and "constants.pkl" not in names


def torch_tensors(content: bytes, most_bytes: int) -> dict[str, Array]:
    """Under their canonical names, and in the canonical order of axes."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        root = next(n for n in archive.namelist() if n.endswith("/data.pkl")).partition("/")[0]
        if (
            archive.getinfo(f"{root}/data.pkl").file_size > _MAX_PICKLE_BYTES
            or sum(member.file_size for member in archive.infolist()) > most_bytes
        ):
            raise InputError("a PyTorch file that unpacks to far more than our models' weights")
        if (
            f"{root}/byteorder" in archive.namelist()
            and archive.read(f"{root}/byteorder") == b"big"
        ):
            raise InputError("a PyTorch file from a big-endian machine, which is not read")
        state = _state_dict(_Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl"))).load())
        return _canonical_tensors(
            {n: _array(archive.read(f"{root}/data/{v.storage}"), v) for n, v in state.items()}
        )
    except InputError:
        raise
    except Exception as error:  # A damaged pickle fails in every way.
        raise InputError(
            f"a PyTorch file, cut short or damaged ({error!r:.100}). {FETCH_AGAIN}"
        ) from None


def state_dict_tensors(state: Mapping[str, Array]) -> dict[str, Array]:
    """The same, for a `state_dict` that was read from another kind of file."""
    prefixes = [name.removesuffix(_LANDMARK) for name in state if name.endswith(_LANDMARK)]
    if len(prefixes) != 1:
        raise InputError(
            "not the tensors of one model from `implementations`: "
            f"{len(prefixes)} of them are called {_LANDMARK}"
        )
    own = {n.removeprefix(prefixes[0]): v for n, v in state.items() if n.startswith(prefixes[0])}
    return _canonical_tensors(own)


def _state_dict(saved: object) -> dict[str, _View]:
    """The one that was saved, alone or in a dictionary with other things, such as an optimiser."""
    tables = [saved, *saved.values()] if isinstance(saved, Mapping) else []
    found = [
        (table, key.removesuffix(_LANDMARK))
        for table in tables
        if isinstance(table, Mapping)
        for key in table
        if isinstance(key, str) and key.endswith(_LANDMARK)
    ]
    if len(found) > 1:
        raise InputError(f"a PyTorch file with {len(found)} models; save one `state_dict` alone")
    if not found:
        raise InputError(
            "a PyTorch file, but not the `state_dict` of a model from `implementations.pytorch`: "
            f"it has no {_LANDMARK}"
        )
    [(table, prefix)] = found
    return {
        key.removeprefix(prefix): value
        for key, value in table.items()
        if isinstance(value, _View) and key.startswith(prefix)
    }


def _array(storage: bytes, view: _View) -> Array:
    """NumPy checks that the view lies inside the storage."""
    size = np.dtype(view.dtype).itemsize
    strides = [stride * size for stride in view.strides]
    return np.ndarray(view.shape, view.dtype, storage, view.offset * size, strides)


def _canonical_tensors(state: Mapping[str, Array]) -> dict[str, Array]:
    kept = (item for item in state.items() if not item[0].endswith(".num_batches_tracked"))
    return dict(_canonical(name, values) for name, values in kept)


def _canonical(name: str, values: Array) -> tuple[str, Array]:
    layer, _, tensor = name.rpartition(".")
    if layer.startswith("stem.norm"):
        return f"{layer}.{_NORM_TENSORS.get(tensor, tensor)}", values
    if tensor == "weight" and values.ndim >= 2:  # PyTorch's own layers keep (out, in, …)
        return f"{layer}.kernel", values.transpose(*range(2, values.ndim), 1, 0)
    return name, values
