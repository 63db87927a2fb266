"""What users' code holds outside its tensors and optimiser, such as a count of its steps."""

import gc
import hashlib
import pickle
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from types import FunctionType
from typing import Any

import numpy as np

from implementations.user_code.loader import Loader

# Enough for a module's buffers, or a dictionary of lists.
_DEPTH = 3


class HeldValues:
    """Of the files that have been run: their globals, closures, classes and instances."""

    def __init__(self) -> None:
        everything = gc.get_objects()
        files = [o for o in everything if type(o) is dict and type(o.get("__loader__")) is Loader]
        names = {file["__name__"] for file in files}
        classes = [c for c in everything if type(c) is type or issubclass(type(c), type)]
        own = {id(c) for c in classes if vars(c).get("__module__") in names}
        self._holders = files + [
            each
            for each in everything
            if id(each) in own
            or id(type(each)) in own
            or (type(each) is FunctionType and each.__module__ in names)
        ]
        self._at_first = self._digests()

    def changed(self) -> list[str]:
        """The names of those that are no longer as they were."""
        return sorted({name for (_, name), _ in self._digests().items() - self._at_first.items()})

    def _digests(self) -> dict[tuple[int, str], bytes]:
        return {
            (id(holder), name): hashlib.sha256(content).digest()
            for holder in self._holders
            for name, value in _variables(holder)
            # PyTorch's own flag, and Python's own tables.
            if name != "training" and not name.startswith("__")
            if (content := b"".join(_contents(value, _DEPTH)))
        }


def _variables(holder: Any) -> Iterator[tuple[str, object]]:
    yield from list((holder if type(holder) is dict else getattr(holder, "__dict__", {})).items())
    if type(holder) is FunctionType:
        for name, cell in zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                yield name, cell.cell_contents


def _contents(value: Any, depth: int) -> Iterator[bytes]:
    """Of numbers, arrays and random generators. Other objects are passed over."""
    kind = type(value)
    if isinstance(value, bool | int | float | str | count):
        yield repr(value).encode()
    elif isinstance(value, Mapping | list | tuple | set | deque):
        for item in (value.values() if isinstance(value, Mapping) else value) if depth else ():
            yield from _contents(item, depth - 1)
    elif kind.__name__ in ("Generator", "Random", "RandomState") or hasattr(kind, "__array__"):
        # A tensor that takes gradients, or is only traced, refuses; each framework in its own way.
        with suppress(Exception):
            yield pickle.dumps(np.asarray(value) if hasattr(kind, "__array__") else value)
