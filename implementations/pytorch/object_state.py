"""What an optimiser, a scheduler or a loss holds, as JSON and arrays.

Not their `state_dict`s: those miss the attributes of a hand-written class, and loading one casts
every tensor to its parameter's type.
"""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from implementations.pytorch.weights import to_array
from implementations.user_code import UserCodeError

_GRAPH = "graph"
_PLAIN = (type(None), bool, int, float, str)


class ObjectState:
    """Whatever the objects held at first is restored in place, so that it stays shared."""

    def __init__(self, objects: Sequence[object], model: nn.Module) -> None:
        self._objects = objects
        self._models = {id(part) for part in (*model.modules(), *model.parameters())}
        self._first: list[Any] = []
        self._first, _, _ = self._walk([objects, list(model.parameters())])

    def arrays(self) -> dict[str, NDArray[Any]]:
        found, nodes, arrays = self._walk(self._first)
        for value, node in list(zip(found, nodes, strict=True))[len(self._first) :]:
            if node == ["other"]:
                raise UserCodeError(
                    f"the optimiser, its scheduler or the loss keeps a {type(value).__name__}, "
                    "which a checkpoint cannot hold; keep tensors, numbers, lists and dictionaries"
                )
        return arrays | {_GRAPH: np.frombuffer(json.dumps(nodes).encode(), np.uint8)}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        nodes, made = json.loads(arrays[_GRAPH].tobytes()), dict(enumerate(self._first))
        filled = set()

        def value(link: Any) -> Any:
            if isinstance(link, dict):
                return tuple(map(value, link["tuple"]))
            if not isinstance(link, list):
                return link
            if (index := link[0]) not in filled:
                filled.add(index)
                kind, *content = nodes[index]
                array = arrays.get(str(index))
                if index not in made:
                    made[index] = _empty(kind, content, array)
                fill(made[index], kind, content, array)
            return made[index]

        def fill(target: Any, kind: str, content: list[Any], array: Any) -> None:
            if kind == "parameter":
                target.requires_grad_(*content)
            elif kind == "tensor":
                target.detach().copy_(torch.from_numpy(array.copy()))
            elif kind == "array":
                target[...] = array
            elif kind == "list":
                target.clear()
                target.extend(map(value, content[1:]))
            elif kind == "dict":
                target.clear()
                for key, item in content:
                    target[value(key)] = value(item)

        for index in range(len(self._first)):
            value([index])

    def _walk(self, start: Sequence[Any]) -> tuple[list[Any], list[Any], dict[str, NDArray[Any]]]:
        """All that can be reached, a node for each, and their arrays. `[n]` links to node n."""
        found, nodes, arrays = list(start), [], {}
        places = {id(value): index for index, value in enumerate(found)}

        def link(value: Any) -> Any:
            if type(value) in _PLAIN:
                return value
            if type(value) in (tuple, torch.Size):
                return {"tuple": list(map(link, value))}
            if places.setdefault(id(value), len(found)) == len(found):
                found.append(value)
            return [places[id(value)]]

        for index, value in enumerate(found):
            node: list[Any] = ["other"]
            if id(value) in self._models:
                node = ["parameter", value.requires_grad] if isinstance(value, Tensor) else node
            elif isinstance(value, Tensor):
                # An operation's rounding can depend on its operands' layout.
                layout = torch.empty_like(value, device="meta").stride()
                node = ["tensor", layout, str(value.dtype).split(".")[1], str(value.device)]
                wide = value.float() if value.dtype == torch.bfloat16 else value
                arrays[str(index)] = to_array(wide)
            elif isinstance(value, np.ndarray | np.number | np.bool_):
                node = ["array" if isinstance(value, np.ndarray) else "number"]
                arrays[str(index)] = np.array(value)
            elif isinstance(value, list | deque):
                node = ["list", getattr(value, "maxlen", "list"), *map(link, value)]
            elif isinstance(value, dict):
                node = ["dict", *([link(key), link(item)] for key, item in value.items())]
            elif isinstance(value, torch.optim.Optimizer | LRScheduler | nn.Module) or any(
                value is own for own in self._objects
            ):
                link(getattr(value, "__dict__", None))
            nodes.append(node)
        return found, nodes, arrays


def _empty(kind: str, content: list[Any], array: Any) -> Any:
    if kind == "tensor":
        layout, dtype, device = content
        return torch.empty_strided(array.shape, layout, dtype=getattr(torch, dtype), device=device)
    if kind == "list":
        return [] if content[0] == "list" else deque(maxlen=content[0])
    return {} if kind == "dict" else array.copy() if kind == "array" else array[()]
