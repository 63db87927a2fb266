"""A protocol that is given as a dictionary. It becomes TOML, and is then read as a file is."""

import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import tomli_w

from audit.errors import InputError
from audit.study import limits
from audit.study.validation import dotted

LABEL = "protocol"
"""What messages call it, in place of a file's name."""
DEFAULT_NAME = "notebook"
# The keys of these tables are names, in which a dot is only a dot.
_NAMED = {"arms", "budgets", "claims", "axes", "levels", "factors", "needs", "against"}


@dataclass(frozen=True)
class ProtocolText:
    """The files that it names are relative to the working folder."""

    toml: bytes
    name: str

    def __str__(self) -> str:
        return self.name


def protocol_text(protocol: Mapping[Any, Any]) -> ProtocolText:
    table = _table(protocol, ())
    name = next((table[key] for key in table if key.strip().lower() == "name"), DEFAULT_NAME)
    return ProtocolText(tomli_w.dumps(table).encode(errors="surrogatepass"), str(name))


def _table(given: Mapping[Any, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in given.items():
        named = keys and keys[-1].lower() in _NAMED
        first, *rest = [str(key)] if named else str(key).split(".")
        value = _value(value, (*keys, first, *rest))
        for inner in reversed(rest):
            value = {inner: value}
        _put(table, (*keys, first), value)
    return table


def _put(table: dict[str, Any], keys: tuple[str, ...], value: Any) -> None:
    """Dotted keys that begin alike share a table."""
    if (key := keys[-1]) not in table:
        table[key] = value
    elif isinstance(value, dict) and isinstance(table[key], dict):
        for inner, item in value.items():
            _put(table[key], (*keys, inner), item)
    else:
        raise _error(keys, "given twice; keep one")


def _value(value: Any, keys: tuple[str, ...], lists: int = 0) -> Any:
    if len(keys) + lists > limits.DEPTH:
        raise _error(keys, "nested more deeply than any setting is")
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.generic):
        # By its digits: as a double, float32's 0.001 is another rate, and so another trial.
        value = float(str(value)) if isinstance(value, np.floating) else value.item()
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return _table(value, keys)
    if value is None:
        raise _error(keys, "None is no value in a protocol; leave the key out")
    if callable(value):
        raise _error(keys, 'workers read code from files; save it in one, and give "FILE.py:NAME"')
    if isinstance(value, Iterable) and not isinstance(value, Set | bytes):
        # One item past the limit is enough for the reader to refuse it.
        return [_value(item, keys, lists + 1) for item in islice(value, limits.LIST_ITEMS + 1)]
    raise _error(keys, f"expected a number, text, a list or a table, not a {type(value).__name__}")


def _error(keys: tuple[str, ...], problem: str) -> InputError:
    return InputError(f"{LABEL}: {dotted(keys)}: {problem}")
