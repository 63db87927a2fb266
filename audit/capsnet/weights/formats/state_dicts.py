"""Finds the one model among a file's PyTorch tensors, and gives them their canonical form."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from audit.capsnet.weights.formats.named_tensors import Fitted, fit_network
from audit.data.files import BadFileError
from audit.data.wrong_files import FETCH_AGAIN
from implementations.interface import Array
from implementations.models import Description

# Every model of ours has it, so what stands before it is a wrapper's prefix, such as "module.".
_LANDMARK = "routing.weights"
_NORM_TENSORS = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


class StateDict(NamedTuple):
    place: str
    """The keys that lead to it in the file, and its prefix."""
    tensors: Mapping[str, Any]


def read_safetensors(content: bytes, networks: Sequence[str]) -> Fitted:
    try:
        tensors = safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise BadFileError(f"cut short or damaged ({error}). {FETCH_AGAIN}") from None
    except (KeyError, TypeError) as error:
        raise BadFileError(
            f"NumPy lacks its type of number ({error}); save it in float32"
        ) from None
    return the_model(models_in(dict(sorted(tensors.items()))), networks)


def models_in(table: Mapping[Any, Any], place: str = "") -> list[StateDict]:
    """One for each prefix. A name belongs to the longest prefix that it has."""
    names = [name for name in table if isinstance(name, str)]
    prefixes = [name.removesuffix(_LANDMARK) for name in names if name.endswith(_LANDMARK)]
    models: dict[str, dict[str, Any]] = {prefix: {} for prefix in prefixes}
    for name in names:
        if (own := max(filter(name.startswith, prefixes), key=len, default=None)) is not None:
            models[own][name.removeprefix(own)] = table[name]
    return [StateDict(f"{place}{prefix}*", tensors) for prefix, tensors in models.items()]


def the_model(states: Sequence[StateDict], networks: Sequence[str]) -> Fitted:
    """The one that fits one of the `networks`. Equal copies count as one."""
    if not states:
        raise BadFileError(
            f"not the tensors of one model from `implementations`: none is called {_LANDMARK}"
        )
    different: list[tuple[str, Description, dict[str, Array]]] = []
    misfits = []
    for place, tensors in states:
        try:
            model, arrays = fit_network(_canonical_tensors(tensors), networks)
        except BadFileError as misfit:
            misfits.append(misfit)
            continue
        if not any(model == other and _equal(arrays, known) for _, other, known in different):
            different.append((place, model, arrays))
    if not different:
        raise misfits[0]
    if len(different) > 1:
        places = ", ".join(f"{place!r:.100}" for place, *_ in different[:5])
        raise BadFileError(
            f"a file with {len(different)} models whose weights differ: {places}. "
            "Save the one that you mean alone, with `torch.save(model.state_dict(), FILE)`"
        )
    return different[0][1:]


def _equal(first: Mapping[str, Array], second: Mapping[str, Array]) -> bool:
    return all(np.array_equal(first[name], second[name], equal_nan=True) for name in first)


def _canonical_tensors(state: Mapping[str, Array]) -> dict[str, Array]:
    kept = (item for item in state.items() if not _is_bookkeeping(*item))
    return dict(_canonical(name, values) for name, values in kept)


def _is_bookkeeping(name: str, values: Array) -> bool:
    """A count, or one number outside every layer, such as the best score."""
    return name.endswith(".num_batches_tracked") or ("." not in name and values.size == 1)


def _canonical(name: str, values: Array) -> tuple[str, Array]:
    layer, _, tensor = name.rpartition(".")
    if layer.startswith("stem.norm"):
        return f"{layer}.{_NORM_TENSORS.get(tensor, tensor)}", values
    if tensor == "weight" and values.ndim >= 2:  # PyTorch's own layers keep (out, in, …)
        return f"{layer}.kernel", values.transpose(*range(2, values.ndim), 1, 0)
    return name, values
