"""`"FILE.py:NAME"` in a protocol: where it may stand, and reading what it names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeGuard

from audit.errors import InputError
from audit.study.validation import Keys, dotted
from implementations.user_code import UserCode, UserCodeError, parse_reference

PARTS = (
    *(("model", part) for part in ("squash", "coupling", "activation")),
    ("training", "optimiser"),
    ("training", "loss"),
    ("data", "augmentation"),
)
"""Each section and key, beside `network`, that takes code."""
CODE_KEYS = ("network", *(key for _, key in PARTS))


def is_reference(value: object) -> TypeGuard[str]:
    """Also one that is badly written, so that it gets the right message."""
    return isinstance(value, str) and ".py" in value.lower()


def move_references(raw: dict[str, Any], folder: Path) -> None:
    """Make those of an extended file relative to the folder of the file that extends it."""

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(moved, value))
        return str(folder / value) if is_reference(value) and value[0] != "~" else value

    for _, table, key in _places(raw):
        table[key] = moved(table[key])


def read_references(raw: dict[str, Any], folder: Path, label: str) -> dict[str, UserCode]:
    """By reference. Each is read once, so that an edit meanwhile cannot divide a run."""
    code = {}
    for keys, table, key in _places(raw):
        for value in table[key] if isinstance(table[key], list) else [table[key]]:
            if isinstance(value, dict):
                raise InputError(f'{label}: {dotted(keys)}: expected a name or "FILE.py:NAME"')
            if is_reference(value) and value not in code:
                try:
                    file, name = parse_reference(value)
                    code[value] = UserCode.read(folder / file, name)
                except UserCodeError as error:
                    raise InputError(f"{label}: {dotted(keys)}: {error}") from None
    return code


def _places(raw: dict[str, Any]) -> Iterator[tuple[Keys, dict[str, Any], str]]:
    """The file is not validated yet, so anything may stand where a table should."""
    patches = [(("settings",), raw.get("settings")), *_inside(raw, ("arms",))]
    patches += _inside(raw, ("budgets",))
    for keys, axis in _inside(raw, ("axes",)):
        patches += _inside(axis, (*keys, "levels"))
    for keys, patch in patches:
        if not isinstance(patch, dict):
            continue
        if "network" in patch:
            yield (*keys, "network"), patch, "network"
        for section, key in PARTS:
            if isinstance(table := patch.get(section), dict) and key in table:
                yield (*keys, section, key), table, key


def _inside(table: Any, keys: tuple[str, ...]) -> list[tuple[tuple[str, ...], Any]]:
    inner = table.get(keys[-1]) if isinstance(table, dict) else None
    return (
        [((*keys, name), item) for name, item in inner.items()] if isinstance(inner, dict) else []
    )
