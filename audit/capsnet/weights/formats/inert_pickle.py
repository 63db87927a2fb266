"""Reads a pickle as data. Nothing that it names is imported or called."""

import pickle
from collections.abc import Iterable
from typing import IO, Any

from audit.data.files import BadFileError

# Each can make an object, so this bounds time and memory. A large array takes only a few.
MAX_OPCODES = 10_000_000


class Unbuilt:
    """Stands for any class, function or object, and keeps what it would have been built from."""

    name: str
    arguments: tuple[Any, ...]
    items: dict[Any, Any]
    elements: list[Any]
    state: Any

    def __new__(cls, *arguments: Any, **keywords: Any) -> "Unbuilt":
        # For pickle's `cls.__new__(cls, ...)`, `cls` is the `Unbuilt` that stands for the class.
        made = object.__new__(Unbuilt)
        made.name, made.arguments = getattr(cls, "name", ""), arguments
        made.items, made.elements, made.state = keywords, [], None
        return made

    def __call__(self, *arguments: Any) -> "Unbuilt":
        made = Unbuilt(*arguments)
        made.name = self.name
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, element: Any) -> None:
        self.elements.append(element)

    def extend(self, elements: Iterable[Any]) -> None:
        self.elements.extend(elements)


class _CountedOpcodes(dict[int, Any]):
    count = 0

    def __getitem__(self, opcode: int) -> Any:
        self.count += 1
        if self.count > MAX_OPCODES:
            raise BadFileError("it holds millions of Python objects; save the weights without them")
        return super().__getitem__(opcode)


# The Python unpickler, because the C one allocates as much as a damaged index asks for.
class InertUnpickler(pickle._Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        vars(self)["dispatch"] = _CountedOpcodes(self.dispatch)

    def find_class(self, module: str, name: str) -> Unbuilt:
        found = Unbuilt()
        found.name = f"{module}.{name}"
        return found
