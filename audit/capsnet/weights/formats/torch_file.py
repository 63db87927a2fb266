"""Reads what `torch.save` wrote, without PyTorch, and runs nothing from the file.

A pickle describes the tensors, whose values are in storages. These are the members of a zip
archive, or follow the pickle in the legacy format. `torch.load(weights_only=True)` would need
PyTorch, and refuses a checkpoint that also holds a `Namespace`, a `Path` or a NumPy number.
"""

import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import IO, Any

import numpy as np

from audit.capsnet.weights.formats.inert_pickle import InertUnpickler, Unbuilt
from audit.capsnet.weights.formats.named_tensors import Fitted
from audit.capsnet.weights.formats.state_dicts import StateDict, models_in, the_model
from audit.data.files import BadFileError
from audit.data.wrong_files import FETCH_AGAIN
from implementations.interface import Array
from implementations.models import NETWORKS

_LEGACY_START = rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9c"
_BFLOAT16 = "torch.BFloat16Storage"
_DTYPES = {
    "torch.HalfStorage": "<f2",
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
    "torch.ComplexFloatStorage": "<c8",
    "torch.ComplexDoubleStorage": "<c16",
    "torch.ShortStorage": "<i2",
    "torch.IntStorage": "<i4",
    "torch.QInt32Storage": "<i4",
    "torch.LongStorage": "<i8",
    _BFLOAT16: "<u2",
}
_BIG_ENDIAN = "a PyTorch file from a big-endian machine, which is not read"
# As deep as our models' layers lie: stem.conv1.
_MODULE_DEPTH = 2
_LAYERS = tuple(
    {f"{p.name.partition('.')[0]}." for model in NETWORKS.values() for p in model.parameters()}
)

_Storages = Callable[[str], bytes]


