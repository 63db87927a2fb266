"""Named arrays as `.npz` bytes, optionally with a sealed document among them. Never pickles."""

import io
import json
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from audit.store.documents import DamagedError, Kind, T, seal, unseal

Arrays = Mapping[str, NDArray[Any]]

MAX_UNPACKED_BYTES = 8 * 2**30
_DOCUMENT = "document"


def pack_arrays(arrays: Arrays, *, compress: bool = False) -> bytes:
    buffer = io.BytesIO()
    save = np.savez_compressed if compress else np.savez
    save(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def unpack_arrays(
    source: bytes | Path, label: object, only: Collection[str] | None = None
) -> dict[str, NDArray[Any]]:
    """The zip format's own checksums catch damage. Those of `only` that it lacks are left out."""
    try:
        with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source) as file:
            if sum(member.file_size for member in file.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError("it unpacks to more than 8 GiB")
            names = [name.removesuffix(".npy") for name in file.namelist()]
            return {
                name: np.lib.format.read_array(io.BytesIO(file.read(f"{name}.npy")))
                for name in names
                if only is None or name in only
            }
    except FileNotFoundError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        MemoryError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise DamagedError(f"{label}: cut short or damaged ({error})") from None


def pack(kind: Kind[T], value: T, arrays: Arrays, *, compress: bool = False) -> bytes:
    document = np.frombuffer(seal(kind, value), np.uint8)
    return pack_arrays({_DOCUMENT: document, **arrays}, compress=compress)


def kind_name(content: bytes, label: object) -> str | None:
    """What a packed file says that it holds. `unpack` checks it."""
    try:
        return str(
            json.loads(unpack_arrays(content, label, [_DOCUMENT])[_DOCUMENT].tobytes())["kind"]
        )
    except (DamagedError, ValueError, KeyError, TypeError, RecursionError):
        return None


def unpack(
    kind: Kind[T], source: bytes | Path, label: object, *, with_arrays: bool = True
) -> tuple[T, dict[str, NDArray[Any]]]:
    arrays = unpack_arrays(source, label, None if with_arrays else [_DOCUMENT])
    if _DOCUMENT not in arrays:
        raise DamagedError(f"{label}: not a {kind.name} file that this program wrote")
    return unseal(kind, arrays.pop(_DOCUMENT).tobytes(), label).value, arrays
