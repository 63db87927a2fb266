"""Finds the files of a Keras model that was saved as several: unzipped, or in shards."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from audit.capsnet.weights.formats import keras_file
from audit.capsnet.weights.formats.keras_file import CONFIG, MAX_CONFIG_BYTES, WHOLE_MODEL_WEIGHTS
from audit.capsnet.weights.formats.named_tensors import Fitted
from audit.data.files import BadFileError
from audit.errors import InputError


def unzipped_model(path: Path) -> list[Path]:
    """The configuration and the weights, if `path` is their folder or one of them."""
    folder = path if path.is_dir() else path.parent
    parts = [folder / CONFIG, folder / WHOLE_MODEL_WEIGHTS]
    if path.is_dir():
        for missing in (part for part in parts if not part.is_file()):
            raise InputError(
                f"{path}: a folder, but not an unzipped Keras model: it has no {missing.name}. "
                "Name a weights file"
            )
        return parts
    # Read alone, the weights would lose the model's switches.
    if path in parts:
        match _json(parts[0]):
            case {"config": {"description": _}}:
                return parts
    return []


def shards(path: Path) -> list[Path]:
    """All of them, if `path` is their index, or a shard with its index beside it."""
    index = _index_of(path) or path
    match _json(index):
        case {"weight_map": dict(places)}:
            lists = (place if isinstance(place, list) else [place] for place in places.values())
            names = sorted({str(name) for names in lists for name in names})
        case _:
            return []
    if index != path and path.name not in names:
        return []
    for name in names:
        if not re.fullmatch(r"[^/\\\0]+\.weights\.h5", name):
            raise InputError(f"{index}: it lists {name!r:.100}, which is no Keras shard beside it")
        if not index.with_name(name).exists():
            raise InputError(f"{index}: its shard {name!r:.100} is missing. Put it in that folder")
    return [index.with_name(name) for name in names]


def read_alone(path: Path, content: bytes, networks: Sequence[str]) -> Fitted:
    """An HDF5 file, which may be a shard that has lost its index."""
    try:
        return keras_file.read_keras(content, networks)
    except BadFileError as error:
        if (index := _index_of(path)) is None:
            raise
        raise BadFileError(
            f"named as one shard of Keras weights: put {index.name} and the other shards beside "
            f"it. Read alone: {error}"
        ) from None


def _index_of(path: Path) -> Path | None:
    """Where its index would be, if `path` is named as a shard is."""
    named = re.fullmatch(r"(.*)_\d{5}\.weights\.h5", path.name)
    return path.with_name(f"{named[1]}.weights.json") if named else None


def _json(path: Path) -> Any:
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and path.stat().st_size <= MAX_CONFIG_BYTES:
            return json.loads(path.read_bytes())
    return None