class _Unpickler(InertUnpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.storage_types: dict[str, Unbuilt] = {}

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # The legacy format keeps a module's source beside its class.
            return saved[1]
        _, kind, key, *_ = saved
        self.storage_types.setdefault(key, kind)
        return kind, key


def is_torch_file(content: bytes, members: list[str]) -> bool:
    """A TorchScript program is not one, though it is packed alike."""
    names = {member.partition("/")[2] for member in members}
    return _is_legacy(content) or ("data.pkl" in names and "constants.pkl" not in names)


def read_torch(content: bytes, most_bytes: int, networks: Sequence[str]) -> Fitted:
    """Whichever of the `networks` the file holds."""
    try:
        saved, storages = _legacy(content) if _is_legacy(content) else _zipped(content, most_bytes)
        plain, pickled = (_with_values(states, storages) for states in _state_dicts(saved))
        found = the_model(plain, networks)
        # A pickled model is never the answer, but it makes the file ambiguous if it differs.
        return the_model(plain + pickled, networks) if pickled else found
    except BadFileError:
        raise
    except Exception as error:  # A damaged pickle fails in every way.
        raise BadFileError(
            f"a PyTorch file, cut short or damaged ({error!r:.100}). {FETCH_AGAIN}"
        ) from None


def _is_legacy(content: bytes) -> bool:
    return re.match(_LEGACY_START, content, re.DOTALL) is not None


def _zipped(content: bytes, most_bytes: int) -> tuple[object, _Storages]:
    archive = zipfile.ZipFile(io.BytesIO(content))
    root = next(n for n in archive.namelist() if n.endswith("/data.pkl")).partition("/")[0]
    if sum(member.file_size for member in archive.infolist()) > most_bytes:
        raise BadFileError("a PyTorch file that unpacks to far more than our models' weights")
    if f"{root}/byteorder" in archive.namelist() and archive.read(f"{root}/byteorder") == b"big":
        raise BadFileError(_BIG_ENDIAN)
    saved = _Unpickler(io.BytesIO(archive.read(f"{root}/data.pkl"))).load()
    return saved, cache(lambda key: archive.read(f"{root}/data/{key}"))


def _legacy(content: bytes) -> tuple[object, _Storages]:
    file = io.BytesIO(content)
    _magic, _version, machine = (InertUnpickler(file).load() for _ in range(3))
    if not machine["little_endian"]:
        raise BadFileError(_BIG_ENDIAN)
    unpickler = _Unpickler(file)
    saved, storages = unpickler.load(), {}
    for key in InertUnpickler(file).load():
        size = (
            int.from_bytes(file.read(8), "little") * _dtype(unpickler.storage_types[key]).itemsize
        )
        storages[key] = file.read(size)
        if len(storages[key]) < size:
            raise EOFError
    return saved, storages.__getitem__


def _dtype(storage_type: Unbuilt) -> np.dtype[Any]:
    """All other storages have one byte an element."""
    return np.dtype(_DTYPES.get(storage_type.name, "u1"))


def _state_dicts(saved: object) -> tuple[list[StateDict], list[StateDict]]:
    """Each of our models in the file, wherever it lies: as a `state_dict`, and pickled whole."""
    plain, pickled = [], []
    for place, table in _tables(saved):
        if "routing" in _items(table.get("_modules")):
            pickled += models_in(_module_tensors(table, _MODULE_DEPTH), place)
        else:
            plain += models_in(table, place)
    if pickled and not plain:
        # Its switches and any subclass's code would be lost in silence.
        raise BadFileError(
            "a whole pickled model, and loading that would run code. "
            "Save the weights, with `torch.save(model.state_dict(), FILE)`"
        )
    if not plain:
        raise BadFileError(
            "a PyTorch file, but not the `state_dict` of a model from `implementations.pytorch`, "
            "nor a checkpoint with one: it has no routing.weights"
        )
    if not (of_tensors := [state for state in plain if not _has_numpy_layers(state)]):
        raise BadFileError(
            "a `state_dict` with NumPy arrays in place of tensors, which is not read. "
            "Save it with `torch.save({k: torch.as_tensor(v) for k, v in state.items()}, FILE)`"
        )
    return of_tensors, pickled


def _has_numpy_layers(state: StateDict) -> bool:
    return any(
        name.startswith(_LAYERS) and isinstance(value, Unbuilt) and value.name.startswith("numpy.")
        for name, value in state.tensors.items()
    )


def _with_values(states: Sequence[StateDict], storages: _Storages) -> list[StateDict]:
    return [
        StateDict(place, {n: _array(n, v, storages) for n, v in state.items() if _is_tensor(v)})
        for place, state in states
    ]


def _tables(saved: object) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Every dictionary, with the keys that lead to it. An object's attributes are one."""
    waiting, seen = [("", saved)], {id(saved)}
    while waiting:
        place, value = waiting.pop()
        inside: list[tuple[object, object]] = []
        if isinstance(value, Unbuilt):
            inside = [
                (None, p) for p in (value.arguments, value.items, value.elements, value.state)
            ]
        elif isinstance(value, dict):
            yield place, value
            inside = list(value.items())
        elif isinstance(value, list | tuple):
            inside = list(enumerate(value))
        for key, part in reversed(inside):
            if part and isinstance(part, Unbuilt | dict | list | tuple) and id(part) not in seen:
                seen.add(id(part))
                step = f"{key}/" if isinstance(key, str | int) else ""
                waiting.append(((place + step)[-100:], part))


def _items(value: object) -> Mapping[Any, Any]:
    """Of a dictionary of any class."""
    if isinstance(value, Unbuilt):
        return value.items
    return value if isinstance(value, dict) else {}


def _module_tensors(attributes: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    """The `state_dict` that a pickled module would give."""
    tensors = {**_items(attributes.get("_parameters")), **_items(attributes.get("_buffers"))}
    for name, module in _items(attributes.get("_modules")).items():
        if depth and isinstance(module, Unbuilt):
            own = _module_tensors(_items(module.state), depth - 1)
            tensors |= {f"{name}.{key}": tensor for key, tensor in own.items()}
    return tensors


def _is_tensor(value: object) -> bool:
    return isinstance(value, Unbuilt) and bool(re.match(r"torch\.\w+\._rebuild_", value.name))


def _array(name: str, tensor: Unbuilt, storages: _Storages) -> Array:
    match tensor.name.rpartition("._rebuild_")[2], tensor.arguments:
        case "parameter" | "parameter_with_state", (values, *_):
            return _array(name, values, storages)
        case "from_type_v2", (rebuild, _, arguments, _):
            return _array(name, rebuild(*arguments), storages)
        case "tensor_v2", ((kind, key), offset, shape, strides, *_):
            dtype = _dtype(kind)
            steps = [stride * dtype.itemsize for stride in strides]
            storage = storages(key)
            if kind.name == _BFLOAT16:  # The upper half of a float32.
                storage = (np.frombuffer(storage, dtype).astype("<u4") << 16).tobytes()
                dtype, steps = np.dtype("<f4"), [2 * step for step in steps]
            # NumPy checks that the view lies inside the storage.
            return np.ndarray(shape, dtype, storage, offset * dtype.itemsize, steps)
    raise BadFileError(
        f"{name!r:.100} is not a plain tensor: it is sparse, quantised or without values. "
        "Save the model in float32"
    )
