"""An arm with lists in place of values becomes one arm for each combination of them."""

import itertools
import json
import math
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from audit.errors import InputError
from audit.study import limits
from audit.study.protocol import SECTIONS
from audit.study.references import is_reference
from audit.study.validation import dotted
from implementations.models import NETWORKS

Table = dict[str, Any]
Dimensions = dict[tuple[str, ...], list[Any]]

# One value of these is a list already, so a grid of them is a list of lists.
_LISTS = {k for model in NETWORKS.values() for k, v in vars(model).items() if isinstance(v, tuple)}


def expand_grids(arms: Table, label: str) -> tuple[Table, dict[str, tuple[str, ...]]]:
    """The arms, each grid replaced by its members in its place; and the members of each."""
    expanded: Table = {}
    grids: dict[str, tuple[str, ...]] = {}
    for name, arm in arms.items():
        dimensions = _dimensions(arm, grids) if isinstance(arm, dict) else {}
        if not dimensions:
            expanded[name] = arm
            continue
        _check(dimensions, len(expanded), f"{label}: {dotted(('arms', name))}")
        for member, values in zip(
            names := _names(name, dimensions), itertools.product(*dimensions.values()), strict=True
        ):
            if member in arms or member in expanded:
                problem = f"the grid {name} makes an arm of this name; rename this one"
                raise InputError(f"{label}: {dotted(('arms', member))}: {problem}")
            expanded[member] = _with(arm, dict(zip(dimensions, values, strict=True)))
        grids[name] = names
    return expanded, grids


def _dimensions(arm: Table, grids: dict[str, tuple[str, ...]]) -> Dimensions:
    settable = {key: value for key, value in arm.items() if key in ("network", "levels", *SECTIONS)}
    base = arm.get("base")
    if isinstance(base, str) and base in grids:
        settable = {"base": list(grids[base])} | settable
    return dict(_lists(settable, ()))


def _lists(table: Table, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _lists(value, (*keys, key))
        elif isinstance(value, list):
            is_one_value = key in _LISTS and keys == ("model",)
            if not is_one_value or any(isinstance(item, list) for item in value):
                yield (*keys, key), value


def _check(dimensions: Dimensions, earlier_arms: int, place: str) -> None:
    size = math.prod(map(len, dimensions.values()))
    if earlier_arms + size > limits.ARMS:
        raise InputError(f"{place}: its grid of {size:,} passes the limit of {limits.ARMS} arms")
    for keys, values in dimensions.items():
        if not values:
            raise InputError(f"{place}.{dotted(keys)}: the list is empty; give it a value")
        if twice := [value for n, value in enumerate(values) if value in values[:n]]:
            raise InputError(f"{place}.{dotted(keys)}: {_shown(twice[0])} is listed twice")


def _names(grid: str, dimensions: Dimensions) -> tuple[str, ...]:
    """As `grid,key=value,key=value`. Where that is too long or unclear, `grid,1` and so on."""
    labels = [
        [
            value.partition(",")[2]
            if keys == ("base",)
            else f"{'.'.join(keys[1:] or keys)}={_shown(value)}".lower()
            for value in values
        ]
        for keys, values in dimensions.items()
    ]
    names = tuple(",".join((grid, *parts)) for parts in itertools.product(*labels))
    usable = all(len(name) <= limits.NAME_LENGTH and name.isprintable() for name in names)
    if usable and len(set(names)) == len(names):
        return names
    return tuple(f"{grid},{n + 1}" for n in range(len(names)))


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return Path(value).name if is_reference(value) else value
    if isinstance(value, list):
        return "-".join(map(_shown, value)) or "none"
    if isinstance(value, dict):
        return "-".join(f"{key}{_shown(item)}" for key, item in value.items())
    return json.dumps(value, default=str)


def _with(arm: Table, values: dict[tuple[str, ...], Any]) -> Table:
    member = deepcopy(arm)
    for keys, value in values.items():
        table = member
        for key in keys[:-1]:
            table = table[key]
        table[keys[-1]] = value
    return member
